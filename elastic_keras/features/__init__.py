"""Passes over the data that train nothing, and the cache that they fill."""
