"""Edit what TensorFlow's converter writes, for the runtimes that would refuse it as it is."""
