"""A task that the package has never heard of needs one class and one line in the registry."""

import csv
from pathlib import Path
from typing import ClassVar

import keras
import numpy as np
import pytest
from helpers import run_json, train
from PIL import Image
from results import read_result

from elastic_keras import cli
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.forms import Answer
from elastic_keras.tasks.task import Task


def degrees(points):
    return np.degrees(np.arctan2(points[:, 1], points[:, 0])) % 360


def degrees_apart(one, other):
    return np.abs((one - other + 180) % 360 - 180)


def on_circle(angles):
    return np.c_[np.cos(np.radians(angles)), np.sin(np.radians(angles))]


class Direction(Task):
    """An angle, learnt as a point on a circle so that 359° lies next to 0°."""

    name = "direction"
    score_name = "closeness"
    metrics: ClassVar = {"angular_error": "Angular error"}
    main_metric = "angular_error"
    lower_is_better = True
    by_output_name = "error"
    output_name = "direction"
    output_meaning = "a cosine and a sine"
    answer_columns = ("value",)

    def from_text(self, column):
        return ["cosine", "sine"], on_circle(column.numbers())

    def texts(self, labels, names):
        return [f"{angle:.6f}" for angle in degrees(labels)]

    def labels(self, given, name):
        return on_circle(given)

    def encoded(self, labels, outputs):
        return labels.astype(np.float32)

    def keras_objective(self, smoothing, from_logits):
        return "mean_squared_error", None

    def losses(self, logits, labels):
        return np.square(logits - labels).mean(axis=1)

    def summed_loss_and_gradient(self, logits, labels):
        return np.square(logits - labels).sum() / 2, logits - labels

    def main_score(self, logits, labels):
        return 1 - self.summary(logits, labels)["angular_error"] / 90

    def summary(self, logits, labels, thresholds=None):
        return {"angular_error": float(degrees_apart(degrees(logits), degrees(labels)).mean())}

    def by_output(self, logits, labels):
        return np.abs(logits - labels).mean(axis=0).tolist()

    def answers(self, logits, thresholds=None):
        return on_circle(degrees(logits))

    def answer(self, logits, names, thresholds, top):
        return Answer(value=float(degrees(logits[None])[0]))

    def agreement(self, expected, found, thresholds=None):
        apart = degrees_apart(degrees(expected), degrees(found))
        return apart < 1, float(apart.mean() / 180)


DIRECTION = Direction()


def write_hues(folder, count, seed):
    """A table of noisy images, whose red and green are the cosine and the sine of their angle."""
    rng = np.random.default_rng(seed)
    angles = rng.uniform(0, 360, count)
    tints = 128 + 40 * np.c_[on_circle(angles), np.zeros(count)]
    x = rng.normal(tints[:, None, None], 20, (count, 8, 8, 3)).clip(0, 255).astype(np.uint8)
    Path(folder).mkdir()
    for number, pixels in enumerate(x):
        Image.fromarray(pixels).save(Path(folder, f"{number}.png"))
    rows = [f"{number}.png,{angle:.4f}" for number, angle in enumerate(angles)]
    Path(folder, "labels.csv").write_text("\n".join(["path,heading", *rows]))
    return f"{folder}/labels.csv", x.astype(np.float32), angles


def test_a_task_from_outside_trains_updates_reports_and_exports(small, capsys, monkeypatch):
    monkeypatch.setitem(TASKS.places, "direction", f"{__name__}:DIRECTION")
    train(*small, "--dataset", write_hues("few", 40, 0)[0], "--task", "direction", "--out", "first")
    assert "angular error" in capsys.readouterr().out
    cli.main(["update", "first", "--dataset", write_hues("more", 200, 1)[0], "--out", "second"])
    cli.main(["report", "first", "second", "--out", "both.html"])
    cli.main(["export", "second", "--out", "model.tflite"])
    stated = read_result(Path("second"))["test_angular_error"]
    assert f"angular error is {stated:.3g}" in Path("both.html").read_text("utf-8")

    table, x, truth = write_hues("new", 100, 2)
    first, second = (
        degrees(np.array(keras.models.load_model(f"{r}/model.keras")(x))) for r in ("first", "second")
    )
    error = degrees_apart(second, truth).mean()
    assert error < degrees_apart(first, truth).mean() and error < 10
    for model in ("second", "model.tflite"):
        found = run_json(capsys, "evaluate", model, "--dataset", table)
        assert found["angular_error"] == pytest.approx(error, rel=1e-3)
    cli.main(["predict", "model.tflite", "new/0.png", "--format", "csv"])
    [row] = csv.DictReader(capsys.readouterr().out.splitlines())
    assert float(row["value"]) == pytest.approx(second[0], abs=0.01)
