"""The loss for training with Keras, whose own cannot pass over single entries."""

from typing import Any

import keras
from keras import ops


class KnownCrossentropy(keras.Loss):
    """Binary cross-entropy, in which a negative target costs nothing."""

    def __init__(self, smoothing: float, from_logits: bool, **settings: Any) -> None:
        super().__init__(**settings)
        self.smoothing = smoothing
        self.from_logits = from_logits

    def call(self, y_true: Any, y_pred: Any) -> Any:
        smoothed = (1 - self.smoothing) * ops.relu(y_true) + self.smoothing / 2
        each = ops.binary_crossentropy(smoothed, y_pred, self.from_logits)
        return ops.mean(each * ops.cast(y_true >= 0, each.dtype), axis=-1)
