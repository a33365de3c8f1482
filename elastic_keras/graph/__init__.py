"""The structure of any Keras model: its tensors, its head, and where it can be cut."""
