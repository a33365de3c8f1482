"""Any number of labels per example: a sigmoid for each. Labels are rows of 1, 0 and `UNKNOWN`."""

from elastic_keras.tasks.multilabel.task import MULTILABEL, UNKNOWN

__all__ = ["MULTILABEL", "UNKNOWN"]


def __getattr__(name: str) -> object:
    from elastic_keras.tasks.multiclass import sigmoids

    if name in ("Binary", "Multilabel"):  # until recipes/in_place/suiting.py has gone
        return getattr(sigmoids, name)
    raise AttributeError(name)
