"""A board's part of solving the head: what it works out from its photos' features."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from elastic_keras.federation import disclosure, label_check
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.label_check import Pattern
from elastic_keras.federation.messages import (
    AskScores,
    AskSums,
    AskTrialSums,
    FeatureMoments,
    Root,
    Scores,
    Sums,
)
from elastic_keras.federation.photos import Parts
from elastic_keras.federation.wire import ANY_FINITE, Refusal, checked
from elastic_keras.heads import pooled, unknown
from elastic_keras.heads.pooled import Moments, chunks_of
from elastic_keras.heads.scaling import Scaling, Widths, width_of
from elastic_keras.heads.sums import HASHED_WIDTH, hashed, hashing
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
        # One projection for all the boards, also where some feature is dead on this one.
        projection = hashing(
            Scaling(self.widths, scaling.mean, np.ones_like(scaling.mean)), label_check.WIDTH
        )
        rows = self.parts.both
        z = np.vstack([hashed(self.x[chunk], scaling, projection, 1.0) for chunk in chunks_of(rows, _CHUNK)])
        targets = TASKS[self.agreement.task_name].encoded(self.labels[rows], self.agreement.outputs)
        return Pattern.of(z[:, :-1], targets[:, : label_check.MOST_OUTPUTS], groups[rows])

    def trial_sums(self, question: AskTrialSums) -> Sums:
        scaling = self._scaling(question.moments)
        return self._sums(scaling, pooled.hashing_by_depth(scaling)[0], None)

    def sums(self, question: AskSums) -> Sums:
        """With the features' main directions, as far as their product with random ones shows them."""
        if len(question.depth_weights) != len(self.widths) or not any(question.depth_weights):
            raise Refusal("its weights are not those of the model's depths")
        scaling = self._scaling(question.moments).weighted(question.depth_weights)
        random = np.random.default_rng(0).standard_normal((len(scaling.mean), unknown.DIRECTIONS), np.float32)
        sketch = np.zeros_like(random)
        for rows in chunks_of(self.parts.fitted, _CHUNK):
            z = (self.x[rows] - scaling.mean) * scaling.factor
            sketch += z.T @ (z @ random)
        return self._sums(scaling, hashing(scaling, HASHED_WIDTH), sketch)

    def _scaling(self, moments: np.ndarray) -> Scaling:
        """The board works it out itself, since a scaling can hide any features that a server likes."""
        moments = checked(moments, "moments", (2, width_of(self.widths)), 1e9).astype(np.float32)
        if (moments[1] < 0).any():
            raise Refusal("its spreads are negative")
        scaling = Scaling.of_moments(moments, self.widths)
        disclosure.require_wide(scaling, self._moments)
        return scaling

    def _sums(self, scaling: Scaling, projection: sparse.csr_array, sketch: np.ndarray | None) -> Sums:
        task = self.agreement.task
        outputs = self.agreement.outputs
        width = projection.shape[1] + outputs
        targets = task.encoded(self.labels, outputs)

        def joined(rows: np.ndarray) -> np.ndarray:
            z = hashed(self.x[rows], scaling, projection, self.agreement.weights(self.labels[rows]))
            return np.hstack([z, z[:, -1:] * targets[rows]])

        def blocks(rows: np.ndarray) -> Iterator[np.ndarray]:
            for block in chunks_of(rows, width):
                yield np.vstack([joined(chunk) for chunk in chunks_of(block, _CHUNK)])

        def root(rows: np.ndarray) -> Root:
            return Root(len(rows), pooled.root_of(blocks(rows), width))

        labels = self.labels[self.parts.both]
        known = task.known(labels)
        labelled = [True] * outputs if known is None else known.any(axis=0).tolist()
        return Sums(
            root(self.parts.fitted), root(self.parts.held), labelled, task.counts(labels, outputs), sketch
        )

    def scores(self, question: AskScores) -> Scores:
        novelty = question.novelty
        width = width_of(self.widths)
        kernel = checked(question.kernel, "kernel", (width + 1, self.agreement.outputs))
        checked(novelty.mean, "mean", (width,), ANY_FINITE)
        checked(novelty.factor, "factor", (width,), ANY_FINITE)
        checked(novelty.directions, "directions", (width, min(width, unknown.DIRECTIONS)))
        rows = self.parts.held[: question.most]
        logits = []
        distances = []
        for chunk in chunks_of(rows, _CHUNK) or [rows]:
            x = self.x[chunk]
            logits.append((x - novelty.mean) * novelty.factor @ kernel[:-1] + kernel[-1])
            distances.append(novelty.distance(x))
        return Scores(np.vstack(logits), self.labels[rows], np.hstack(distances))
