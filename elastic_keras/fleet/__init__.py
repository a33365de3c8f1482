"""Several boards' profiles: compare them, or pool them into one. No TensorFlow."""
