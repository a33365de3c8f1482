"""The forward pass of the one-pass head: each depth's pooled taps, with batch normalisation folded away."""

from typing import Any

import keras
import tensorflow as tf

from elastic_keras.graph.taps import Taps
from elastic_keras.graph.trace import compiled
from elastic_keras.kernels.folding import folded


class TappedPass:
    """Runs the model's weights as they are now. Each depth has its own trace, so a pass can end at any."""

    def __init__(self, taps: Taps, xla: bool, fold: bool = True) -> None:
        self.taps = taps
        self._xla = xla
        self._fold = fold
        self._stretches: list[Any] = []

    def __call__(self, x: tf.Tensor, depths: int) -> tf.Tensor:
        """The pooled taps of the first `depths` depths, side by side."""
        del self._stretches[depths:]
        pooled = []
        for depth in range(depths):
            if depth == len(self._stretches):
                # Traced outright, or TensorFlow takes the depths for one function and warns of retracing.
                self._stretches.append(self.stretch(depth).get_concrete_function(tf.type_spec_from_value(x)))
            x, found = self._stretches[depth](x)
            pooled.append(found)
        return tf.concat(pooled, axis=1)

    def stretch(self, depth: int) -> Any:
        """The function from one depth's input to the next one's, and to its own features."""
        start, layers = self.taps.stretch(depth)
        end = self.taps.end(depth)
        pools = self.taps.pools[depth]
        calls = folded(layers + pools) if self._fold else layers + pools

        def forward(x: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            values = {id(start): x}
            for call in calls:
                args, kwargs = keras.tree.map_structure(lambda v: values.get(id(v), v), call.arguments)
                outputs = keras.tree.flatten(call.operation(*args, **kwargs))
                values.update(zip(map(id, call.outputs), filter(tf.is_tensor, outputs), strict=True))
            vectors = [tf.cast(values[id(pool.outputs[0])], tf.float32) for pool in pools]
            return values[id(end)], tf.concat(vectors, axis=1)

        return compiled(forward, self._xla)
