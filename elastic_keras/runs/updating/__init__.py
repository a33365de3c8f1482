"""The steps of an update, which `runs.update` starts."""
