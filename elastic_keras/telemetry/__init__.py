"""What the device does while it works: power, heat, load and swap. No TensorFlow."""
