"""The exits that all boards share. Each is a small head on one depth, and lies in the shared `Weights`."""

import keras
import numpy as np

from elastic_keras.data.examples import Examples
from elastic_keras.federation.backbone import Backbone
from elastic_keras.federation.messages import Scores, Weights
from elastic_keras.federation.rounds import MOMENTS, exit_keys
from elastic_keras.federation.wire import Refusal, checked
from elastic_keras.heads.linear import Linear
from elastic_keras.heads.scaling import Scaling, columns_of
from elastic_keras.recipes.short_path import exit_scaling, with_exit


class Exits:
    """`arrays` has the kernel and the bias of each, from the first depth on."""

    def __init__(self, backbone: Backbone, weights: Weights, outputs: int) -> None:
        def array(key: str, *shape: int, largest: float = 1e6) -> np.ndarray:
            if key not in weights.arrays:
                raise Refusal(f"its weights lack {key}")
            return checked(weights.arrays[key], key, shape, largest)

        self._backbone = backbone
        self._outputs = outputs
        self.moments = array(MOMENTS, 2, backbone.width, largest=1e9)
        self._scaling = Scaling.of_moments(self.moments, backbone.taps.widths)
        self.arrays: list[tuple[np.ndarray, np.ndarray]] = []
        for depth, widths in enumerate(backbone.taps.widths):
            kernel, bias = exit_keys(depth)
            if depth and kernel not in weights.arrays:
                break
            self.arrays.append((array(kernel, sum(widths), outputs), array(bias, outputs)))

    def is_trained(self, depth: int) -> bool:
        return bool(self.arrays[depth][0].any())

    def _scaling_at(self, depth: int) -> Scaling:
        return exit_scaling(self._scaling.of_depths(range(depth, depth + 1)))

    def model(self, depth: int) -> keras.Model:
        """The backbone, ending in this exit."""
        model = with_exit(self._backbone.taps, depth, self._scaling_at(depth), self._outputs)
        model.layers[-1].set_weights(self.arrays[depth])
        return model

    def scores(self, examples: Examples) -> Scores:
        """At the deepest exit that has been trained."""
        depth = max(filter(self.is_trained, range(len(self.arrays))), default=0)
        place = columns_of(self._scaling.widths, range(depth, depth + 1))
        scaling = self._scaling_at(depth)
        head = Linear(*self.arrays[depth]).after_scaling(scaling.mean, scaling.factor)
        rows = [np.empty(0, int)]
        logits = [np.empty((0, self._outputs), np.float32)]
        for found, x in self._backbone.features(examples):
            rows.append(found)
            logits.append(head(x[:, place]))
        return Scores(np.vstack(logits), examples.labels[np.concatenate(rows)])
