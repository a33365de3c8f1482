"""What a recipe runs within: a deadline, recorded choices and checkpoints."""
