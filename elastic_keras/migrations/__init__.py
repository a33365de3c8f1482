"""Bring what earlier releases stored into the present formats. Each format has one module."""
