"""Convert a forward pass to LiteRT, and run it there."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from elastic_keras.common.files import chosen_scratch, scratch_folder
from elastic_keras.errors import ElasticError, brief
from elastic_keras.interpreter import runner
from elastic_keras.runtime import silenced

Forward = Callable[[tf.Tensor], Any]
# The converter holds about this many copies of the weights at once, beside memory of its own.
_COPIES = 6
_OWN_BYTES = 150_000_000


class NotConvertibleError(ElasticError):
    pass


def write_saved_model(model: keras.Model, forward: Forward, inputs: tf.TensorSpec, folder: Path) -> None:
    write_endpoint(model, lambda pixels: forward(pixels), [tf.TensorSpec.from_spec(inputs, "pixels")], folder)


def write_endpoint(
    model: keras.Model, forward: Callable[..., Any], inputs: list[tf.TensorSpec], folder: Path
) -> None:
    """A SavedModel whose endpoint takes these inputs by their names."""
    archive = keras.export.ExportArchive()
    archive.track(model)
    archive.add_endpoint("serve", forward, inputs)
    with silenced():
        archive.write_out(str(folder))


def convert(saved: Path, signatures: Sequence[str] = ("serve",), **settings: Any) -> bytes:
    """From a SavedModel, because TensorFlow 2.16 can abort the process when given a Keras 3 model.

    `settings` are attributes of the converter. By default it uses built-in ops only.
    """
    try:
        with silenced():
            converter = tf.lite.TFLiteConverter.from_saved_model(str(saved), list(signatures))
            for name, value in settings.items():
                setattr(converter, name, value)
            return converter.convert()
    except ElasticError:
        raise
    except Exception as error:  # the converter's errors have no public base class
        raise NotConvertibleError(brief(error)) from error


def conversion_bytes(model: keras.Model) -> int:
    return _OWN_BYTES + _COPIES * 4 * model.count_params()


def accelerated(model: keras.Model, forward: Forward, inputs: tf.TensorSpec) -> Forward | None:
    """`forward`, which returns a dictionary, on the present weights. None if LiteRT cannot run it."""
    try:
        with tempfile.TemporaryDirectory(dir=scratch_folder(chosen_scratch())) as scratch:
            write_saved_model(model, forward, inputs, Path(scratch))
            run = runner(convert(Path(scratch)))
    except Exception:  # whatever the cause, TensorFlow can do the work
        return None
    return lambda x: {name: tf.constant(y) for name, y in run(x.numpy()).items()}
