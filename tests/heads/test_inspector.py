"""The inspection head on made-up feature maps, against brute force."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import ndtr
from sklearn.metrics import roc_auc_score

from elastic_keras.common.packing import as_tree, from_tree
from elastic_keras.heads.inspection import inspector
from elastic_keras.heads.inspection.lookout import Appearance, Style, Sums
from elastic_keras.heads.inspection.statistics import Statistics
from elastic_keras.tasks.anomaly import rates
from elastic_keras.tasks.anomaly.rates import Wish

SHAPE = 6, 7, 12
RIG = np.random.default_rng(0).normal(5, 3, SHAPE)
PLAIN = Style(by_place=True, smooths=False, directions=99, shrinkage=0.0, patches=0, blur=(1,))


def parts(count, seed, fault=0.0, channel=0):
    x = RIG + np.random.default_rng(seed).normal(0, 1, (count, *SHAPE))
    x[:, 2:4, 3:5, channel] += fault
    return x.astype(np.float32)


def learnt(x, labels=None, start=None, groups=None, name="a"):
    digests = np.array([f"{name}{number}" for number in range(len(x))])
    labels = np.zeros(len(x), int) if labels is None else labels
    groups = digests if groups is None else groups
    return (start or Statistics.empty(*SHAPE)).with_images(x, labels, digests, groups, 0, start is not None)


def scores(statistics, x, classes=1):
    return inspector.solve(statistics, 0, classes)[0]([x])["score"][:, 0]


def threshold(statistics):
    return Wish().threshold(inspector.solve(statistics, 0, 1)[1][statistics.rows.typical, 0], np.empty(0))


def test_distances_are_those_of_mahalanobis_without_the_fold():
    x = parts(30, 1)
    _, excess = Appearance.empty(PLAIN, *SHAPE).with_images(np.split(x, 3))
    squares = []
    for fold in np.split(np.arange(30), 3):
        others = np.delete(x, fold, axis=0).astype(float)
        rest = (others - others.mean(axis=0)).reshape(-1, SHAPE[2])
        inverse = np.linalg.inv(rest.T @ rest / len(rest))
        own = (x[fold] - others.mean(axis=0)).reshape(-1, SHAPE[2])
        squares.append(cdist(own, np.zeros((1, SHAPE[2])), "mahalanobis", VI=inverse).reshape(10, *SHAPE[:2]))
    # Each place has a factor of its own, which is the same within a fold.
    for found, expected in zip(np.split(excess + 1, 3), squares, strict=True):
        np.testing.assert_allclose(found / found[0], expected / expected[0], rtol=0.01)


def test_sums_of_parts_are_the_sums_of_the_whole():
    x = parts(20, 1)
    both = Sums.of(x[:7]) + Sums.of(x[7:])
    flat = x.reshape(-1, SHAPE[2]).astype(float)
    np.testing.assert_allclose(both.products, flat.T @ flat, rtol=1e-6)
    np.testing.assert_allclose(both.places, x.sum(axis=0), rtol=1e-5)


def test_faults_are_found_and_shown_where_they_are():
    statistics = learnt(parts(60, 1))
    outputs = inspector.solve(statistics, 0, 1)[0]([parts(20, 3, fault=12)])
    assert (outputs["score"] > threshold(statistics)).all()
    for heat in outputs["map"]:
        row, column = np.unravel_index(heat.argmax(), heat.shape)
        assert row in (2, 3) and column in (3, 4)
    assert np.mean(scores(statistics, parts(400, 2)) > threshold(statistics)) <= 0.1


def test_copies_do_not_lower_the_threshold_when_they_are_a_group():
    x = np.tile(parts(20, 1), (3, 1, 1, 1))
    statistics = learnt(x, groups=np.tile(np.arange(20), 3).astype(str))
    assert np.mean(scores(statistics, parts(200, 2)) > threshold(statistics)) <= 0.15


@pytest.mark.parametrize("strength", [15, 100])
def test_faults_among_the_good_are_set_aside(strength):
    statistics = learnt(np.concatenate([parts(30, 1), parts(2, 4, fault=strength), parts(30, 5)]))
    assert statistics.suspects == ["a30", "a31"]
    assert (scores(statistics, parts(10, 3, fault=15)) > threshold(statistics)).all()


@pytest.mark.parametrize(("count", "strength"), [(1, 15), (2, 200), (20, 15)])
def test_an_update_mends_false_alarms_and_keeps_the_threshold(count, strength):
    before = learnt(parts(60, 1))
    odd = parts(count, 2, fault=strength)
    assert (scores(before, odd) > threshold(before)).all()
    after = learnt(odd, start=before, name="b")
    assert (scores(after, odd) < threshold(after)).all()
    assert threshold(after) == threshold(before)
    assert (scores(after, parts(10, 3, fault=15, channel=5)) > threshold(after)).all()


def test_halves_give_about_the_whole_whether_added_or_merged():
    x = parts(80, 1)
    test = np.concatenate([parts(100, 2), parts(100, 3, fault=5)])
    first = learnt(x[:40])
    ways = learnt(x), learnt(x[40:], start=first, name="b"), first.merged(learnt(x[40:], name="b"))
    whole, added, merged = (roc_auc_score(np.arange(200) >= 100, scores(way, test)) for way in ways)
    assert 0.8 < whole < 1
    assert added == pytest.approx(whole, abs=0.03)
    assert merged == pytest.approx(whole, abs=0.03)


def test_known_faults_and_new_kinds_are_both_caught():
    faint = parts(70, 2)
    faint[..., 3] += 0.7  # everywhere, and too little for any one place
    labels = np.repeat([0, 2], [60, 30])
    statistics = learnt(np.concatenate([parts(60, 1), faint[:30]]), labels)
    head, left_out = inspector.solve(statistics, 0, 3)
    limit = Wish().threshold(left_out[:60, 0], np.empty(0))
    assert np.mean(scores(learnt(parts(60, 1)), faint[30:]) > limit) < 0.5
    known = head([faint[30:]])
    assert np.mean(known["score"] > limit) > 0.9
    assert np.mean(known["logits"].argmax(axis=1) == 2) > 0.9
    assert (head([parts(10, 3, fault=15, channel=7)])["score"] > limit).all()


def test_identical_images_give_finite_scores():
    x = np.repeat(parts(1, 1), 5, axis=0)
    statistics = learnt(x)
    assert scores(statistics, parts(1, 2))[0] > threshold(statistics) > scores(statistics, x)[0] > -np.inf


def test_statistics_can_be_stored():
    statistics = learnt(parts(20, 1))
    again = from_tree(as_tree(statistics), Statistics)
    np.testing.assert_array_equal(scores(again, parts(3, 2)), scores(statistics, parts(3, 2)))


@pytest.mark.parametrize(("count", "share"), [(19, 0.05), (50, 0.1), (200, 0.01), (8, 0.05)])
@pytest.mark.parametrize("is_of_faults", [False, True])
def test_a_rate_is_kept_on_average(count, share, is_of_faults):
    rng = np.random.default_rng(count)
    wish = Wish(share, is_of_faults)
    limits = np.array([wish.threshold(*rng.normal(size=(2, count))) for _ in range(600)])[:, None]
    fresh = rng.normal(size=2000)
    errors = fresh <= limits if is_of_faults else fresh > limits
    assert 0.5 * share < errors.mean() < 1.3 * share


def test_a_miss_rate_gives_up_no_fault_that_lies_far_from_the_good_parts():
    rng = np.random.default_rng(0)
    wish = Wish(0.1, is_of_faults=True)
    limits = np.array([wish.threshold(rng.normal(size=30), rng.uniform(6, 12, 30)) for _ in range(200)])
    assert limits.max() < 6
    assert np.mean(rng.normal(size=2000) > limits[:, None]) < 0.01


@pytest.mark.parametrize("seed", range(5))
def test_auroc_is_that_of_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    good, faulty = rng.integers(0, 8, 30), rng.integers(2, 10, 11)
    expected = roc_auc_score(np.repeat([0, 1], [30, 11]), np.r_[good, faulty])
    low, high = rates.auroc_interval(good, faulty)
    assert low < rates.auroc(good, faulty) == pytest.approx(expected)
    assert expected < high


@pytest.mark.parametrize(("counts", "shift"), [((20, 60), 1.0), ((100, 15), 3.0)])
def test_the_interval_of_the_auroc_covers_the_true_one(counts, shift):
    rng = np.random.default_rng(0)
    true = ndtr(shift / 2**0.5)
    ends = np.array(
        [
            rates.auroc_interval(rng.normal(size=counts[0]), rng.normal(shift, size=counts[1]))
            for _ in range(300)
        ]
    )
    assert np.mean((ends[:, 0] <= true) & (true <= ends[:, 1])) > 0.92
    assert np.ptp(ends, axis=1).mean() < 0.3
