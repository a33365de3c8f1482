"""The ladder's rungs for finding objects: a solved head, and rounds that train a light one."""
