"""Use `TASKS[name].for_counts` and `task.class_weights`."""

from elastic_keras.tasks.multiclass import BALANCED, MULTICLASS

class_weights = BALANCED.class_weights
for_counts = MULTICLASS.for_counts
