"""Solving where some labels are unknown: each output is fitted to the examples that say something of it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from elastic_keras.heads.linear import Linear
from elastic_keras.heads.sample import Sample, Solution

Solve = Callable[[Sample, np.ndarray], Solution]
"""It gets a sample, and the numbers that the sample's outputs have among all."""


def on_known_labels(sample: Sample, solve: Solve) -> Solution:
    """Outputs that are known for the same examples are solved together."""
    whole = solve(sample, np.arange(sample.outputs))
    known = sample.task.known(sample.labels)
    if known is None or known.all():
        return whole
    kernel = whole.head.kernel.copy()
    bias = whole.head.bias.copy()
    left_out = whole.left_out.copy()
    patterns, pattern_of = np.unique(known, axis=1, return_inverse=True)
    for number, pattern in enumerate(patterns.T):
        places = np.flatnonzero(pattern)
        outputs = np.flatnonzero(pattern_of.ravel() == number)
        part = sample.subset(places)
        if pattern.all() or not part.judged:
            continue
        found = solve(replace(part, labels=part.labels[:, outputs], outputs=len(outputs)), outputs)
        kernel[:, outputs] = found.head.kernel
        bias[outputs] = found.head.bias
        left_out[np.ix_(places[: part.judged], outputs)] = found.left_out
    return replace(whole, head=Linear(kernel, bias), left_out=left_out)
