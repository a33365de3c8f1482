"""The fast recipe climbs a ladder, and stops when its time ends or a rung gains nothing.

`train`, `adapt`, `finetune`, `update` and `federate` all climb it. They differ in their `Site`: where the
examples are, and what is known of them already. A resumed run starts from the top, and finds in its progress
the rungs that it has climbed.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

from elastic_keras.common import console
from elastic_keras.common.clock import Clock
from elastic_keras.heads.head import HeldOut
from elastic_keras.records.training import Moment, Rung, Training
from elastic_keras.tasks.task import Task

ONE_PASS = "one pass"
ROUNDS = "elastic rounds"


class Judged(Protocol):
    """A head of any kind, with the scores that it is judged by."""

    @property
    def held_out(self) -> HeldOut: ...

    def describe(self, training: Training) -> None:
        """Add to the result what only this kind of head knows."""


@dataclass
class Climb:
    """`head` is the best so far. `most_held_out` is of the best that scored as many examples as the first."""

    training: Training = field(default_factory=Training)
    head: Judged | None = None
    most_held_out: HeldOut | None = None

    def rung(self, name: str) -> Rung | None:
        return next((rung for rung in self.training.rungs if rung.name == name), None)


class Site(Protocol):
    """The work of each rung, on one device or on many boards."""

    task: Task
    clock: Clock

    def first_head(self) -> Judged:
        """From one pass over the examples."""

    def further_heads(self) -> Iterator[tuple[str, Judged]]:
        """With more pixels, a larger model or more views, by their rungs' names. It skips those climbed."""

    def plan_round(self) -> str:
        """The reason to stop, or '' if there is to be another round."""

    def train_round(self) -> tuple[str, HeldOut | None, HeldOut]:
        """Its name, and the same examples' scores after it and before it. None if it diverged."""

    def end_round(self, kept: bool) -> None:
        """Keep the round's weights, or undo it."""

    def needs_head_again(self) -> bool:
        """Whether the rounds have left a backbone that a head has to be solved for."""

    def head_again(self) -> Judged | None:
        """Judged on the examples that the rounds held out. None if the time ran out."""


def climb(site: Site, progress: Climb, verdicts: dict[str, bool]) -> None:
    """`verdicts` says by name which rungs and rounds are kept. Those that it lacks are judged and added."""
    training = progress.training
    judge = _Judge(site, progress, verdicts)
    if not training.rungs:
        judge.offer(ONE_PASS, site.first_head())

    for name, head in site.further_heads():
        judge.offer(name, head)

    while not training.stop_reason:
        training.stop_reason = site.plan_round()
        if not training.stop_reason:
            site.end_round(judge.keeps_round(*site.train_round()))

    if site.needs_head_again() and not progress.rung(ROUNDS):
        last = site.head_again()
        if last is None:
            training.stop_reason = "time ran out before the trained backbone could be judged"
        elif not judge.offer(ROUNDS, last):
            training.stop_reason = "training the backbone did not beat the one-pass head"

    if progress.head:
        describe(progress.head, site.task, training)


@dataclass(frozen=True)
class _Judge:
    """Something new takes the place of the old only if it beats it on the same examples."""

    site: Site
    progress: Climb
    verdicts: dict[str, bool]

    def keeps_round(self, name: str, after: HeldOut | None, before: HeldOut) -> bool:
        if after is None:
            return False
        task = self.site.task
        if name not in self.verdicts:
            self.verdicts[name] = after.calibrated(task).beats(before.calibrated(task), task)
        self._say(name, after, before, "kept" if self.verdicts[name] else "no clear gain, so undone")
        return self.verdicts[name]

    def offer(self, name: str, head: Judged) -> bool:
        task = self.site.task
        best = self.progress.head
        scores = head.held_out
        if name not in self.verdicts:
            self.verdicts[name] = best is None or scores.beats(best.held_out, task)
        score = scores.score(task)
        rung = Rung(
            name=name,
            seconds=self.site.clock(),
            estimated_accuracy=None if math.isnan(score) else score,
            examples=len(scores),
            kept=self.verdicts[name],
        )
        self.progress.training.rungs.append(rung)
        if best:
            self._say(name, scores, best.held_out, "kept" if rung.kept else "no clear gain, so not kept")
        else:
            console.say(f"{name.capitalize()}: {task.shown(score)} on {len(scores)} held-out images.")
        if rung.kept:
            self._take(head, rung)
        return rung.kept

    def _say(self, name: str, new: HeldOut, old: HeldOut, verdict: str) -> None:
        """The old score is given for the same examples, which may be fewer than it was last shown for."""
        task = self.site.task
        is_covered = len(new.among(old)) == len(new) > 0
        old = old.among(new)
        against = f", against {task.shown(old.score(task))} before" if is_covered else ""
        shown = task.shown(new.score(task))
        console.say(f"{name.capitalize()}: {shown} on {len(new)} held-out images{against}; {verdict}.")

    def _take(self, head: Judged, rung: Rung) -> None:
        progress = self.progress
        progress.head = head
        if progress.most_held_out is None or len(head.held_out) >= len(progress.most_held_out):
            progress.most_held_out = head.held_out
        loss = self.site.task.loss(head.held_out.logits, head.held_out.labels)
        progress.training.history.append(
            Moment(
                round=0,
                seconds=rung.seconds,
                validation_accuracy=rung.estimated_accuracy,
                validation_loss=loss,
            )
        )


def describe(head: Judged, task: Task, training: Training) -> None:
    """What the result says of the head that was kept. Not every task's main score is an accuracy."""
    logits = head.held_out.logits
    labels = head.held_out.labels
    training.thresholds = task.thresholds(logits, labels)
    training.estimated_scores = task.summary(logits, labels, training.thresholds)
    training.estimated_error_rates = task.error_rates(logits, labels, training.thresholds)
    training.estimated_accuracy_interval = task.interval(logits, labels)
    training.estimated_accuracy = training.estimated_scores.get("accuracy")
    if task.score_name == "accuracy":
        training.estimated_accuracy = head.held_out.score(task)
        training.head_validation_accuracy = training.rungs[0].estimated_accuracy
    training.validation_accuracy = training.estimated_accuracy
    head.describe(training)
    if sentence := task.about_thresholds(logits, labels, training.thresholds):
        console.say(sentence)
