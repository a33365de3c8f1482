"""Measure what training a model costs on this device."""
