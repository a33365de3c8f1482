"""A .tflite file, for LiteRT, MediaPipe, TFLite Micro and Coral."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from elastic_keras import interpreter
from elastic_keras.common.geometry import Size
from elastic_keras.deploy.formats import Loaded, first_bytes
from elastic_keras.errors import ElasticError

if TYPE_CHECKING:
    from elastic_keras.deploy.conversion import Conversion
    from elastic_keras.deploy.tflite.graph import Graph


def write(conversion: "Conversion", path: Path) -> None:
    from elastic_keras.deploy.tflite.metadata import described
    from elastic_keras.kernels.litert import NotConvertibleError

    try:
        graph = _graph(conversion)
    except NotConvertibleError as error:
        raise ElasticError(
            f"The model does not convert to LiteRT's built-in ops: {error}\nUse --format savedmodel."
        ) from error
    graph.narrow_concatenations()
    path.write_bytes(described(graph, conversion.model.name, conversion.outputs))


def _graph(conversion: "Conversion") -> "Graph":
    import keras
    import tensorflow as tf

    from elastic_keras.deploy.tflite.finder import finder_in_integers
    from elastic_keras.deploy.tflite.graph import Graph
    from elastic_keras.deploy.tflite.inspection import behind_integers
    from elastic_keras.deploy.tflite.integers import in_integers

    task = conversion.task
    if conversion.quantize is None:
        return Graph(conversion.in_litert(conversion.forward()))
    if conversion.quantize == "float16":
        halves = tf.lite.TargetSpec(supported_types=[tf.float16])
        default = [tf.lite.Optimize.DEFAULT]
        graph = Graph(conversion.in_litert(conversion.forward(), optimizations=default, target_spec=halves))
        if not task.has_good_class:  # its distances are small differences, which such sums would drown
            graph.set_metadata("reduced_precision_support", b"fp16accfp16")  # or LiteRT computes in float32
        return graph
    if task.has_good_class:
        return behind_integers(conversion)
    if task.method:
        return finder_in_integers(conversion)
    body = keras.Model(conversion.model.input, conversion.model.layers[-1].input)
    return in_integers(Graph(conversion.in_litert(lambda pixels: body(pixels, training=False))), conversion)


def recognises(path: Path) -> bool:
    return first_bytes(path, 8)[4:] == b"TFL3"


def load(path: Path) -> Loaded:
    endpoint = interpreter.Endpoint(path.read_bytes())
    pixels = endpoint.inputs["pixels"]
    outputs = endpoint.outputs

    def serve(x: np.ndarray) -> dict[str, np.ndarray]:
        if pixels["dtype"] == np.uint8:
            x = np.rint(x).astype(np.uint8)
        return {name: _as_floats(y, *outputs[name]["quantization"]) for name, y in endpoint(x).items()}

    widths = {name: int(details["shape"][-1]) for name, details in outputs.items()}
    return Loaded(Size(*pixels["shape"][1:3].tolist()), widths, serve)


def _as_floats(values: np.ndarray, scale: float, zero_point: int) -> np.ndarray:
    return scale * (values.astype(np.float32) - zero_point) if scale else values
