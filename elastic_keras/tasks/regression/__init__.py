"""Numbers as targets: squared error. Labels have one column for each output."""

from elastic_keras.tasks.regression.task import REGRESSION, Regression

__all__ = ["REGRESSION", "Regression"]
