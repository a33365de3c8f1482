"""The one-pass head, against scikit-learn and against fits that really leave examples out."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import balanced_accuracy_score
from sklearn.utils import compute_sample_weight

from elastic_keras.heads import logistic, ridge, streaming
from elastic_keras.heads.equations import NormalEquations, Projection, weighted_rows
from elastic_keras.heads.leave_out import clearly_better
from elastic_keras.heads.linear import Linear
from elastic_keras.heads.ridge import Search
from elastic_keras.heads.sample import Sample
from elastic_keras.heads.scaling import Scaling
from elastic_keras.heads.statistics import Pooled
from elastic_keras.heads.tuning import Tuning
from elastic_keras.heads.unknown_labels import on_known_labels
from elastic_keras.tasks import TASKS

MULTICLASS = TASKS["multiclass"]
BALANCED = MULTICLASS.for_counts(np.ones(4, int), "on")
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


def solved(form, sample, width=4096):
    if form == "search":
        return Search(sample).solve(TUNING)
    if form == "dual":
        return ridge.solve(sample, TUNING)
    projection = Projection.of(sample.scaling.weighted(TUNING.weights), width)
    projected = replace(sample, x=projection(sample.x), views=list(map(projection, sample.views)))
    solution = streaming.solve(replace(projected, judged=min(sample.judged, 512)), TUNING.penalty)
    return replace(solution, head=projection.before(solution.head))


@pytest.mark.parametrize("form", ["search", "dual", "sums"])
@pytest.mark.parametrize("seed", range(3))
def test_it_equals_scikit_learns_ridge(form, seed):
    (x, y), (new, _) = clusters(300, seed=seed), clusters(20, seed=9)
    sample = sample_of(x, y)
    assert_proportional(solved(form, sample).head(new), reference(sample, x, y)(new))


@pytest.mark.parametrize("form", ["dual", "sums"])
def test_left_out_scores_equal_those_of_fits_without_the_example_and_its_copy(form):
    widths = [[600], [600], [600]]
    x, y = clusters(40, (0.1,) * 3, widths=widths)
    x, y, group = np.r_[x, altered(x[:10], 1)], np.r_[y, y[:10]], np.r_[:40, :10]
    sample = sample_of(x, y, widths)
    solution = solved(form, sample)
    expected = np.array(
        [reference(sample, x[group != g], y[group != g])(x[[i]])[0] for i, g in enumerate(group)]
    )
    assert_proportional(solution.left_out, expected)
    assert np.array_equal(solution.groups[:, None] == solution.groups, group[:, None] == group)
    if form == "dual":
        assert solution.copies.max(axis=1).tolist() == [*range(40, 50), *[-1] * 30, *range(10)]


@pytest.mark.parametrize("form", ["dual", "sums"])
def test_views_are_fitted_and_left_out_with_their_example(form):
    widths = [[600], [600], [600]]
    x, y = clusters(40, (0.1,) * 3, widths=widths)
    sample, both, owner = sample_of(x, y, widths), np.r_[x, altered(x, 1, 1.0)], np.r_[:40, :40]
    solution = solved(form, replace(sample, views=[both[40:]]))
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
    estimated, true, sure = np.mean(
        [
            (
                accuracy(solution.left_out, y[: len(solution.left_out)]),
                accuracy(solution.head(new), truth),
                MULTICLASS.probabilities(solution.head(new)).max(axis=1).mean(),
            )
            for width in (650, 700, 750)  # each hashes the features otherwise
            for solution in [solved(form, sample, width)]
        ],
        axis=0,
    )
    assert accuracy(solved(form, sample, 700).head(x), y) > 0.99 and 0.45 < true < 0.85
    assert estimated == pytest.approx(true, abs=0.06) and sure == pytest.approx(true, abs=0.06)


@pytest.mark.parametrize(("strengths", "needed", "heaviest"), [((0, 0, 0.4), 3, 2), ((0, 0.35, 0), 2, 1)])
def test_cross_validation_finds_the_depths_that_carry_the_task(strengths, needed, heaviest):
    search = Search(sample_of(*clusters(300, strengths)))
    assert search.depths_needed() == needed and np.argmax(search.scores_alone()) == heaviest
    assert search.best().weights[heaviest] > 0.7
    assert search.best(out_of_time=lambda: True) == Tuning.of([1, 1, 1])


def test_constant_features_and_one_example_per_class_give_a_usable_head():
    x, y = clusters(4, (3, 3, 3))
    x[:, :80] = 5
    search = Search(sample_of(x, y))
    assert accuracy(search.solve(search.best()).head(x), y) == 1


def test_equations_do_not_grow_and_can_be_merged_and_taken_apart():
    x, y = clusters(2000)
    projection = Projection.of(sample_of(x, y).scaling.weighted(TUNING.weights), 64)
    rows = weighted_rows(projection(x), np.eye(4)[y], np.ones(2000))
    whole, first, second = (NormalEquations.empty(64, 4) for _ in range(3))
    whole.add(rows, 2000)
    first.add(rows[:600], 600)
    second.add(np.linalg.qr(rows[600:], "r"), 1400)
    merged = first.copy()
    merged.merge(second)
    assert merged.count == 2000 and merged.squares.shape == first.squares.shape == (65, 65)
    head = whole.solve(0.2)
    np.testing.assert_allclose(merged.solve(0.2).kernel, head.kernel, atol=1e-3)
    assert whole.error(head) == pytest.approx(
        np.square(head(projection(x)) - np.eye(4)[y]).sum() / 2000, 1e-3
    )
    whole.subtract(rows[600:], 1400)
    np.testing.assert_allclose(whole.solve(0.2).kernel, first.solve(0.2).kernel, atol=1e-3)


def test_pooled_examples_count_as_if_they_had_rows_also_when_classes_merge():
    x, y = clusters(400)
    projection = Projection.of(sample_of(x, y).scaling.weighted(TUNING.weights))
    z, merged = projection(x), np.minimum(y, 2)
    equations = NormalEquations.empty(projection.width, 4)
    equations.add(weighted_rows(z[100:], np.eye(4)[y[100:]], np.ones(300)), 300)
    pooled = Pooled(equations, np.ones(4), np.array([1.0, 0.0])).with_outputs(np.eye(3)[[0, 1, 2, 2]])
    everything = Sample(z, np.arange(400), merged, WIDTHS, MULTICLASS, 3, 100)
    ours, at_once = streaming.solve(everything.first(100), 0.2, pooled), streaming.solve(everything, 0.2)
    np.testing.assert_allclose(ours.head(z), at_once.head(z), atol=0.01)
    np.testing.assert_allclose(ours.left_out, at_once.left_out, atol=0.01)


def test_the_projection_is_the_same_everywhere():
    projection = Projection.of(Scaling([[6]], np.zeros(6), np.array([1, 1, 0, 1, 1, 1.0])), 3)
    assert (projection.places.tolist(), projection.signs.tolist()) == (
        [0, 1, 0, 0, 2, 1],
        [1, 1, 0, 1, -1, 1],
    )


@pytest.mark.parametrize("form", ["dual", "sums"])
@pytest.mark.parametrize("frames", [3, 12, 40])
def test_bursts_of_any_length_are_found_and_do_not_flatter(form, frames):
    widths = [[300], [300], [300]]
    (x, y), (new, truth) = (clusters(n, (0.12,) * 3, seed, widths) for n, seed in ((48, 0), (2000, 1)))
    order = np.random.default_rng(0).permutation(48 * frames)
    x, y = np.concatenate([altered(x, seed) for seed in range(frames)])[order], np.tile(y, frames)[order]
    solution = solved(form, sample_of(x, y, widths))
    assert len(np.unique(solution.groups)) == 48
    true = accuracy(solution.head(new), truth)
    assert true < 0.85 and accuracy(solution.left_out, y[: len(solution.left_out)]) < true + 0.12


@pytest.mark.parametrize("form", ["dual", "sums"])
def test_a_class_that_varies_little_is_no_burst(form):
    x, y = clusters(200, (30, 30, 30))
    solution = solved(form, sample_of(x, y))
    assert len(np.unique(solution.groups)) == 200 and accuracy(solution.left_out, y) == 1


@pytest.mark.parametrize("form", ["dual", "sums"])
def test_each_label_is_fitted_only_where_it_is_known(form):
    (x, y), (new, _) = clusters(200), clusters(50, seed=3)
    labels = np.eye(4, dtype=np.int8)[y]
    labels[:120, 2:] = -1
    sample = replace(sample_of(x, y), labels=labels, task=TASKS["multilabel"])
    scores = on_known_labels(sample, lambda part, _: solved(form, replace(part, x=x))).head(new)
    later = sample_of(x[120:], y[120:])
    expected = np.c_[reference(sample, x, y)(new)[:, :2], reference(later, x[120:], y[120:])(new)[:, 2:]]
    assert all(np.corrcoef(pair)[0, 1] > 0.9999 for pair in zip(scores.T, expected.T, strict=True))


def test_the_logistic_fit_equals_scikit_learns():
    rng = np.random.default_rng(0)
    y = rng.integers(4, size=400)
    x = (rng.normal(size=(4, 12))[y] * 0.6 + rng.normal(size=(400, 12)) + 3).astype("float32")
    ours = logistic.fit(MULTICLASS, x, y, 4, 0.01)
    theirs = LogisticRegression(C=1 / (0.01 * x.var(axis=0).sum()), max_iter=1000).fit(x, y)
    np.testing.assert_allclose(MULTICLASS.probabilities(ours(x)), theirs.predict_proba(x), atol=0.04)


def test_a_head_can_change_its_scale_and_do_without_its_bias():
    rng = np.random.default_rng(0)
    x, head = rng.uniform(0, 1, (300, 200)), Linear(rng.normal(size=(200, 3)), rng.normal(size=3))
    mean, factor = x.mean(axis=0), rng.uniform(1, 2, 200)
    np.testing.assert_allclose(head.before_scaling(mean, factor)((x - mean) * factor), head(x), atol=1e-4)
    np.testing.assert_allclose(head.after_scaling(mean, factor)(x), head((x - mean) * factor), atol=1e-4)
    assert not head.without_bias(x).bias.any() and np.abs(head.without_bias(x)(x) - head(x)).max() < 0.15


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
    solution = solved(form, sample)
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
@pytest.mark.parametrize(("form", "block"), [("dual", 2048), ("sums", 2048), ("sums", 4)])
def test_stated_groups_of_any_size_are_left_out_whole(views, form, block, monkeypatch):
    monkeypatch.setattr(streaming, "_LARGEST_BLOCK", block)
    (x, y), stated = clusters(60), np.arange(60) // 15
    sample, altered_views = replace(sample_of(x, y), groups=stated), [altered(x, 1, 1.0)][:views]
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
    assert_proportional(solved(form, replace(sample, views=altered_views)).left_out, expected)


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
    other = logistic.solve(sample, tuning, plain)
    assert logistic.may_help(sample, tuning) and not logistic.may_help(sample_of(*clusters(900)), TUNING)
    assert clearly_better(other.left_out, plain.left_out, y, MULTICLASS)
    expected = LogisticRegression(max_iter=500).fit(x, y).score(new, truth)
    assert accuracy(other.head(new), truth) > max(expected - 0.01, accuracy(plain.head(new), truth) + 0.05)
    assert accuracy(other.left_out, y) == pytest.approx(expected, abs=0.03)
