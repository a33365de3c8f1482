"""The fast recipe: a ladder whose first rung needs only one forward pass."""
