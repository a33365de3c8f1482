"""`python -m benchmarks.variants NAME FLAGS` trains in place, as `finetune` does, less one technique."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from elastic_keras.cli import commands, flags
from elastic_keras.planning.planner import Costs
from elastic_keras.recipes.options import Variant
from elastic_keras.runs.settings import Settings


def in_order(
    order_of: Callable[[int], np.ndarray], skip_misfits: bool, costs: Costs, seconds: float
) -> np.ndarray:
    """Take tensors in a given order for as long as they fit into the step."""
    mask = costs.head.copy()
    for position in (p for p in order_of(len(mask)) if costs.open[p]):
        mask[position] = True
        mask[position] = costs.step(mask) <= seconds
        if not (mask[position] or skip_misfits):
            break
    return mask


def variants(seed: int) -> dict[str, Variant]:
    return {
        "everything": Variant(),
        "no_cache": Variant(cache=False),
        "no_head_fit": Variant(fitted_head=False),
        "plain_adam": Variant(tuned_adam=False),
        "float32": Variant(bfloat16=False),
        "last_k": Variant(rule=partial(in_order, np.arange, False)),
        "random": Variant(
            rule=partial(in_order, lambda n: np.random.default_rng([seed, n]).permutation(n), True)
        ),
    }


def main() -> None:
    parser = flags.Parser("benchmarks.variants", description=__doc__)
    parser.add_argument("variant", choices=list(variants(0)))
    flags.add_training(parser)
    given = vars(parser.parse_args())
    variant = replace(variants(given["seed"])[given["variant"]], taps=False)
    commands.train_and_summarise(Settings.from_flags(given), Path(), variant)


if __name__ == "__main__":
    main()
