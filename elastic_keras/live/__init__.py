"""Frames from cameras, streams, files and folders, and a model that watches them."""
