"""Several labels and regression: their metrics against scikit-learn, and each way of training them."""

import csv
import json
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import convnet, fails, run_json, train, write_spots
from keras import layers
from results import read_result
from sklearn import metrics
from sklearn.calibration import calibration_curve

from elastic_keras import ElasticError, adapt, cli, finetune
from elastic_keras.heads import streaming
from elastic_keras.recipes import one_pass
from elastic_keras.tasks.calibration import RIDGE_SCALES
from elastic_keras.tasks.multiclass import MULTICLASS
from elastic_keras.tasks.multilabel import MULTILABEL
from elastic_keras.tasks.regression import REGRESSION

pytestmark = pytest.mark.usefixtures("instant_profile")


@pytest.mark.parametrize("seed", range(5))
def test_metrics_equal_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    y = (rng.random((200, 3)) < [0.5, 0.2, 0.08]).astype("uint8")
    logits = (2 * y - 1 + rng.normal(size=y.shape)).round(1) + 0.01  # with ties
    found = MULTILABEL.summary(logits, y)
    assert found["mean_average_precision"] == pytest.approx(metrics.average_precision_score(y, logits))
    assert found["macro_f1"] == pytest.approx(metrics.f1_score(y, logits > 0, average="macro"))
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(y, logits > 0))
    named = MULTILABEL.answers(logits, MULTILABEL.thresholds(logits, y))
    for scores, truth, ours in zip(logits.T, y.T, named.T, strict=True):
        precision, recall, _ = metrics.precision_recall_curve(truth, scores)
        best = np.max(2 * precision * recall / np.maximum(precision + recall, 1e-9))
        assert metrics.f1_score(truth, ours) == pytest.approx(best)

    found = REGRESSION.summary(logits, 3.0 * y)
    assert found["mean_absolute_error"] == pytest.approx(metrics.mean_absolute_error(3 * y, logits))
    assert found["r_squared"] == pytest.approx(metrics.r2_score(3 * y, logits))

    logits = logits + rng.normal(size=y.shape) / 100
    sure, right = MULTICLASS.probabilities(logits).max(axis=1), logits.argmax(axis=1) == y[:, 0]
    true, given = calibration_curve(right, sure, n_bins=15)
    counts = np.histogram(sure, 15, (0, 1))[0]
    expected = np.average(abs(true - given), weights=counts[counts > 0])
    assert MULTICLASS.summary(logits, y[:, 0])["calibration_error"] == pytest.approx(expected)


def test_each_label_is_calibrated():
    rng = np.random.default_rng(0)
    scores = rng.normal(0.3, 0.3, (20000, 2))
    y = (rng.random(scores.shape) < MULTILABEL.probabilities(scores * [4, 12] + [-1, -8])).astype("uint8")
    np.testing.assert_allclose(
        MULTILABEL.calibration(scores, y, RIDGE_SCALES), [[4, 12], [-1, -8]], rtol=0.08
    )


def tinted(count, seed=0):
    """Noise, with each colour raised by its own amount."""
    rng = np.random.default_rng(seed)
    amounts = rng.uniform(-1, 1, (count, 3))
    return (0.3 * rng.normal(size=(count, 8, 8, 3)) + amounts[:, None, None]).astype("float32"), amounts


@pytest.mark.parametrize("most_rows", [4096, 300])
def test_adapt_reads_the_task_from_the_labels(most_rows, monkeypatch):
    monkeypatch.setattr(streaming, "MOST_ROWS", most_rows)
    monkeypatch.setattr(one_pass, "_TUNED", 256)
    (x, a), (new, b) = tinted(600), tinted(300, 1)
    several = adapt(convnet(), (x, a > 0.3), (new, b > 0.3), verbose=False)
    expected = metrics.average_precision_score(b > 0.3, several.model(new))
    assert several.task == "multilabel" and len(several.thresholds) == 3 and expected > 0.95
    assert several.validation_scores["mean_average_precision"] == pytest.approx(expected, abs=1e-3)

    number = adapt(convnet(), (x, 5000 + 20 * a[:, 0]), verbose=False)
    error = metrics.mean_absolute_error(5000 + 20 * b[:, 0], number.model(new))
    assert number.task == "regression" and number.estimated_accuracy is None and error < 3
    assert number.estimated_scores["mean_absolute_error"] == pytest.approx(error, rel=0.3)


def ending_in(*last):
    body = convnet()
    return keras.Sequential([keras.Model(body.input, body.layers[-1].input), *last])


HEADS = {
    "logit": (lambda: [layers.Dense(1)], lambda a: a[:, 0] > 0, 0),
    "sigmoid": (lambda: [layers.Dense(1, "sigmoid")], lambda a: a[:, :1] > 0, 0.5),
    "labels": (lambda: [layers.Dense(3), layers.Activation("sigmoid")], lambda a: a > 0, 0.5),
    "classes": (lambda: [layers.Dense(3, "sigmoid")], lambda a: a.argmax(axis=1), None),
    "number": (lambda: [layers.Dense(1)], lambda a: 900 + 50 * a[:, 0], None),
    "numbers": (lambda: [layers.Dense(2, use_bias=False)], lambda a: a[:, :2] / 100, None),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", HEADS)
def test_finetune_takes_what_keras_users_build(name, monkeypatch):
    monkeypatch.setattr("elastic_keras.heads.head.HeldOut.beats", lambda *_: True)
    (last, target, middle), (x, a), (new, b) = HEADS[name], tinted(300), tinted(200, 1)
    model, truth = ending_in(*last()), target(b)
    result = finetune(
        model, (x, target(a)), (new, truth), budget="1h", epochs=2, batch_size=16, verbose=False
    )
    outputs = np.array(model(new))
    assert result.backbone_tensors_trained and len(result.class_names) == {"logit": 2, "sigmoid": 2}.get(
        name, outputs.shape[1]
    )
    if name == "classes":
        assert np.mean(outputs.argmax(axis=1) == truth) > 0.8
    elif middle is None:
        assert metrics.r2_score(truth, outputs) > 0.75 and result.validation_accuracy is None
        expected = metrics.mean_absolute_error(truth, outputs)
        assert result.validation_scores["mean_absolute_error"] == pytest.approx(expected, rel=0.02)
    else:
        expected = metrics.accuracy_score(truth, outputs > middle)
        assert result.validation_accuracy == pytest.approx(expected, abs=0.011) and expected > 0.75


def test_finetune_leaves_calibrated_probabilities(monkeypatch):
    monkeypatch.setattr("elastic_keras.heads.head.HeldOut.beats", lambda *_: True)
    (x, a), (new, b), model = tinted(900), tinted(2000, 1), convnet()
    finetune(model, (x, a.argmax(axis=1)), budget="1h", epochs=2, verbose=False)
    assert MULTICLASS.summary(np.array(model(new)), b.argmax(axis=1))["calibration_error"] < 0.05


@pytest.mark.parametrize(
    ("last", "labels", "message"),
    [
        (layers.Dense(1, "softmax"), [0, 1] * 3, "softmax .* does not suit two classes"),
        (layers.Dense(2, "softmax"), [[1, 1], [0, 1]] * 3, "softmax .* does not suit the task multilabel"),
        (layers.Dense(1, "sigmoid"), [0, 1, 2] * 2, "one output per class"),
        (layers.Dense(1, "sigmoid"), [0.5, 1.5] * 3, "End it in no activation"),
        (layers.Dense(3), [[1, 1], [0, 1]] * 3, r"2 column\(s\), but the model has 3"),
        (layers.Dense(1), [0.5, np.nan] * 3, "finite numbers"),
    ],
)
def test_a_head_that_does_not_suit_the_labels_is_refused(last, labels, message):
    with pytest.raises(ElasticError, match=message):
        finetune(ending_in(last), (tinted(6)[0], np.array(labels)), verbose=False)


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags", [[], ["--budget", "1h", "--num_epochs", 1], ["--recipe", "paper", "--num_epochs", 1]]
)
@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_the_commands_agree_with_stock_keras(small, restless, task, flags, capsys, monkeypatch):
    monkeypatch.setattr("elastic_keras.heads.head.HeldOut.beats", lambda *_: True)
    table, x, truth = write_spots(Path("spots"), task)
    train(*small, "--dataset", table, *["--task", task] * (task == "regression"), *flags, "--out", "run")
    result, outputs = read_result(Path("run")), np.array(keras.models.load_model("run/model.keras")(x))
    tested = [
        int(Path(row["path"]).stem)
        for row in csv.DictReader(Path("run/splits.csv").read_text("utf-8-sig").splitlines())
        if row["split"] == "test"
    ]
    field, score = {
        "multilabel": ("mean_average_precision", metrics.average_precision_score),
        "regression": ("mean_absolute_error", metrics.mean_absolute_error),
    }[task]
    assert result["task"] == task and 0.1 < len(tested) / len(x) < 0.2
    assert result[f"test_{field}"] == pytest.approx(score(truth[tested], outputs[tested]), rel=1e-3)
    assert ("Each label" if task == "multilabel" else "Predicted and true") in Path(
        "run/report.html"
    ).read_text()
    if flags:
        assert result["backbone_tensors_trained"] and (
            task == "multilabel" or result["test_mean_absolute_error"] < 60
        )
        return
    assert (
        result["test_mean_average_precision"] > 0.9
        if task == "multilabel"
        else result["test_r_squared"] > 0.9
    )

    cli.main(["export", "run", "--out", "m.tflite"])
    for model in ("run", "m.tflite"):
        assert run_json(capsys, "evaluate", model, "--dataset", "run/splits.csv")[field] == pytest.approx(
            result[f"test_{field}"], rel=1e-3
        )
        rows = run_json(capsys, "predict", model, *(f"spots/{n}.png" for n in range(20)))["predictions"]
        for row, output in zip(rows, outputs, strict=False):
            if task == "regression":
                assert row["value"] == pytest.approx(output[0], rel=1e-4)
            else:
                present = np.array(result["class_names"])[1 / (1 + np.exp(-output)) >= result["thresholds"]]
                assert sorted(row["labels"]) == list(present)
    for form in ("csv", "table"):
        cli.main(["predict", "m.tflite", "spots/0.png", "--format", form, "--unknown"])
        assert "spots/0.png" in capsys.readouterr().out
    assert json.loads(Path("m.about.json").read_text())["task"] == task
    Path("m.about.json").unlink()
    assert "needs m.about.json" in fails(capsys, cli.main, "predict", "m.tflite", "spots/0.png")
