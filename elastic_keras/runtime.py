"""Starting TensorFlow, and waiting for it."""

import gc
import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from importlib import metadata
from typing import Any

from elastic_keras.device import memory
from elastic_keras.errors import ElasticError, brief

# NVIDIA's, a Jetson's, Windows's under WSL, and AMD's.
_GPU_DEVICES = ("/dev/nvidiactl", "/dev/nvhost-gpu", "/dev/nvgpu", "/dev/dxg", "/dev/kfd")


@contextmanager
def silenced() -> Iterator[None]:
    """Discard standard output and error at their descriptors, which is all that C++ libraries heed.

    They belong to the whole process, so a thread in the background leaves them alone.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    kept = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    sys.stdout.flush()
    sys.stderr.flush()
    with open(os.devnull, "w") as sink:
        try:
            for descriptor in kept:
                os.dup2(sink.fileno(), descriptor)
            with redirect_stdout(sink):
                yield
        finally:
            for descriptor, original in kept.items():
                os.dup2(original, descriptor)
                os.close(original)


def start_quietly() -> None:
    """Import TensorFlow without its start-up messages, unless TF_CPP_MIN_LOG_LEVEL asks for them."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    memory.keep_freed()  # before any thread has a heap of its own
    if "tensorflow" in sys.modules:
        grow_gpu_memory()
        return
    if "TF_CPP_MIN_LOG_LEVEL" in os.environ:
        grow_gpu_memory()
    else:
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
        with silenced():  # some lines are written before TensorFlow's logging is set up
            grow_gpu_memory()
        for name in ("tensorflow", "absl", "huggingface_hub"):
            logging.getLogger(name).setLevel(logging.ERROR)
    gc.freeze()  # or every trace's garbage collections would walk all of TensorFlow's modules again


def grow_gpu_memory() -> None:
    """On a Jetson the GPU shares the RAM, and TensorFlow would otherwise reserve nearly all of it."""
    try:
        import keras
        import tensorflow as tf
    except ImportError as error:
        raise ElasticError(f"TensorFlow does not load: {brief(error)}. Reinstall it.") from error

    if keras.backend.backend() != "tensorflow":
        raise ElasticError(
            f"Keras is using {keras.backend.backend()}. Set KERAS_BACKEND=tensorflow before importing it."
        )
    for gpu in tf.config.list_physical_devices("GPU"):
        # Refused when the program has already used or configured the GPU; its choice stands.
        with suppress(RuntimeError, ValueError):
            tf.config.experimental.set_memory_growth(gpu, True)


def has_gpu() -> bool:
    """Whether TensorFlow would use one. It is loaded to ask only where a driver suggests that."""
    may_have = any(map(os.path.exists, _GPU_DEVICES)) or (sys.platform == "darwin" and _has_metal())
    if not (may_have or "tensorflow" in sys.modules):
        return False
    start_quietly()
    import tensorflow as tf

    return bool(tf.config.get_visible_devices("GPU"))


def _has_metal() -> bool:
    return any(metadata.distributions(name="tensorflow-metal"))


def wait(result: Any) -> Any:
    """Return `result` once the device has finished it. GPU kernels run behind the caller's back."""
    import tensorflow as tf

    tf.test.experimental.sync_devices()
    return result
