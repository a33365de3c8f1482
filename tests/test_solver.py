import itertools
import subprocess
import sys

import numpy as np
import pytest

from elastic_keras.solver import GRID, select


def cost(reach, update, mask):
    return reach[mask].max() + update[mask].sum() if mask.any() else 0


def exhaustive(reach, update, importance, budget):
    masks = map(np.array, itertools.product([False, True], repeat=len(reach)))
    return max(importance[m].sum() for m in masks if cost(reach, update, m) <= budget)


@pytest.mark.parametrize("sorted_reach", [True, False])
def test_equals_exhaustive_search_on_whole_numbers(sorted_reach):
    rng = np.random.default_rng(0)
    for _ in range(300):
        n = rng.integers(1, 9)
        reach = np.cumsum(rng.integers(0, 4, n)) if sorted_reach else rng.integers(0, 12, n)
        update, importance, budget = rng.integers(0, 6, n), rng.normal(1, 1.5, n), rng.integers(0, 30)
        mask = select(reach, update, importance, budget)
        assert cost(reach, update, mask) <= budget
        assert importance[mask].sum() == pytest.approx(exhaustive(reach, update, importance, budget))


def test_real_costs_stay_within_budget_and_within_the_grid_of_the_optimum():
    rng = np.random.default_rng(1)
    for _ in range(200):
        n, scale = rng.integers(1, 9), 10.0 ** rng.integers(-9, 9)
        reach, update = np.cumsum(rng.random(n)) * scale, rng.random(n) * scale
        importance, budget = rng.random(n), rng.random() * n * scale
        mask = select(reach, update, importance, budget)
        assert cost(reach, update, mask) <= budget
        assert (
            importance[mask].sum()
            >= exhaustive(reach, update, importance, budget * (1 - (n + 1) / GRID)) - 1e-12
        )


def test_the_case_that_the_original_solver_gets_wrong():
    assert select(np.cumsum([1, 2, 2, 3]), [2, 1, 1, 1], [1, 1, 2, 3], 7).tolist() == [
        False,
        True,
        True,
        False,
    ]


def test_a_sum_that_overshoots_in_its_last_bit_is_not_taken():
    assert select([0, 0], [0.1, 0.2], [1, 2], 0.3).tolist() == [False, True]


def test_edges():
    assert select([], [], [], 1).shape == (0,)
    assert select([1, 2], [1, 1], [1, 1], np.inf).all()
    assert select([0, 1], [0, 0], [1, 1], 0).tolist() == [True, False]
    assert select([0, 0, 0], [1, 1, 1], [1e308, 1.5e308, 1.2e308], 2).tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1], [1], [np.nan], 1), "importance must be finite"),
        (([1], [-1], [1], 1), "negative"),
        (([1, 2], [1], [1], 1), "equally long"),
        (([1], [1], [1], -1), "budget"),
        (([1], [1], [1], np.nan), "budget"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(ValueError, match=message):
        select(*arguments)


def test_the_solver_the_planner_and_the_flags_load_without_tensorflow():
    code = (
        "import sys, elastic_keras.cli; assert 'numpy' not in sys.modules;"
        "import elastic_keras.solver, elastic_keras.planning.planner; assert 'tensorflow' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
