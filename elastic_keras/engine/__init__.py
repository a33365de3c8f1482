"""Training with a selection of tensors: `ElasticModel`, the loop, the step and the policies."""
