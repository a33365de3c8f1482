import numpy as np
import pytest

from elastic_keras import ElasticError
from elastic_keras.common.units import format_duration, parse_duration
from elastic_keras.planning.planner import Costs, CutCost, Workload, plan_round

COSTS = Costs(1.0, np.arange(10) * 0.1, np.full(10, 0.1), np.arange(10) < 1)
CUTS = [CutCost(10, 1.0, 0.0, 1000), CutCost(6, 0.5, 0.05, 500), CutCost(3, 0.2, 0.08, 100)]


def work(capacity=10**9):
    return Workload(train=100, validation=10, batch_size=10, max_views=4, capacity=capacity, trace_seconds=1)


def test_the_head_is_chosen_whatever_its_score_and_is_paid_for():
    importance = np.array([-5.0] + [1.0] * 9)
    for budget in np.linspace(0.5, 3, 26):
        mask = COSTS.choose(importance, budget)
        assert mask[0]
        assert COSTS.step(mask) <= max(budget, COSTS.floor) + 1e-12
        assert not (mask & ~COSTS.reachable(budget + 1e-9)).any()


def test_a_round_fits_its_time_with_the_cache_counted():
    rng = np.random.default_rng(0)
    for seconds in rng.uniform(16, 300, 40):
        plan = plan_round(COSTS, CUTS, rng.random(10), work(), seconds, [1, 2, 4])
        cut = CUTS[plan.cut]
        step = cut.forward + 0.1 * np.flatnonzero(plan.mask).max() + 0.1 * plan.mask.sum()
        assert (100 * plan.views + 10) * cut.fill_seconds + 10 * plan.epochs * step <= plan.seconds <= seconds


def test_the_cut_follows_the_importance_and_the_time():
    shallow, even = np.array([1, 1, 1] + [1e-4] * 7), np.ones(10)
    assert plan_round(COSTS, CUTS, shallow, work(), 1000, [4], 0.005).cut == 2
    assert plan_round(COSTS, CUTS, even, work(), 1000, [4], 0.005).cut == 0
    assert plan_round(COSTS, CUTS, even, work(), 40, [4]).cut == 2
    assert plan_round(COSTS, CUTS, even, work(), 5, [4]) is None


def test_the_cache_must_fit_its_space():
    plan = plan_round(COSTS, CUTS, np.ones(10), work(capacity=12_000), 1000, [4])
    assert (plan.cut, plan.views) == (2, 1)


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("10m", 600), ("1h30m", 5400), (" 1.5 H", 5400), ("45", 45)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


def test_durations_read_back_what_is_printed():
    for seconds in 10 ** np.random.default_rng(0).uniform(0, 6, 300):
        assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, rel=0.051)


@pytest.mark.parametrize("text", ["", "soon", "-5s", "0", "5 parsecs", "nan", "inf", "10ms", None])
def test_bad_durations(text):
    with pytest.raises(ElasticError, match="90s"):
        parse_duration(text)
