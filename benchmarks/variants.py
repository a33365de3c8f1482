"""`python -m benchmarks.variants NAME train ...` runs the command with one technique taken out."""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np

from elastic_keras import cli, planner, profiles, runtime


def _choosing(order_of: Callable[[int], np.ndarray], skip_misfits: bool) -> list[Any]:
    """Take tensors in a given order for as long as they fit into the step. No probe is run, or paid for."""
    from elastic_keras.training.rounds import Rounds

    def choose(costs: planner.Costs, _: np.ndarray, step_seconds: float) -> np.ndarray:
        mask = costs.head.copy()
        for position in (p for p in order_of(len(mask)) if costs.open[p]):
            mask[position] = True
            mask[position] = costs.step(mask) <= step_seconds
            if not (mask[position] or skip_misfits):
                break
        return mask

    return [
        patch.object(planner.Costs, "choose", choose),
        patch.object(Rounds, "probe", lambda self, *_: [1.0] * len(self.importance)),
        patch.object(Rounds, "probe_seconds", lambda *_: 0.0),
    ]


def patches(name: str, seed: int) -> list[Any]:
    from elastic_keras.graph.cuts import Sections
    from elastic_keras.training import head, rounds

    def untrained(fitted: head.Linear, *_: Any) -> head.Linear:
        limit = (6 / sum(fitted.kernel.shape)) ** 0.5  # as Keras starts a Dense layer
        kernel = np.random.default_rng(seed).uniform(-limit, limit, fitted.kernel.shape).astype(np.float32)
        return replace(fitted, kernel=kernel, bias=0 * fitted.bias)

    def plain(self: rounds.Rounds, *args: Any) -> rounds.Order:
        return replace(order(self, *args), momentum=0.9, vector_factor=1.0)

    order = rounds.Rounds.order
    variants: dict[str, list[Any]] = {
        "everything": [],
        "no_cache": [patch.object(Sections, "_inner_cuts", lambda _: [])],
        "no_head_fit": [patch.object(head, "softened", untrained)],
        "plain_adam": [patch.object(rounds.Rounds, "order", plain)],
        "float32": [patch.object(profiles.BFloat16, "pays", False)],
        "last_k": _choosing(np.arange, skip_misfits=False),
        "random": _choosing(lambda n: np.random.default_rng([seed, n]).permutation(n), skip_misfits=True),
    }
    return variants[name]


def main() -> None:
    runtime.start_quietly()
    name, *words = sys.argv[1:]
    for change in patches(name, int(words[words.index("--seed") + 1])):
        change.start()
    cli.main(words)


if __name__ == "__main__":
    main()
