"""Fit a model's last layer directly from its input features."""
