"""The one-pass head, against scikit-learn and against fits that really leave examples out."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import balanced_accuracy_score
from sklearn.utils import compute_sample_weight

from elastic_keras.heads import narrow, ridge
from elastic_keras.heads.leave_out import clearly_better
from elastic_keras.heads.ridge import Sample, Search, Tuning
from elastic_keras.heads.sums import Sums
from elastic_keras.tasks.balanced import BALANCED
from elastic_keras.tasks.multiclass import MULTICLASS

WIDTHS = [[30, 50], [60], [40]]
TUNING = Tuning([0.5, 0.3, 0.2], 0.2)


def clusters(count, strengths=(0.3, 0.3, 0.3), seed=0, widths=WIDTHS):
    """Four classes. Each depth shows them as strongly as it is told to, on a scale of its own."""
    sizes, rng = list(map(sum, widths)), np.random.default_rng(seed)
    centres = np.random.default_rng(99).normal(size=(4, sum(sizes))) * np.repeat(strengths, sizes)
    y = np.arange(count) % 4
    x = (centres[y] + rng.normal(size=(count, sum(sizes))) + 2) * np.repeat([0.01, 1, 300], sizes)
    return x.astype("float32"), y


def altered(x, seed, amount=0.2):
    return x + (amount * x.std(axis=0) * np.random.default_rng(seed).normal(size=x.shape)).astype("float32")


def sample_of(x, y, widths=WIDTHS):
    return Sample(x, np.arange(len(y)), y, widths, MULTICLASS, 4, len(y))


def reference(sample, x, y, penalty=TUNING.penalty, weights=None):
    """scikit-learn's scores for new rows, from a fit to `x` and `y` on the sample's scale."""
    scaling = sample.scaling.weighted(TUNING.weights)

    def scaled(rows):
        return np.c_[(rows - scaling.mean.astype(float)) * scaling.factor, np.ones(len(rows))]

    fitted = Ridge(penalty, fit_intercept=False).fit(scaled(x), np.eye(4)[y], weights)
    return lambda rows: fitted.predict(scaled(rows))


def assert_proportional(logits, scores, tolerance=2e-3):
    np.testing.assert_allclose(logits * (scores**2).sum() / (logits * scores).sum(), scores, atol=tolerance)


def accuracy(logits, y):
    return np.mean(logits.argmax(axis=1) == y)


@pytest.mark.parametrize("form", ["search", "dual", "sums"])
@pytest.mark.parametrize("seed", range(3))
def test_it_equals_scikit_learns_ridge(form, seed):
    (x, y), (new, _) = clusters(150, seed=seed), clusters(20, seed=9)
    sample = sample_of(x[:100], y[:100]) if form == "sums" else sample_of(x, y)
    if form == "sums":
        sums = Sums(sample, TUNING)
        sums.add(x[100:], y[100:])
    solution = (
        sums.solve()
        if form == "sums"
        else (Search(sample).solve if form == "search" else lambda t: ridge.solve(sample, t))(TUNING)
    )
    assert_proportional(solution.head(new), reference(sample, x, y)(new))


@pytest.mark.parametrize("form", ["dual", "sums"])
def test_left_out_scores_equal_those_of_fits_without_the_example_and_its_copy(form):
    widths = [[600], [600], [600]]
    x, y = clusters(40, (0.1,) * 3, widths=widths)
    x, y, group = np.r_[x, altered(x[:10], 1)], np.r_[y, y[:10]], np.r_[:40, :10]
    sample = sample_of(x, y, widths)
    solution = ridge.solve(sample, TUNING) if form == "dual" else Sums(sample, TUNING).solve()
    expected = np.array(
        [reference(sample, x[group != g], y[group != g])(x[[i]])[0] for i, g in enumerate(group)]
    )
    assert_proportional(solution.left_out, expected, 2e-3 if form == "dual" else 0.05)
    assert solution.copies.max(axis=1).tolist() == [*range(40, 50), *[-1] * 30, *range(10)]


def test_views_are_fitted_and_left_out_with_their_example():
    widths = [[600], [600], [600]]
    x, y = clusters(40, (0.1,) * 3, widths=widths)
    sample, both, owner = sample_of(x, y, widths), np.r_[x, altered(x, 1, 1.0)], np.r_[:40, :40]
    solution = ridge.solve(sample, TUNING, [both[40:]])
    fits = [reference(sample, both[owner != i], y[owner[owner != i]], 2 * TUNING.penalty) for i in range(40)]
    assert_proportional(solution.left_out, np.array([fit(x[[i]])[0] for i, fit in enumerate(fits)]))
    assert_proportional(solution.head(x), reference(sample, both, y[owner], 2 * TUNING.penalty)(x))


@pytest.mark.parametrize("form", ["dual", "hashed sums"])
def test_copies_do_not_flatter_the_estimate_and_probabilities_are_calibrated(form):
    widths = [[300], [300], [300]]
    (x, y), (new, truth) = (clusters(n, (0.08,) * 3, seed, widths) for n, seed in ((300, 0), (3000, 1)))
    order = np.random.default_rng(0).permutation(1200)
    x, y = np.concatenate([altered(x, seed) for seed in range(4)])[order], np.tile(y, 4)[order]
    sample = sample_of(x, y, widths)
    solution = ridge.solve(sample, TUNING) if form == "dual" else Sums(sample, TUNING, 700).solve()
    true = accuracy(solution.head(new), truth)
    assert accuracy(solution.head(x), y) > 0.99 and 0.45 < true < 0.85
    assert accuracy(solution.left_out, y[: len(solution.left_out)]) == pytest.approx(true, abs=0.06)
    assert MULTICLASS.probabilities(solution.head(new)).max(axis=1).mean() == pytest.approx(true, abs=0.06)


@pytest.mark.parametrize(("strengths", "needed", "heaviest"), [((0, 0, 0.4), 3, 2), ((0, 0.35, 0), 2, 1)])
def test_cross_validation_finds_the_depths_that_carry_the_task(strengths, needed, heaviest):
    search = Search(sample_of(*clusters(300, strengths)))
    assert search.depths_needed() == needed and np.argmax(search.accuracy_alone()) == heaviest
    assert search.best().weights[heaviest] > 0.7
    assert search.best(out_of_time=lambda: True) == Tuning.of([1, 1, 1])


def test_constant_features_and_one_example_per_class_give_a_usable_head():
    x, y = clusters(4, (3, 3, 3))
    x[:, :80] = 5
    search = Search(sample_of(x, y))
    assert accuracy(search.solve(search.best()).head(x), y) == 1


def test_the_sums_do_not_grow_and_carry_on_from_their_state():
    x, y = clusters(2000)
    first, second = (Sums(sample_of(x[:600], y[:600]), TUNING, 64) for _ in range(2))
    sizes = [np.size(part) for part in first.state().values()]
    first.add(x[600:1000], y[600:1000])
    second.restore({name: np.copy(part)[()] for name, part in first.state().items()})
    for sums in (first, second):
        sums.add(x[1000:], y[1000:])
    assert [np.size(part) for part in first.state().values()] == sizes
    assert np.array_equal(first.solve().head.kernel, second.solve().head.kernel)


def test_the_paired_test_takes_a_real_gain_and_seldom_a_lucky_one():
    rng, y = np.random.default_rng(0), np.arange(200) % 4

    def logits(skill):
        return skill * np.eye(4)[y] + rng.normal(size=(200, 4))

    assert all(clearly_better(logits(2.2), logits(1.5), y, MULTICLASS) for _ in range(50))
    assert not any(clearly_better(logits(1.2), logits(1.5), y, MULTICLASS) for _ in range(50))
    assert np.mean([clearly_better(logits(1.5), logits(1.5), y, MULTICLASS) for _ in range(300)]) < 0.2


def test_least_squares_recovers_a_linear_map():
    rng = np.random.default_rng(0)
    x, kernel = (rng.normal(size=(600, 5)) * [1, 2, 3, 4, 5] + 7).astype("float32"), rng.normal(size=(5, 2))
    np.testing.assert_allclose(
        ridge.least_squares(x[:500], x[:500] @ kernel + 1)(x[500:]), x[500:] @ kernel + 1, atol=0.15
    )


@pytest.mark.parametrize("form", ["dual", "sums"])
def test_a_balanced_head_is_scikit_learns_weighted_ridge_with_an_offset_for_each_class(form):
    widths = [[600], [600], [600]]
    (x, y), (new, truth) = (clusters(n, (0.15,) * 3, seed, widths) for n, seed in ((240, 0), (400, 1)))
    x, y = (part[(y < 2) | (np.arange(240) < 24)] for part in (x, y))
    sample = replace(sample_of(x, y, widths), task=BALANCED)
    solution = ridge.solve(sample, TUNING) if form == "dual" else Sums(sample, TUNING).solve()
    expected, logits = (
        reference(sample, x, y, weights=compute_sample_weight("balanced", y))(new),
        solution.head(new),
    )
    assert_proportional(logits - logits.mean(axis=0), expected - expected.mean(axis=0))
    plain = ridge.solve(sample_of(x, y, widths), TUNING).head(new)
    assert accuracy(logits, truth) > accuracy(plain, truth) + 0.1
    assert BALANCED.main_score(solution.left_out, y) == pytest.approx(
        balanced_accuracy_score(y, solution.left_out.argmax(axis=1))
    )


@pytest.mark.parametrize("views", [0, 1])
def test_stated_groups_of_any_size_are_left_out_whole(views):
    (x, y), stated = clusters(60), np.arange(60) // 15
    sample, altered_views = replace(sample_of(x, y), stated=stated), [altered(x, 1, 1.0)][:views]
    every, labels, groups = (
        np.concatenate([x, *altered_views]),
        np.tile(y, 1 + views),
        np.tile(stated, 1 + views),
    )
    fits = [
        reference(sample, every[groups != g], labels[groups != g], (1 + views) * TUNING.penalty)
        for g in range(4)
    ]
    expected = np.concatenate([fit(x[stated == g]) for g, fit in enumerate(fits)])
    assert_proportional(ridge.solve(sample, TUNING, altered_views).left_out, expected)


def test_a_logistic_head_wins_on_few_features_and_knows_its_accuracy():
    rng = np.random.default_rng(0)
    centres, y, truth = 2 * rng.normal(size=(30, 8)), np.arange(900) % 30, np.arange(3000) % 30
    x, new = (
        (centres[labels] + rng.normal(size=(len(labels), 8)) + 5).astype("float32") for labels in (y, truth)
    )
    sample, tuning = (
        Sample(x, np.arange(900), y, [[8]], MULTICLASS, 30, 900, np.arange(900) // 2),
        Tuning([1.0]),
    )
    plain = ridge.solve(sample, tuning)
    logistic = narrow.solve(sample, tuning, plain)
    assert narrow.is_narrow(sample, tuning) and not narrow.is_narrow(sample_of(*clusters(900)), TUNING)
    assert clearly_better(logistic.left_out, plain.left_out, y, MULTICLASS)
    expected = LogisticRegression(max_iter=500).fit(x, y).score(new, truth)
    assert accuracy(logistic.head(new), truth) > max(expected - 0.01, accuracy(plain.head(new), truth) + 0.05)
    assert accuracy(logistic.left_out, y) == pytest.approx(expected, abs=0.03)
