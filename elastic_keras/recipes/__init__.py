"""From a model and its data to a trained model: `prepare` a problem, then `train` it."""
