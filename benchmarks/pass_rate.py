"""The one-pass head's forward pass, as a share of this machine's rate for one large matrix product."""

import json
import math
from functools import partial

import numpy as np

from elastic_keras import runtime

_SQUARE = 2048


def main() -> None:
    runtime.start_quietly()
    import keras
    import tensorflow as tf

    from elastic_keras.backbones.build import build_classifier
    from elastic_keras.backbones.records import find_record
    from elastic_keras.features.tapped import TappedPass
    from elastic_keras.graph.taps import Taps
    from elastic_keras.kernels import bfloat16
    from elastic_keras.profiling.timing import interleaved, noise

    found = {}
    for side, batch in ((64, 32), (224, 8)):
        model = build_classifier(find_record("resnet50", None), None, side, 10)
        convs = [layer for layer in model.layers if isinstance(layer, keras.layers.Conv2D)]
        work = 2 * batch * sum(math.prod(c.kernel.shape) * math.prod(c.output.shape[1:3]) for c in convs)
        taps = Taps(model, tf.TensorSpec([side, side, 3]))
        forward = partial(TappedPass(taps, xla=False), noise([batch, side, side, 3]), len(taps.depths))
        for precision in ["float32"] + ["bfloat16"] * bfloat16.is_native():
            square = noise([_SQUARE, _SQUARE], dtype=precision)
            with bfloat16.turned(precision == "bfloat16"):
                ours, product = np.median(
                    interleaved([forward, partial(tf.matmul, square, square)], 8), axis=1
                )
            rates = {"pass_gflops": work / ours / 1e9, "matmul_gflops": 2 * _SQUARE**3 / product / 1e9}
            found[f"{side}px {precision}"] = {**rates, "share": rates["pass_gflops"] / rates["matmul_gflops"]}
    print(json.dumps(found))


if __name__ == "__main__":
    main()
