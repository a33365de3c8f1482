"""Scores against SciPy's and scikit-learn's, and rare classes from end to end."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from helpers import fails, train, write_model, write_stripes
from results import read_result
from scipy.stats import binomtest
from sklearn import metrics

from elastic_keras import cli
from elastic_keras.reports.weakness import no_better_than_guessing
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.intervals import interval_of_mean
from elastic_keras.tasks.multiclass.confusion import from_confusion


def card_of(true, named):
    confusion = [[*pair, count] for pair, count in Counter(zip(true, named, strict=True)).items()]
    return from_confusion(confusion, "abc")


@pytest.mark.parametrize("seed", range(5))
def test_scores_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    true = rng.choice(3, 200, p=[0.8, 0.15, 0.05])
    named = np.where(rng.random(200) < 0.7, true, rng.choice(3, 200))
    result = card_of(true.tolist(), named.tolist()).as_fields()
    assert result["test_balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(true, named))
    for field, score in (("recall", metrics.recall_score), ("precision", metrics.precision_score)):
        assert [row[field] for row in result["test_classes"]] == pytest.approx(
            score(true, named, average=None)
        )
    interval = binomtest(int((true == named).sum()), 200).proportion_ci(method="wilson")
    assert result["test_accuracy_interval"] == pytest.approx(interval, abs=1e-4)


def test_the_interval_of_a_balanced_accuracy_holds_the_truth_about_19_times_in_20():
    rng, recalls, counts = np.random.default_rng(0), np.array([0.95, 0.7, 0.5]), np.array([200, 30, 8])
    draws = (rng.binomial(counts, recalls) / counts for _ in range(2000))
    intervals = np.array([interval_of_mean(list(zip(found, counts, strict=True))) for found in draws])
    assert 0.93 < np.mean((intervals[:, 0] < recalls.mean()) & (recalls.mean() < intervals[:, 1])) < 0.98


@pytest.mark.parametrize("name", ["multilabel", "regression"])
def test_the_other_tasks_intervals_hold_the_truth_at_least_9_times_in_10(name):
    rng = np.random.default_rng(0)
    task = TASKS[name]

    def tested(count):
        truth = (rng.random((count, 2)) < [0.4, 0.2]).astype(np.int8)
        return task.scorecard(2 * truth + rng.normal(size=truth.shape), truth, "ab")

    true_score = tested(100_000).metrics[task.main_metric]
    low, high = np.array([tested(120).intervals[task.main_metric] for _ in range(300)]).T
    assert 0.9 < np.mean((low < true_score) & (true_score < high)) < 0.995


def test_bursts_of_frames_do_not_narrow_the_interval():
    rng = np.random.default_rng(0)
    scenes = np.repeat(np.arange(40), 12)

    def interval(groups):
        margins = rng.normal(1, 1, 40)[scenes] + rng.normal(0, 0.1, len(scenes))
        logits = np.c_[margins, 0 * margins]
        return TASKS["multiclass"].scorecard(logits, 0 * scenes, "ab", None, groups).intervals["accuracy"]

    def coverage(groups):
        low, high = np.array([interval(groups) for _ in range(300)]).T
        return np.mean((low < 0.84) & (high > 0.84))

    assert coverage(None) < 0.6 and 0.92 < coverage(scenes) < 0.995


def test_always_naming_the_largest_class_is_called_that():
    true = [0] * 12 + [1]
    assert "largest class, 'a', which gets 92.3%" in no_better_than_guessing(card_of(true, [0] * 13))
    assert no_better_than_guessing(card_of(true, true)) is None


def test_rare_classes_are_balanced_by_default_and_warnings_are_kept(tmp_path, capsys):
    write_stripes(Path("d/train"), 300, seed=1)
    write_stripes(Path("d/test"), 150)
    for path in [*sorted(Path("d/train/b").iterdir())[6:], *sorted(Path("d/train/c").iterdir())[6:]]:
        path.unlink()
    for split in ("train", "test"):
        Path("d", split, "a").rename(Path("d", split, "<a>"))
    flags = "--dataset", "d", "--model", write_model(tmp_path / "m.keras")
    train(*flags, "--out", "auto")
    train(*flags, "--out", "off", "--balance", "off")
    auto, off = read_result(Path("auto")), read_result(Path("off"))
    assert auto["chosen"]["balanced"] and not off["chosen"]["balanced"]
    assert auto["test_balanced_accuracy"] > off["test_balanced_accuracy"] + 0.05
    assert any("imbalanced: <a> has 100" in text for text in auto["warnings"])
    assert "imbalanced: &lt;a&gt; has 100" in Path("auto/report.html").read_text("utf-8")
    assert "fast recipe" in fails(capsys, cli.main, "train", *flags, "--recipe", "paper", "--balance", "on")
