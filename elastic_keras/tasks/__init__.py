"""What depends on the kind of label: targets, losses and scores."""
