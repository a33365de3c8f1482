"""A board's part of solving the head: what it works out from its photos' features."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from elastic_keras.federation import disclosure, label_check, trial
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.label_check import Pattern
from elastic_keras.federation.messages import (
    AskScores,
    AskSums,
    AskTrialSums,
    FeatureMoments,
    FeatureSums,
    Root,
    Scores,
)
from elastic_keras.federation.photos import Parts
from elastic_keras.federation.pooled import Moments, chunks_of, root_of
from elastic_keras.federation.sent_head import check_linear, check_novelty
from elastic_keras.federation.wire import Refusal, checked
from elastic_keras.heads import unknown
from elastic_keras.heads.equations import Projection, weighted_rows
from elastic_keras.heads.scaling import Scaling, Widths, width_of
from elastic_keras.tasks import TASKS

_CHUNK = 256


@dataclass(frozen=True, eq=False)
class LocalFeatures:
    """`x` may lie on the board's disk. It has a row for each of the `labels`, and `parts` picks from them."""

    x: np.ndarray
    labels: np.ndarray
    parts: Parts
    widths: Widths
    agreement: Agreement

    @cached_property
    def _moments(self) -> np.ndarray:
        found = Moments()
        for rows in chunks_of(self.parts.both, _CHUNK):
            x = self.x[rows]
            found.add(len(x), x.mean(axis=0), x.var(axis=0))
        return found.arrays().astype(np.float32)

    def moments(self) -> FeatureMoments:
        return FeatureMoments(len(self.parts.both), self._moments)

    def pattern(self, groups: np.ndarray) -> Pattern:
        """On this board's own scale, so that it does not depend on who else takes part."""
        scaling = Scaling.of_moments(self._moments, self.widths)
        # The same places on all the boards, also where some feature is dead on this one.
        every_feature = replace(scaling, factor=np.ones_like(scaling.factor))
        projection = replace(Projection.of(every_feature, label_check.WIDTH), scaling=scaling)
        rows = self.parts.both
        z = np.vstack([projection(self.x[chunk]) for chunk in chunks_of(rows, _CHUNK)])
        targets = TASKS[self.agreement.task_name].encoded(self.labels[rows], self.agreement.outputs)
        return Pattern.of(z, targets[:, : label_check.MOST_OUTPUTS], groups[rows])

    def trial_sums(self, question: AskTrialSums) -> FeatureSums:
        projection, _ = trial.projection_by_depth(self._scaling(question.moments))
        return self._sums(projection, None)

    def sums(self, question: AskSums) -> FeatureSums:
        """With the features' main directions, as far as their product with random ones shows them."""
        if len(question.depth_weights) != len(self.widths) or not any(question.depth_weights):
            raise Refusal("its weights are not those of the model's depths")
        scaling = self._scaling(question.moments).weighted(question.depth_weights)
        random = np.random.default_rng(0).standard_normal((len(scaling.mean), unknown.DIRECTIONS), np.float32)
        sketch = np.zeros_like(random)
        for rows in chunks_of(self.parts.fitted, _CHUNK):
            z = (self.x[rows] - scaling.mean) * scaling.factor
            sketch += z.T @ (z @ random)
        return self._sums(Projection.of(scaling), sketch)

    def _scaling(self, moments: np.ndarray) -> Scaling:
        """The board works it out itself, since a scaling can hide any features that a server likes."""
        moments = checked(moments, "moments", (2, width_of(self.widths)), 1e9).astype(np.float32)
        if (moments[1] < 0).any():
            raise Refusal("its spreads are negative")
        scaling = Scaling.of_moments(moments, self.widths)
        disclosure.require_wide(scaling, self._moments)
        return scaling

    def _sums(self, projection: Projection, sketch: np.ndarray | None) -> FeatureSums:
        task = self.agreement.task
        outputs = self.agreement.outputs
        width = projection.width + 1 + outputs
        targets = task.encoded(self.labels, outputs)
        weights = self.agreement.weights(self.labels)

        def joined(rows: np.ndarray) -> np.ndarray:
            return weighted_rows(projection(self.x[rows]), targets[rows], weights[rows])

        def blocks(rows: np.ndarray) -> Iterator[np.ndarray]:
            for block in chunks_of(rows, width):
                yield np.vstack([joined(chunk) for chunk in chunks_of(block, _CHUNK)])

        def root(rows: np.ndarray) -> Root:
            return Root(len(rows), root_of(blocks(rows), width))

        labels = self.labels[self.parts.both]
        known = task.known(labels)
        labelled = [known is None or bool(known[:, output].any()) for output in range(outputs)]
        return FeatureSums(
            root(self.parts.fitted), root(self.parts.held), labelled, task.counts(labels, outputs), sketch
        )

    def scores(self, question: AskScores) -> Scores:
        novelty = question.novelty
        width = width_of(self.widths)
        check_linear(question.head, width, self.agreement.outputs)
        check_novelty(novelty, width, width)
        rows = self.parts.held[: question.most]
        logits = []
        distances = []
        for chunk in chunks_of(rows, _CHUNK) or [rows]:
            x = self.x[chunk]
            logits.append(question.head(x))
            distances.append(novelty.distance(x))
        return Scores(np.vstack(logits), self.labels[rows], np.hstack(distances))
