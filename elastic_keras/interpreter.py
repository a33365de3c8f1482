"""Run a LiteRT model, which needs no TensorFlow."""

from collections.abc import Callable
from typing import Any

from elastic_keras import runtime
from elastic_keras.device.boards import usable_cores


def interpreter_class() -> Any:
    """Intel Macs have no wheel of LiteRT, and take TensorFlow's."""
    try:
        from ai_edge_litert.interpreter import Interpreter
    except ImportError:
        runtime.start_quietly()
        import tensorflow as tf

        return tf.lite.Interpreter
    return Interpreter


def load(content: bytes, threads: int) -> Any:
    interpreter = interpreter_class()
    with runtime.silenced():
        loaded = interpreter(model_content=content, num_threads=threads)
        loaded.allocate_tensors()
    return loaded


def signature(content: bytes) -> Any:
    """The model's endpoint, which takes `pixels` and gives the outputs by name."""
    return load(content, usable_cores()).get_signature_runner("serve")


def runner(content: bytes) -> Callable[[Any], dict[str, Any]]:
    """From a batch to the outputs by name."""
    serve = signature(content)
    return lambda x: serve(pixels=x)
