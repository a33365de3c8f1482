"""What a user wants to know first: how good the model is, where it is weakest, and what to do next."""

import math
from dataclasses import dataclass, replace

from elastic_keras.records.evaluation import Evaluation
from elastic_keras.records.result import Result
from elastic_keras.records.scores import Scorecard
from elastic_keras.reports.inspection import Inspection
from elastic_keras.reports.readings import Reading, estimated, tested, validated
from elastic_keras.reports.weakness import Weakness, no_better_than_guessing, weakest
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.task import Task

_ENOUGH_TESTED = 100  # images, which puts an accuracy within about 8 points
_FEWEST_JUDGED = 512  # of a large training set, the images that its estimate rests on
_NOTABLE = 0.05  # between the accuracy and the balanced accuracy


@dataclass(frozen=True)
class Disagreement:
    """Two readings of one metric that differ by more than chance explains."""

    test: Reading
    estimate: Reading
    test_is_worse: bool

    @property
    def worse(self) -> Reading:
        return self.test if self.test_is_worse else self.estimate

    def __str__(self) -> str:
        return (
            f"The estimate from the training images ({self.estimate.number}) and the test "
            f"({self.test.number}) differ by more than chance explains. Go by the worse one."
        )


@dataclass(frozen=True)
class Verdict:
    """All are sentences. The `note` says how the `answer` was measured, if it was."""

    answer: str
    note: str
    findings: list[str]
    advice: list[str]


def of_run(result: Result) -> Verdict:
    inspection = Inspection.of(result)
    found = _of_inspection(inspection) if inspection else _of_scores(result)
    advice = list(found.advice)
    if result.doubted:
        advice.append('Look through "Likely wrong labels" in the report, and correct any that are wrong.')
    if not advice:
        advice.append("Try it on photos from another day with `evaluate`. If the score holds, `export` it.")
    return replace(found, advice=advice)


def _of_inspection(inspection: Inspection) -> Verdict:
    findings = [*filter(None, [inspection.against_parent]), *inspection.findings]
    return Verdict(inspection.answer, inspection.note, findings, inspection.advice)


def _of_scores(result: Result) -> Verdict:
    task = TASKS[result.task]
    gap = disagreement(result)
    headline = tested(task, result.test) or validated(result) or estimated(result)
    findings = []
    advice = []
    if gap:
        headline = gap.worse
        findings.append(str(gap))
        advice.append(_about_disagreement(gap))
    if comparison := against_parent(result):
        findings.append(comparison)
    weakness = weakest(result.test)
    findings += _findings(task, result.test, weakness)
    advice += _advice(result.test, weakness)
    return Verdict(_answer(headline, result.class_names), _note(headline), findings, advice)


def of_evaluation(evaluation: Evaluation) -> Verdict:
    inspection = Inspection.of(evaluation)
    found = _of_inspection(inspection) if inspection else _of_test(evaluation)
    if seen := evaluation.seen_examples:
        found.findings.append(
            f"The model has met {seen} of the images, so its answers for those do not count."
        )
    return found


def _of_test(evaluation: Evaluation) -> Verdict:
    task = TASKS[evaluation.task]
    card = evaluation.test
    headline = tested(task, card)
    weakness = weakest(card)
    answer = _answer(headline, evaluation.class_names)
    return Verdict(answer, _note(headline), _findings(task, card, weakness), _advice(card, weakness))


def against_parent(result: Result) -> str | None:
    """How an update's model compares with the one that it started from."""
    task = TASKS[result.task]
    update = result.update
    if not update or update.test_before is None or update.test_after is None:
        return None
    before = task.headline({task.main_metric: update.test_before})
    after = task.number(update.test_after)
    return (
        f"On the same {update.compared_examples} test images, the model had {before} before the update, "
        f"and has {after} now."
    )


def disagreement(result: Result) -> Disagreement | None:
    task = TASKS[result.task]
    estimate = estimated(result)
    test = estimate and tested(task, result.test, estimate.metric)
    if not (estimate and test and test.interval):
        return None
    test_margin = test.margin_towards(estimate.value)
    if estimate.interval:
        estimate_margin = estimate.margin_towards(test.value)
    else:  # it would vary as the test does, but for the number of images
        judged = min(max(result.train_examples, 1), _FEWEST_JUDGED)
        estimate_margin = test_margin * math.sqrt(result.test.examples / judged)
    if abs(test.value - estimate.value) <= math.hypot(test_margin, estimate_margin):
        return None
    test_is_higher = test.value > estimate.value
    return Disagreement(test, estimate, test_is_worse=test_is_higher == task.lower_is_better)


def _about_disagreement(gap: Disagreement) -> str:
    if gap.test_is_worse:
        return (
            "The test photos are harder than the training photos, or those repeat the same scenes. Add "
            "training photos of more scenes, taken as the test photos were."
        )
    return "The test photos may be unusually easy. Score photos from another day with `evaluate`."


def _answer(headline: Reading | None, names: list[str]) -> str:
    if headline is None:
        return "How good the model is has not been measured."
    return headline.task.in_plain_words(headline.metric, headline.value, names)


def _note(headline: Reading | None) -> str:
    if headline is None:
        return ""
    likely = (
        f" The true figure is likely to be from {headline.span} (a 95% interval)." if headline.span else ""
    )
    return f"That was measured {headline.source}.{likely}"


def _findings(task: Task, card: Scorecard, weakness: Weakness | None) -> list[str]:
    found = []
    if trivial := no_better_than_guessing(card):
        found.append(f"The test score is {trivial}.")
    if weakness:
        found.append(weakness.finding)
    balanced = tested(task, card, "balanced_accuracy")
    if balanced and (card.metrics.get("accuracy") or 0) - balanced.value >= _NOTABLE:
        found.append(f"If every class counts the same, however rare, the test gives {balanced}.")
    return found


def _advice(card: Scorecard, weakness: Weakness | None) -> list[str]:
    if not card.examples:
        return ["Label some photos that the model has not met, and score them with `evaluate`."]
    found = []
    if no_better_than_guessing(card):
        found.append("Check that the labels belong to their photos. If so, try a larger --input_size.")
    if weakness and weakness.advice:
        found.append(weakness.advice)
    if card.examples < _ENOUGH_TESTED:
        found.append(f"A score on {card.examples} images is rough. Label more, and run `evaluate` on them.")
    return found
