"""Load the data, build the model, profile, train, test and save."""

import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

import elastic_keras
from elastic_keras import boards, console
from elastic_keras.data import sources
from elastic_keras.data.decode import RESIZE_METHOD
from elastic_keras.data.examples import Dataset
from elastic_keras.errors import warn
from elastic_keras.files import write_text
from elastic_keras.graph.anatomy import Anatomy, dissect
from elastic_keras.models.build import build_classifier
from elastic_keras.options import Result
from elastic_keras.profiles import Profile
from elastic_keras.profiling.profiler import Profiler, default_xla, forms_of
from elastic_keras.runs.folder import Outputs, write_result
from elastic_keras.runs.settings import Settings
from elastic_keras.training import fast, paper
from elastic_keras.training.scoring import Evaluator

_TAGS = {
    "train_accuracy": "train/accuracy",
    "train_loss": "train/classification_loss",
    "learning_rate": "train/learning_rate",
    "test_accuracy": "test/accuracy",
    "test_loss": "test/classification_loss",
}


def profiler_for(settings: Settings) -> Profiler:
    return Profiler(settings.profile_dir, settings.device_name, default_xla(), settings.kernels)


def build(settings: Settings, classes: int, weights: str | None) -> Anatomy:
    size = settings.input_size
    model = build_classifier(settings.record, weights, size, classes)
    return dissect(model, tf.TensorSpec([settings.training_batch_size, size, size, 3]))


def run(settings: Settings, outputs: Outputs) -> dict[str, Any]:
    """Returns the content of result.json."""
    data = sources.load(settings.dataset, settings.data_dir, settings.input_size, settings.max_per_class)
    classes = len(data.class_names)
    if settings.num_classes not in (None, classes):
        warn(f"--num_classes is {settings.num_classes}, but the data has {classes} classes. Using {classes}.")
    console.say(
        f"Data: {classes} classes, {len(data.train)} training and {len(data.test or ())} test images."
    )
    keras.utils.set_random_seed(settings.seed)
    anatomy = build(settings, classes, settings.weights)

    start = time.perf_counter()
    profile = fast.obtain_profile(profiler_for(settings), anatomy, settings, data.train, data.validation)
    profile_seconds = time.perf_counter() - start

    evaluate = Evaluator(anatomy, forms_of(profile), profile.conditions.xla)
    log = _History(settings, data, evaluate, outputs.tensorboard)
    result = _train(settings, anatomy, profile, data, log)
    result.profile_seconds = profile_seconds
    for path in outputs.models:  # before testing, so that an interrupted test loses nothing
        _save(anatomy.model, path)
    last = result.history[-1]
    if settings.recipe == "fast":  # its last round may have been undone, so the final model gets its own row
        last = {"seconds": result.train_seconds}
        result.history.append(last)
    log.finish(result.history)

    if skipped := data.train.skipped.reasons:
        name, reason = next(iter(skipped.items()))
        warn(
            f"Skipped {len(skipped)} unreadable image(s), such as {name} ({reason}). result.json lists them."
        )
    content = {
        "test_accuracy": last.get("test_accuracy"),
        "test_loss": last.get("test_loss"),
        "test_examples": data.test.readable if data.test else 0,
        "peak_rss_mb": round(boards.peak_rss_mb(), 1),
        "version": elastic_keras.__version__,
        "settings": {
            **asdict(settings),
            "weights": settings.weights or settings.record.source,
            "num_classes": classes,
            "resize": RESIZE_METHOD,
        },
        "conditions": asdict(profile.conditions),
        "class_names": data.class_names,
        "skipped_files": sorted(skipped),
        "tensor_names": [tensor.path for tensor in anatomy.tensors],
        **asdict(result),
    }
    if outputs.text:
        write_text(
            outputs.text, f"{result.train_seconds / 3600}\n{100 * last.get('test_accuracy', float('nan'))}\n"
        )
    write_result(outputs.folder, content)
    return content


class _History:
    """Adds test scores to rows of history, and sends the rows to TensorBoard."""

    def __init__(self, settings: Settings, data: Dataset, evaluate: Evaluator, logs: Path | None) -> None:
        self._every, self._test, self._evaluate, self._logs = settings.test_every, data.test, evaluate, logs
        self._writer: Any = None
        self._written: set[tuple[int, str]] = set()

    def end_epoch(self, row: dict[str, Any]) -> None:
        if self._every and row["epoch"] % self._every == 0:
            self._add_test(row)
        self._write(row["epoch"], row)

    def finish(self, history: list[dict[str, Any]]) -> None:
        if "test_accuracy" not in history[-1]:
            self._add_test(history[-1])
        for step, row in enumerate(history, 1):
            self._write(step, row)

    def _add_test(self, row: dict[str, Any]) -> None:
        if self._test:
            score = self._evaluate(self._test, "Testing")
            row.update(test_accuracy=score.accuracy, test_loss=score.loss)

    def _write(self, step: int, row: dict[str, Any]) -> None:
        if self._logs is None:
            return
        self._writer = self._writer or tf.summary.create_file_writer(str(self._logs))
        with self._writer.as_default(step):
            for key, tag in _TAGS.items():
                if key in row and (step, key) not in self._written:
                    tf.summary.scalar(tag, row[key])
                    self._written.add((step, key))
        self._writer.flush()


def _train(settings: Settings, anatomy: Anatomy, profile: Profile, data: Dataset, log: _History) -> Result:
    record = settings.record
    if settings.recipe == "paper":
        examples = data.train + data.validation if data.validation else data.train  # it holds nothing out
        rate = min(record.sgd_rate, record.adam_rate) if settings.optimizer == "adam" else record.sgd_rate
        return paper.train(anatomy, profile, examples, settings, rate, log.end_epoch)
    rate = 8 * record.sgd_rate if settings.optimizer == "sgd" else record.adam_rate  # both for a batch of 32
    return fast.FastRecipe(anatomy, profile, settings, rate).train(data.train, data.validation)


def _save(model: keras.Model, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{path.name}")
    try:
        model.save(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
