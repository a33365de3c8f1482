"""Convert a run's model, and check the file against Keras on real images before it gets its name."""

import shutil
import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from elastic_keras import interpreter
from elastic_keras.common import console
from elastic_keras.common.files import nearest_existing, replacing
from elastic_keras.common.units import format_size
from elastic_keras.data.examples import Examples
from elastic_keras.data.splits import balanced_order
from elastic_keras.deploy import models
from elastic_keras.deploy.about import OUTPUTS, UNKNOWN
from elastic_keras.deploy.models import Deployed, Outputs
from elastic_keras.errors import ElasticError, ElasticWarning, brief
from elastic_keras.graph.head import install, installed
from elastic_keras.graph.modes import all_layers
from elastic_keras.heads import ridge
from elastic_keras.heads.logistic import Linear
from elastic_keras.heads.unknown import Novelty
from elastic_keras.kernels import litert
from elastic_keras.runs import data as run_data
from elastic_keras.runs.kept import read_familiar
from elastic_keras.runs.model import load_classifier
from elastic_keras.runs.results import FinishedRun

_CHECKED, _CALIBRATED, _TESTED, _TIMED = 64, 128, 2000, 9
# A one-pass head is corrected for int8's rounding. Its ranges come from few images, which clips rare peaks.
_CORRECTED_ON, _CALIBRATED_IF_CORRECTED = 1024, 16
# By quantisation: the least share of images with Keras's answer, and the most that outputs may move.
_LIMITS = {None: (1.0, 0.001), "float16": (0.98, 0.02), "int8": (0.9, 0.15)}
_TIE = 0.02  # two classes this close in probability may trade places, and so may a label and its threshold
_UNKNOWN_TOLERANCE = 0.2


@dataclass(frozen=True)
class Check:
    """`drift` is the mean share of probability that moved, or of its spread that a value moved."""

    images: int
    agreement: float
    drift: float

    @classmethod
    def of(cls, model: Deployed, expected: Outputs, found: Outputs) -> "Check":
        theirs, ours = (model.task.probabilities(outputs.logits) for outputs in (expected, found))
        moved = np.abs(theirs - ours)
        if model.task.name == "multiclass":
            agrees = theirs[np.arange(len(ours)), ours.argmax(axis=1)] >= theirs.max(axis=1) - _TIE
            drift = moved.sum(axis=1).mean() / 2
        elif model.task.name == "multilabel":
            margins = [found - np.asarray(model.about.thresholds or 0.5) for found in (theirs, ours)]
            agrees, drift = (np.prod(margins, axis=0) > 0) | (np.abs(margins[0]) <= _TIE), moved.mean()
        else:
            moved /= max(theirs.std(), np.abs(theirs).mean() / 100, 1e-30)
            agrees, drift = moved <= 0.5, moved.mean()
        if expected.unknown is not None and found.unknown is not None:
            close = np.isclose(found.unknown, expected.unknown, _UNKNOWN_TOLERANCE, _UNKNOWN_TOLERANCE)
            agrees = agrees.reshape(len(close), -1) & close[:, None]
        return cls(len(ours), float(agrees.mean()), float(drift))


@dataclass(frozen=True)
class Exported:
    """`latency` is one image's seconds. `scores` are the export's own, on so many `tested` images."""

    check: Check
    size: int
    latency: float
    tested: int
    scores: dict[str, Any]


def export(
    run: FinishedRun, kind: str, out: Path, quantize: str | None, images: str | None, unknown: bool = False
) -> Exported:
    """`kind` is 'litert' or 'savedmodel'. Nothing is written unless the check passes."""
    if out.exists():
        raise ElasticError(f"{out} already exists. Choose another --out, or remove it.")
    familiar = read_familiar(run.folder) if unknown else None
    if unknown and not familiar:
        raise ElasticError(
            f"{run.folder} keeps no record of what its images look like. Leave out --unknown, or train it "
            "again with the fast recipe."
        )
    model = load_classifier(run)
    for layer in all_layers(model):  # LiteRT has no ops for a mixed policy. The weights are float32 anyway
        if layer.dtype_policy.name.startswith("mixed_"):
            layer.dtype_policy = "float32"
    original = models.from_keras(model, run)
    original.about.check_place(out)
    _check_room(out, model)
    corrects = quantize == "int8" and bool(run.result["depths"])
    train, test = _real_images(run, original, images, _CORRECTED_ON if corrects else _CALIBRATED)
    calibration = _first(train, _CALIBRATED_IF_CORRECTED) if corrects else train
    expected = original(_first(test or train, _CHECKED), "Keras")
    checked = (test or train).subset(expected.indices)

    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=out.parent) as scratch:
        saved = Path(scratch, "model")
        console.say(f"Converting {run.model_file}.")
        inputs = tf.TensorSpec([1 if kind == "litert" else None, *model.input_shape[1:]])
        if corrects:
            _correct_head(model, original, inputs, train, calibration, Path(scratch, "features"))
        litert.write_saved_model(model, _endpoint(model, original.about.task, familiar), inputs, saved)
        content = _convert(saved, quantize, calibration) if kind == "litert" else None
        converted = (
            models.from_litert(content, original.about)
            if content
            else models.from_saved_model(saved, original.about)
        )
        check = Check.of(original, expected, converted(checked, "Checking"))
        agreement, drift = _LIMITS[quantize]
        if not (check.agreement >= agreement and check.drift <= drift):
            raise ElasticError(
                f"The export does not match the Keras model, so it was not written: on {check.images} images "
                f"{check.agreement:.1%} of the answers agree, and they drift by {check.drift:.3f}. "
                + ("Use a finer --quantize, or none." if quantize else "Deploy model.keras instead.")
            )
        size = len(content) if content else sum(f.stat().st_size for f in saved.rglob("*") if f.is_file())
        found = Exported(
            check, size, _latency(converted, checked), *_scores(converted, None if images else test)
        )
        original.about.write(out)
        if content:
            with replacing(out) as partial:
                partial.write_bytes(content)
        else:
            saved.rename(out)
    return found


def _endpoint(model: keras.Model, task: str, familiar: Novelty | None) -> litert.Forward:
    both = keras.Model(model.input, [model.output, model.layers[-1].input])

    def serve(x: tf.Tensor) -> Any:
        if not familiar:
            return (
                model(x, training=False)
                if task == "multiclass"
                else {OUTPUTS[task]: model(x, training=False)}
            )
        logits, features = both(x, training=False)
        return {OUTPUTS[task]: logits, UNKNOWN: familiar.score(features, logits, keras.ops)}

    return serve


def _latency(model: Deployed, examples: Examples) -> float:
    x, times = next(examples.batches([0], 1))[1].astype(np.float32), []
    for _ in range(_TIMED):
        start = time.perf_counter()
        model.serve(x)
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def _scores(model: Deployed, test: Examples | None) -> tuple[int, dict[str, Any]]:
    if not test or not len((found := model(_first(test, _TESTED), "Testing")).indices):
        return 0, {}
    return len(found.indices), model.task.summary(
        found.logits, test.labels[found.indices], model.about.thresholds
    )


def _first(examples: Examples, count: int) -> Examples:
    return examples.subset(np.arange(len(examples))[:count])


def _check_room(out: Path, model: keras.Model) -> None:
    """For the export, and the SavedModels that it is made from."""
    needed, free = 12 * model.count_params() + 2**21, shutil.disk_usage(nearest_existing(out.parent)).free
    if free < needed:
        raise ElasticError(
            f"The disk of {out} has {format_size(free)} free, and exporting needs {format_size(needed)}. "
            "Free some space, or choose another --out."
        )


def _correct_head(
    model: keras.Model,
    original: Deployed,
    inputs: tf.TensorSpec,
    train: Examples,
    calibration: Examples,
    scratch: Path,
) -> None:
    """Make the head give Keras's logits from the features as int8 computes them."""
    layer = model.layers[-1]
    body, head = keras.Model(model.input, layer.input), installed(layer)
    litert.write_saved_model(body, lambda x: {"features": body(x, training=False)}, inputs, scratch)
    run = interpreter.runner(_convert(scratch, "int8", calibration))
    indices, wanted, _ = original(train, "Correcting the head")
    features = np.concatenate([run(x.astype(np.float32))["features"] for _, x in train.batches(indices, 1)])
    change = ridge.least_squares(features, wanted - head(features))
    install(Linear(head.kernel + change.kernel, head.bias + change.bias), layer)


def _real_images(
    run: FinishedRun, model: Deployed, folder: str | None, count: int
) -> tuple[Examples, Examples | None]:
    """Up to `count` to calibrate int8 on, and some to check on: the run's own training and test images."""
    test: Examples | None
    if folder:
        train = test = model.unlabelled([folder])
    else:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ElasticWarning)  # the run has given them
                data = run_data.load_again(run)
        except ElasticError as error:
            raise ElasticError(
                f"The export is checked on real images, and the run's data does not open: {brief(error)}\n"
                "Give a folder of typical images as --images."
            ) from error
        train, test = data.train, data.test
    return train.subset(balanced_order(train.strata, 0)[:count]), test and test.subset(
        balanced_order(test.strata, 1)
    )


def _convert(saved: Path, quantize: str | None, calibration: Examples) -> bytes:
    settings: dict[str, Any] = {"optimizations": [tf.lite.Optimize.DEFAULT]} if quantize else {}
    if quantize == "float16":
        settings["target_spec"] = tf.lite.TargetSpec(supported_types=[tf.float16])
    if quantize == "int8":
        settings["representative_dataset"] = lambda: (
            [x.astype(np.float32)] for _, x in calibration.batches(range(len(calibration)), 1)
        )
    try:
        return litert.convert(saved, **settings)
    except litert.NotConvertibleError as error:
        raise ElasticError(
            f"The model does not convert to LiteRT's built-in ops: {error}\nUse --format savedmodel."
        ) from error
