"""Convert a run's model, and check the file against Keras on real images before it gets its name."""

import shutil
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.common import console
from elastic_keras.common.files import nearest_existing, replacing, write_text
from elastic_keras.common.units import format_size
from elastic_keras.data.examples import Examples
from elastic_keras.data.splits import balanced_order
from elastic_keras.deploy.predict import load_classifier, logits_of, unlabelled
from elastic_keras.errors import ElasticError, ElasticWarning, brief
from elastic_keras.graph.head import install, installed
from elastic_keras.graph.modes import all_layers
from elastic_keras.heads import ridge
from elastic_keras.heads.logistic import Linear
from elastic_keras.kernels import litert
from elastic_keras.runs import data as run_data
from elastic_keras.runs.results import FinishedRun
from elastic_keras.tasks.multiclass import MULTICLASS

_CHECKED, _CALIBRATED = 64, 128
# A one-pass head is corrected for int8's rounding. Its ranges come from few images, which clips rare peaks.
_CORRECTED_ON, _CALIBRATED_IF_CORRECTED = 1024, 16
# By quantisation: the least share of images with Keras's class, and the most that probabilities may move.
_LIMITS = {None: (1.0, 0.001), "float16": (0.98, 0.02), "int8": (0.9, 0.15)}
_TIE = 0.02  # two classes this close in probability may trade places

Runner = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Check:
    """`drift` is the mean share of probability that moved to other classes."""

    images: int
    agreement: float
    drift: float

    @classmethod
    def of(cls, expected: np.ndarray, found: np.ndarray) -> "Check":
        theirs, ours = MULTICLASS.probabilities(expected), MULTICLASS.probabilities(found)
        agrees = theirs[np.arange(len(ours)), ours.argmax(axis=1)] >= theirs.max(axis=1) - _TIE
        return cls(len(ours), float(agrees.mean()), float(np.abs(theirs - ours).sum(axis=1).mean() / 2))


def labels_file(out: Path) -> Path:
    return out.with_name(f"{out.stem}.labels.txt")


def export(run: FinishedRun, kind: str, out: Path, quantize: str | None, images: str | None) -> Check:
    """`kind` is 'litert' or 'savedmodel'. Nothing is written unless the check passes."""
    labels = "".join(f"{console.printable(name)}\n" for name in run.result["class_names"])
    if out.exists():
        raise ElasticError(f"{out} already exists. Choose another --out, or remove it.")
    if labels_file(out).exists() and labels_file(out).read_text("utf-8", "replace") != labels:
        raise ElasticError(
            f"{labels_file(out)} holds another model's labels. Choose another --out, or remove it."
        )
    model = load_classifier(run)
    for layer in all_layers(model):  # LiteRT has no ops for a mixed policy. The weights are float32 anyway
        if layer.dtype_policy.name.startswith("mixed_"):
            layer.dtype_policy = "float32"
    _check_room(out, model)
    corrects = quantize == "int8" and bool(run.result["depths"])
    train, checked = _real_images(run, images, _CORRECTED_ON if corrects else _CALIBRATED)
    calibration = train.subset(np.arange(len(train))[:_CALIBRATED_IF_CORRECTED]) if corrects else train
    indices, expected = logits_of(model, checked, "Keras")

    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=out.parent) as scratch:
        saved = Path(scratch, "model")
        console.say(f"Converting {run.model_file}.")
        inputs = tf.TensorSpec([1 if kind == "litert" else None, *model.input_shape[1:]])
        if corrects:
            _correct_head(model, inputs, train, calibration, Path(scratch, "features"))
        litert.write_saved_model(model, lambda x: model(x, training=False), inputs, saved)
        content = _convert(saved, quantize, calibration) if kind == "litert" else None
        runner = _litert_runner(content) if content else _saved_model_runner(saved)
        found = [runner(x.astype(np.float32)) for _, x in checked.batches(indices, 1)]
        check = Check.of(expected, np.concatenate(found))
        agreement, drift = _LIMITS[quantize]
        if not (check.agreement >= agreement and check.drift <= drift):
            raise ElasticError(
                f"The export does not match the Keras model, so it was not written: on {check.images} images "
                f"{check.agreement:.1%} of the classes agree, and probabilities move by {check.drift:.3f}. "
                + ("Use a finer --quantize, or none." if quantize else "Deploy model.keras instead.")
            )
        write_text(labels_file(out), labels)
        if content:
            with replacing(out) as partial:
                partial.write_bytes(content)
        else:
            saved.rename(out)
    return check


def _check_room(out: Path, model: keras.Model) -> None:
    """For the export, and the SavedModels that it is made from."""
    needed, free = 12 * model.count_params() + 2**21, shutil.disk_usage(nearest_existing(out.parent)).free
    if free < needed:
        raise ElasticError(
            f"The disk of {out} has {format_size(free)} free, and exporting needs {format_size(needed)}. "
            "Free some space, or choose another --out."
        )


def _correct_head(
    model: keras.Model, inputs: tf.TensorSpec, train: Examples, calibration: Examples, scratch: Path
) -> None:
    """Make the head give Keras's logits from the features as int8 computes them."""
    layer = model.layers[-1]
    body, head = keras.Model(model.input, layer.input), installed(layer)
    litert.write_saved_model(body, lambda x: body(x, training=False), inputs, scratch)
    run = _litert_runner(_convert(scratch, "int8", calibration))
    indices, wanted = logits_of(model, train, "Correcting the head")
    features = np.concatenate([run(x.astype(np.float32)) for _, x in train.batches(indices, 1)])
    change = ridge.least_squares(features, wanted - head(features))
    install(Linear(head.kernel + change.kernel, head.bias + change.bias), layer)


def _real_images(run: FinishedRun, folder: str | None, count: int) -> tuple[Examples, Examples]:
    """Up to `count` to calibrate int8 on, and some to check on: the run's own training and test images."""
    if folder:
        train = test = unlabelled([folder], run)
    else:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ElasticWarning)  # the run has given them
                data = run_data.load_again(run, count)
        except ElasticError as error:
            raise ElasticError(
                f"The export is checked on real images, and the run's data does not open: {brief(error)}\n"
                "Give a folder of typical images as --images."
            ) from error
        train, test = data.train, data.test or data.train
    return (
        train.subset(balanced_order(train.labels, 0)[:count]),
        test.subset(balanced_order(test.labels, 1)[:_CHECKED]),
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


def _litert_runner(content: bytes) -> Runner:
    if litert.interpreter_class() is None:
        raise ElasticError("Checking the export needs an extra: pip install 'elastic-keras[litert]'")
    run = litert.runner(content)
    return lambda x: next(iter(run(x).values()))


def _saved_model_runner(folder: Path) -> Runner:
    loaded = tf.saved_model.load(str(folder))
    return lambda x: loaded.serve(x).numpy()
