"""Where a tested model does worst."""

from collections import Counter
from dataclasses import dataclass

from elastic_keras.records.scores import ClassScore, LabelScore, ObjectScore, Scorecard

_GOOD_RECALL = 0.9
_GOOD_PRECISION = 0.9  # on average over a label's thresholds


@dataclass(frozen=True)
class Weakness:
    """There is no `advice` where even the weakest class does well."""

    finding: str
    advice: str | None


def worst_first(classes: list[ClassScore]) -> list[tuple[int, ClassScore]]:
    """With their numbers. Among equals the better tested comes first, and the untested come last."""
    return sorted(
        enumerate(classes), key=lambda pair: (not pair[1].examples, pair[1].recall, -pair[1].examples)
    )


def weakest(card: Scorecard) -> Weakness | None:
    if card.classes:
        return _weakest_class(card)
    if card.objects:
        return _weakest_objects(card.objects)
    tested = [row for row in card.labels if row.examples]
    return _weakest_label(min(tested, key=lambda row: row.average_precision or 0)) if tested else None


def _weakest_class(card: Scorecard) -> Weakness | None:
    number, worst = worst_first(card.classes)[0]
    taken_for = Counter({p: count for label, p, count in card.confusion if label == number and p != number})
    if not taken_for:
        return None
    rival = card.classes[taken_for.most_common(1)[0][0]].name
    missed = worst.examples - worst.found
    finding = (
        f"The weakest class is '{worst.name}': the model misses {missed / worst.examples:.0%} of it "
        f"({missed} of {worst.examples}), most often by taking it for '{rival}'."
    )
    advice = f"Add photos of '{worst.name}', above all ones that look like '{rival}', with `update`."
    return Weakness(finding, advice if worst.found < _GOOD_RECALL * worst.examples else None)


def _weakest_label(worst: LabelScore) -> Weakness | None:
    quality = worst.average_precision or 0
    missed = round((1 - (worst.recall or 0)) * worst.examples)
    if quality == 1 and not missed:
        return None
    finding = (
        f"The weakest label is '{worst.name}', with an average precision of {quality:.2f}: the model misses "
        f"{missed / worst.examples:.0%} of it ({missed} of {worst.examples})."
    )
    advice = f"Add photos that show '{worst.name}', with `update`."
    return Weakness(finding, advice if quality < _GOOD_PRECISION else None)


def objects_worst_first(rows: list[ObjectScore]) -> list[ObjectScore]:
    """The classes that the test images show, and then those that were only found."""
    return sorted(
        (row for row in rows if row.examples or row.false_finds), key=lambda row: (row.f1 is None, row.f1)
    )


def _weakest_objects(rows: list[ObjectScore]) -> Weakness | None:
    worst = next(iter(objects_worst_first(rows)), None)
    if worst is None or worst.f1 in (None, 1):
        return None
    missed = worst.examples - worst.found
    subject = f"The weakest class is '{worst.name}': the" if len(rows) > 1 else "The"
    finding = (
        f"{subject} model misses {missed} of {worst.examples} objects, and makes {worst.false_finds} "
        "false find(s)."
    )
    advice = f"Add photos that show '{worst.name}', with `update`."
    if worst.false_finds > missed:
        advice = f"Check in the report whether the false finds of '{worst.name}' are objects that lack a box."
    return Weakness(finding, advice if (worst.f1 or 0) < _GOOD_RECALL else None)


def no_better_than_guessing(card: Scorecard) -> str | None:
    """Words that say so, if a constant answer would do as well on the test images."""
    explained = card.metrics.get("r_squared")
    if explained is not None and explained <= 0:
        return "no better than always answering with the mean"
    tested = [row for row in card.classes if row.examples]
    if len(tested) < 2:
        return None
    largest = max(tested, key=lambda row: row.examples)
    if sum(row.found for row in tested) > largest.examples:
        return None
    share = largest.examples / card.examples
    words = f"no better than always naming the largest class, '{largest.name}', which gets {share:.1%}"
    if all(row.recall_interval and row.recall_interval[0] > 1 / len(tested) for row in tested):
        return f"{words}; but the balanced accuracy shows that the model finds the others too"
    return words
