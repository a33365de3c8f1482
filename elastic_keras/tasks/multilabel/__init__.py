"""Any number of labels per example: a sigmoid for each. Labels are rows of 1, 0 and `UNKNOWN`."""

from elastic_keras.tasks.multilabel.task import MULTILABEL, UNKNOWN

__all__ = ["MULTILABEL", "UNKNOWN"]
