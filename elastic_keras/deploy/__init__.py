"""Use a finished run's model: classify files with it, or export it."""
