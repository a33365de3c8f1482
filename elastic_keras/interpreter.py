"""Run a LiteRT model. With the extra `litert`, that needs no TensorFlow."""

from collections.abc import Callable
from typing import Any

from elastic_keras import runtime
from elastic_keras.device.boards import usable_cores
from elastic_keras.errors import ElasticError


def interpreter_class() -> Any:
    """None if neither the `litert` extra nor TensorFlow has one."""
    try:
        from ai_edge_litert.interpreter import Interpreter
    except ImportError:
        runtime.start_quietly()
        import tensorflow as tf

        return getattr(tf.lite, "Interpreter", None)
    return Interpreter


def signature(content: bytes) -> Any:
    """The model's endpoint, which takes `pixels` and gives the outputs by name."""
    if (interpreter := interpreter_class()) is None:
        raise ElasticError("Running a LiteRT model needs an extra: pip install 'elastic-keras[litert]'")
    with runtime.silenced():
        loaded = interpreter(model_content=content, num_threads=usable_cores())
        loaded.allocate_tensors()
    return loaded.get_signature_runner("serve")


def runner(content: bytes) -> Callable[[Any], dict[str, Any]]:
    """From a batch to the outputs by name."""
    serve = signature(content)
    return lambda x: serve(pixels=x)
