"""Run a LiteRT model, which needs no TensorFlow."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from queue import SimpleQueue
from typing import Any

from elastic_keras import runtime
from elastic_keras.device.boards import usable_cores

_callers = ContextVar("callers", default=1)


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


@contextmanager
def for_callers(count: int) -> Iterator[None]:
    """An `Endpoint` that is made inside serves so many threads at once, each on its share of the cores."""
    token = _callers.set(count)
    try:
        yield
    finally:
        _callers.reset(token)


class Endpoint:
    """That of a model which takes `pixels` and gives its outputs by name. Any thread may call it."""

    def __init__(self, content: bytes) -> None:
        callers = _callers.get()
        self._idle: SimpleQueue[Any] = SimpleQueue()
        for _ in range(callers):
            runner = load(content, max(usable_cores() // callers, 1)).get_signature_runner("serve")
            self._idle.put(runner)
        self.inputs = runner.get_input_details()
        self.outputs = runner.get_output_details()

    def __call__(self, pixels: Any) -> dict[str, Any]:
        runner = self._idle.get()
        try:
            return runner(pixels=pixels)
        finally:
            self._idle.put(runner)


def runner(content: bytes) -> Callable[[Any], dict[str, Any]]:
    """From a batch to the outputs by name."""
    return Endpoint(content)
