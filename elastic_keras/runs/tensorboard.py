"""TensorBoard's copy of a run's history."""

from pathlib import Path

import tensorflow as tf

from elastic_keras.records.training import Moment

_TAGS = {
    "train_accuracy": "train/accuracy",
    "train_loss": "train/classification_loss",
    "learning_rate": "train/learning_rate",
    "test_accuracy": "test/accuracy",
    "test_loss": "test/classification_loss",
}


class TensorBoard:
    """`tag` marks this run's files, which replace those of an attempt that was interrupted."""

    def __init__(self, folder: Path, tag: str) -> None:
        self._folder = folder
        self._suffix = f".{tag}.v2"
        self._writer: tf.summary.SummaryWriter | None = None
        self._written: set[tuple[int, str]] = set()

    def write(self, history: list[Moment]) -> None:
        """Whatever is new in it."""
        if self._writer is None:
            for path in self._folder.glob(f"events.*{self._suffix}"):
                path.unlink()
            self._writer = tf.summary.create_file_writer(str(self._folder), filename_suffix=self._suffix)
        for step, moment in enumerate(history, 1):
            for field, tag in _TAGS.items():
                value = getattr(moment, field)
                if value is not None and (step, field) not in self._written:
                    with self._writer.as_default(step):
                        tf.summary.scalar(tag, value)
                    self._written.add((step, field))
        self._writer.flush()
