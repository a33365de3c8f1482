"""Build a classifier from a record: preprocessing, a pretrained backbone, and a new head."""

import os
import re
from importlib import import_module
from pathlib import Path

import keras
import numpy as np
from keras import layers

from elastic_keras.backbones.records import RECORDS, Record
from elastic_keras.common.geometry import Size
from elastic_keras.errors import ElasticError, brief

_DROPOUT = 0.2
_HUB_FILE = "model.safetensors"
# A head, and what follows the input size.
_NOT_COUNTED = re.compile(r"^(fc|classifier)\.|position_embeddings")


def build_classifier(record: Record, weights: str | None, size: Size | int, classes: int) -> keras.Model:
    """Float32 RGB in 0..255 in, logits out, in stock layers only. Weights are random only for 'none'."""
    pixels = keras.Input((*Size.of(size), 3), name="pixels")
    x = keras.ops.flip(pixels, axis=-1) if record.bgr else pixels
    scale = [1 / deviation for deviation in record.deviation]
    offset = [-mean / deviation for mean, deviation in zip(record.mean, record.deviation, strict=True)]
    x = layers.Rescaling(scale, offset, name="normalise")(x)

    file = None if weights in (None, "none", record.source) else Path(str(weights)).expanduser()
    if record.source == "keras":
        x = _application(record, weights != "none", file, Size.of(size))(x)
        x = layers.GlobalAveragePooling2D(name="pool")(x)
    else:
        x = import_module(record.architecture).features(x, record.model)
        if weights != "none":
            _load_checkpoint(record, keras.Model(pixels, x), file or download(record))
    x = layers.Dropout(_DROPOUT, name="head_dropout")(x)
    head = layers.Dense(classes, name="head")
    logits = head(x)
    head.kernel.assign(record.head_scale * head.kernel)
    return keras.Model(pixels, logits, name=f"{record.model}_{record.source}")


def download(record: Record) -> Path:
    """The hub's file, at the record's revision. A cached copy is used without asking the network."""
    import huggingface_hub

    cached = huggingface_hub.try_to_load_from_cache(record.location, _HUB_FILE, None, record.revision)
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(huggingface_hub.hf_hub_download(record.location, _HUB_FILE, revision=record.revision))
    except Exception as error:  # the client's errors share no base class, and differ between releases
        raise ElasticError(
            f"Could not download {record.location}: {brief(error)}\nCheck the connection, or fetch "
            f"https://huggingface.co/{record.location}/resolve/{record.revision}/{_HUB_FILE} elsewhere "
            f"and pass it as --model {record.model} --weights FILE."
        ) from error


def _load_checkpoint(record: Record, backbone: keras.Model, file: Path) -> None:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        checkpoint = load_file(file)
        for layer, arrays in import_module(record.architecture).convert(backbone, checkpoint):
            layer.set_weights(arrays)
        # A deeper model of the same family holds every key of the shallower one, in the same shapes.
        offered = sum(a.size for key, a in checkpoint.items() if not _NOT_COUNTED.search(key))
        if offered > 1.02 * backbone.count_params():
            raise ValueError("it belongs to a larger model")
        if not all(np.isfinite(array).all() for array in checkpoint.values()):
            raise ValueError("it holds NaN or infinite values")
    except (KeyError, OSError, SafetensorError, TypeError, ValueError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else brief(error)
        raise ElasticError(
            f"{file} is not a {record.model} checkpoint: {cause}. "
            f"Use a complete .safetensors file with the layout of {record.location}."
        ) from error


def _application(record: Record, pretrained: bool, file: Path | None, size: Size) -> keras.Model:
    weights = "imagenet" if pretrained else None
    if file:
        weights = os.fspath(file)
    constructor = getattr(keras.applications, record.location)
    try:
        return constructor(include_top=False, weights=weights, input_shape=(*size, 3))
    except Exception as error:  # Keras reports a failed download as a bare Exception
        if weights is None:
            raise
        wanted = f"the 'notop' .h5 file of keras.applications.{record.location}"
        if file:
            raise ElasticError(
                f"{file} does not fit {record.model}: {brief(error)}\nUse {wanted}."
            ) from error
        on_hub = any(other.model == record.model and other.source == "hub" for other in RECORDS)
        raise ElasticError(
            f"Could not download Keras's weights for {record.model}: {brief(error)}\n"
            f"Fetch {wanted} elsewhere and pass it as --weights FILE, "
            f"or use {'' if on_hub else '--model resnet50 '}--weights hub."
        ) from error
