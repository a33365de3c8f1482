"""An end-to-end benchmark for small devices, from loading the data to serving a trained model."""
