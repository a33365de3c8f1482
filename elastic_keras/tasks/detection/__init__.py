"""Where objects are, and how many: boxes or points, each of a class. `boxes.py` describes the arrays."""

from elastic_keras.tasks.detection.task import DETECTION

__all__ = ["DETECTION"]
