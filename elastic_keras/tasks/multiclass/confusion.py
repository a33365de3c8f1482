"""Each class's scores, from the counts of right and wrong answers."""

from collections import Counter
from collections.abc import Sequence

from elastic_keras.records.scores import ClassScore, Scorecard
from elastic_keras.tasks.intervals import interval_of_mean, wilson


def from_confusion(confusion: Sequence[Sequence[int]], names: Sequence[str], worth: float = 1.0) -> Scorecard:
    """What follows from rows of true class, predicted class and count. An example counts for `worth`."""
    true = Counter[int]()
    named = Counter[int]()
    right = Counter[int]()
    for label, predicted, count in confusion:
        true[label] += count
        named[predicted] += count
        if label == predicted:
            right[label] += count
    if not true.total():
        return Scorecard()
    classes = [_class_score(name, true[n], named[n], right[n], worth) for n, name in enumerate(names)]
    recalls = [(right[label] / count, worth * count) for label, count in true.items() if count]
    accuracy = right.total() / true.total()
    return Scorecard(
        examples=true.total(),
        metrics={"accuracy": accuracy, "balanced_accuracy": sum(r for r, _ in recalls) / len(recalls)},
        intervals={
            "accuracy": wilson(accuracy, worth * true.total()),
            "balanced_accuracy": interval_of_mean(recalls),
        },
        classes=classes,
        confusion=[(label, predicted, count) for label, predicted, count in confusion],
    )


def _class_score(name: str, true: int, named: int, right: int, worth: float) -> ClassScore:
    return ClassScore(
        name=name,
        examples=true,
        recall=right / true if true else None,
        recall_interval=wilson(right / true, worth * true) if true else None,
        precision=right / named if named else None,
    )
