"""Architectures, and the facts that belong to each set of pretrained weights."""
