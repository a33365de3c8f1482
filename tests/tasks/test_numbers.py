"""Numbers as people give them: with marks for a missing one, with slips, skewed, or far from zero."""

import csv
from pathlib import Path

import numpy as np
import pytest
from helpers import fails, run_json, train, write_spots

from elastic_keras import ElasticError, cli
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.regression.outliers import wild

RNG = np.random.default_rng(0)
CLEAN = {
    "grades": RNG.integers(0, 5, 200).astype(float),
    "weights": RNG.normal(70, 6, 200).round(1),
    "skewed": RNG.lognormal(0, 1, 200),
    "signed": RNG.normal(0, 8, 200),
}
HONEST = {
    "normal": lambda rng, count: rng.normal(size=count),
    "lognormal": lambda rng, count: rng.lognormal(0, 1.5, count),
    "power law": lambda rng, count: rng.pareto(1.5, count),
    "counts": lambda rng, count: rng.negative_binomial(0.3, 0.01, count),
    "mostly none": lambda rng, count: (rng.random(count) < 0.08) * rng.exponential(30, count).round(),
    "percentages": lambda rng, count: rng.integers(0, 100, count),
    "prices": lambda rng, count: rng.choice([49, 59, 99], count),
    "votes": lambda rng, count: rng.integers(-1, 2, count),
    "two kinds": lambda rng, count: rng.normal(np.where(np.arange(count) % 4, 2, 900), 0.3),
}


@pytest.mark.parametrize("name", CLEAN)
@pytest.mark.parametrize(
    "odd", [[-999] * 2, [-999] * 70, [9999] * 30, [-9999.9], [65535, -32768], [1e9], [70000, 68500, -4000]]
)
def test_marks_and_slips_are_found_and_nothing_else(name, odd):
    values = np.r_[odd, CLEAN[name]]
    assert np.flatnonzero(wild(values)).tolist() == list(range(len(odd)))


def test_minus_one_is_a_mark_only_far_below_positive_values():
    assert wild(np.r_[[-1] * 30, CLEAN["weights"]]).sum() == 30
    assert not wild(np.arange(-1.0, 30)).any()


@pytest.mark.parametrize("name", HONEST)
def test_honest_data_passes(name):
    rng = np.random.default_rng(1)
    draws = [HONEST[name](rng, count).astype(float) for count in (15, 60, 400) for _ in range(50)]
    assert np.mean([wild(values).any() for values in draws]) <= 0.02


def with_values(table, values):
    rows = [f"{number}.png,{value:.15g}" for number, value in enumerate(values)]
    table.write_text("\n".join(["path,mass", *rows]))
    return table


def test_a_mark_is_refused_with_its_files(small, capsys):
    table, _, truth = write_spots(Path("spots"), "regression")
    truth[[7, 107]] = -999
    flags = [*small, "--dataset", with_values(table, truth[:, 0]), "--task", "regression", "--out", "run"]
    error = fails(capsys, lambda argv: train(*argv), *flags)
    assert "-999 for spots/7.png" in error and "-999 for spots/107.png" in error
    assert not Path("run").exists()


def test_numbers_far_from_zero_lose_no_precision(small, capsys):
    table, _, truth = write_spots(Path("spots"), "regression")
    answers = {}
    for offset in (0, 1_700_000_000):
        with_values(table, truth[:, 0] + offset)
        train(*small, "--dataset", table, "--task", "regression", "--out", offset)
        capsys.readouterr()
        cli.main(["predict", str(offset), *(f"spots/{n}.png" for n in range(20)), "--format", "csv"])
        rows = csv.DictReader(capsys.readouterr().out.splitlines())
        answers[offset] = np.array([float(row["value"]) - offset for row in rows])
    np.testing.assert_allclose(answers[1_700_000_000], answers[0], atol=0.05)

    new, _, later = write_spots(Path("new"), "regression", 60, seed=1)
    high = later[:, 0] > 740  # these have another origin of their own
    near = run_json(capsys, "evaluate", 0, "--dataset", with_values(new, np.where(high, 741, 740)))
    far = run_json(
        capsys, "evaluate", offset, "--dataset", with_values(new, offset + np.where(high, 741, 740))
    )
    assert far["mean_absolute_error"] == pytest.approx(near["mean_absolute_error"], abs=0.05)


def test_an_array_far_from_zero_is_refused_with_the_remedy():
    times = 1.7e9 + CLEAN["weights"][:, None] - 70
    with pytest.raises(ElasticError, match="Subtract 1700000000 from them"):
        TASKS["regression"].check_labels(times, ["0"], [""] * len(times))
