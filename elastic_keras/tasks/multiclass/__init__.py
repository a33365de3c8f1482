"""One class per example: softmax and cross-entropy. Labels are class numbers."""

from elastic_keras.tasks.multiclass.balanced import BALANCED
from elastic_keras.tasks.multiclass.task import MULTICLASS

__all__ = ["BALANCED", "MULTICLASS"]
