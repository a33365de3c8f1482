"""The one training loop, its selection policies, and the two recipes built on it."""
