"""Inspection: is this part good or faulty?"""

from elastic_keras.tasks.anomaly.task import ANOMALY

__all__ = ["ANOMALY"]
