"""Add the boards' sums up as they come, so that a thousand boards need as much memory as one."""

import tempfile
from dataclasses import dataclass

import numpy as np

from elastic_keras.common.files import chosen_scratch, scratch_folder
from elastic_keras.federation import pooled
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.messages import FeatureSums, Root
from elastic_keras.federation.wire import Refusal, at_most, checked
from elastic_keras.heads import unknown
from elastic_keras.heads.equations import NormalEquations, Projection
from elastic_keras.heads.linear import Linear

_LARGEST_MEAN_SQUARE = 1e6  # of a row. Over all the boards it is about 3


@dataclass(frozen=True, eq=False)
class _PartlyLabelled:
    """A board's root, which waits on the disk, and the outputs that it has labels for."""

    root: np.ndarray
    examples: int
    labelled: np.ndarray


class RunningTotal:
    """The sums of one part of the boards' photos. Their features are hashed to `width` numbers.

    A board that lacks a label has said nothing about it. Its targets are filled in with the answers of a head
    that is solved without that board, and such targets leave the head as it is.
    """

    def __init__(self, width: int, outputs: int) -> None:
        self._width = width
        self._complete = NormalEquations.empty(width, outputs)
        self._partly: list[_PartlyLabelled] = []

    @property
    def examples(self) -> int:
        return self._complete.count + sum(each.examples for each in self._partly)

    def add(self, root: np.ndarray, examples: int, labelled: np.ndarray) -> None:
        if labelled.all():
            self._complete.add(root, examples)
        elif examples:
            with tempfile.TemporaryFile(dir=scratch_folder(chosen_scratch())) as file:
                root.tofile(file)
                stored = np.memmap(file, root.dtype, "r", shape=root.shape)
            self._partly.append(_PartlyLabelled(stored, examples, labelled))

    def merge(self, other: "RunningTotal") -> None:
        self._complete.merge(other._complete)
        self._partly += other._partly

    def solve(self, penalty: float) -> Linear:
        """Each output is fitted to the boards that have labels for it."""
        if not self._partly:
            return self._complete.solve(penalty)
        labelled = np.array([each.labelled for each in self._partly])
        kernel = np.zeros((self._width, labelled.shape[1]), np.float32)
        bias = np.zeros(labelled.shape[1], np.float32)
        for boards in np.unique(labelled, axis=1).T:
            equations = self._complete.copy()
            for index in np.flatnonzero(boards):
                equations.add(self._partly[index].root, self._partly[index].examples)
            outputs = (boards == labelled.T).all(axis=1)
            head = equations.solve(penalty)
            kernel[:, outputs] = head.kernel[:, outputs]
            bias[outputs] = head.bias[outputs]
        return Linear(kernel, bias)

    @property
    def has_gaps(self) -> bool:
        return bool(self._partly)

    def filled(self, head: Linear | None) -> NormalEquations:
        """With the `head`'s answers for the labels that are missing. This cannot be undone."""
        while self._partly:
            assert head
            each = self._partly.pop()
            root = np.array(each.root)
            inputs, targets = np.hsplit(root, [self._width + 1])
            missing = ~each.labelled
            targets[:, missing] = inputs @ np.vstack([head.kernel, head.bias])[:, missing]
            self._complete.add(root, each.examples)
        return self._complete


class BoardTotals:
    """It checks all of a board's `FeatureSums` before it adds any. They are hashed by the `projection`."""

    def __init__(self, projection: Projection, agreement: Agreement) -> None:
        self._agreement = agreement
        self._width = projection.width
        self.fitted = RunningTotal(self._width, agreement.outputs)
        self.held = RunningTotal(self._width, agreement.outputs)
        self.sketch = np.zeros((len(projection.places), unknown.DIRECTIONS), np.float32)
        self.counts = np.zeros(agreement.outputs, np.int64)

    def add(self, sums: FeatureSums, most: int) -> None:
        """`most` is the number of examples that the board has said it has."""
        examples = at_most(sums.fitted.examples + sums.held.examples, "number of summed examples", most)
        fitted = self._unpacked(sums.fitted)
        held = self._unpacked(sums.held)
        counts = self._agreement.checked_counts(sums.counts, examples)
        labelled = checked(np.array(sums.labelled, int), "list of labels", counts.shape).astype(bool)
        if sums.sketch is not None:
            self.sketch += checked(sums.sketch, "sketch", self.sketch.shape, _LARGEST_MEAN_SQUARE * examples)
        self.counts += counts
        self.fitted.add(fitted, sums.fitted.examples, labelled)
        self.held.add(held, sums.held.examples, labelled)

    def _unpacked(self, sent: Root) -> np.ndarray:
        width = self._width + 1 + self._agreement.outputs
        upper = checked(sent.upper, "sums", (pooled.root_size(sent.examples, width),))
        root = pooled.unpacked_root(upper, sent.examples, width)
        weight = np.square(root[:, self._width]).sum(dtype=float)  # the constant counts the rows
        weights = sent.examples * self._agreement.class_weights
        if not 0.99 * weights.min() <= weight <= 1.01 * weights.max():
            raise Refusal(f"its sums are not those of the {sent.examples} examples that it claims")
        if np.linalg.norm(root) ** 2 > _LARGEST_MEAN_SQUARE * weight:
            raise Refusal("its sums are absurdly large")
        return root
