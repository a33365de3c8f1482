"""A model from a .keras file, made into a classifier of the data's classes."""

import json
import math
import zipfile
from dataclasses import dataclass
from pathlib import Path

import h5py
import keras
import numpy as np
from keras import layers

from elastic_keras.backbones import keras2
from elastic_keras.backbones.records import DEFAULT_INPUT_SIZE
from elastic_keras.common import console
from elastic_keras.common.geometry import Size
from elastic_keras.errors import ElasticError, brief
from elastic_keras.graph.replay import graph_of
from elastic_keras.graph.surgery import with_new_head


def _release(version: str) -> list[int]:
    return [int(number) for number in version.split(".")[:2]]


def _saved_by(path: Path) -> list[int]:
    """Empty if the file does not say."""
    try:
        with zipfile.ZipFile(path) as archive:
            return _release(json.loads(archive.read("metadata.json"))["keras_version"])
    except (AttributeError, KeyError, TypeError, ValueError, zipfile.BadZipFile):
        return []


def _load_legacy(path: Path) -> keras.Model:
    try:
        return keras2.load_hdf5(path)
    except Exception as error:  # as below
        raise ElasticError(
            f"Could not load the HDF5 file {path}: {brief(error)}\nIf it holds only weights, or custom "
            "layers, build the model in Keras 3, call its load_weights, and save it as a .keras file."
        ) from error


def load_model(path: Path) -> keras.Model:
    """In safe mode, which refuses a file that would run code."""
    if h5py.is_hdf5(path):
        return _load_legacy(path)
    if not zipfile.is_zipfile(path):
        raise ElasticError(
            f"{path} is not a .keras file, or is cut short. Save the model as one with Keras 3."
        )
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except Exception as error:  # a damaged file can fail anywhere in Keras
        causes = " ".join(str(cause) for cause in (error, error.__cause__, error.__context__))
        if "safe_mode" in causes or "unsafe" in causes:
            raise ElasticError(
                f"{path} holds Python code, such as a Lambda layer, which safe mode does not run. "
                "Rebuild it from stock layers, or load it yourself and call elastic_keras.finetune."
            ) from error
        if (release := _saved_by(path)) > _release(keras.__version__):
            raise ElasticError(
                f"Could not load {path}, which Keras {release[0]}.{release[1]} saved; this is Keras "
                f"{keras.__version__}. Upgrade Keras, or save the model with this release."
            ) from error
        raise ElasticError(
            f"Could not load {path}: {brief(error)}\nIt must be a whole .keras file of stock layers. "
            "For custom layers, load the model yourself and call elastic_keras.finetune."
        ) from error


@dataclass(frozen=True)
class OwnModel:
    """`class_names` are those of its head, and `examples` is how many it learnt from, if a run made it."""

    path: Path
    model: keras.Model
    class_names: list[str] | None
    examples: float = math.inf

    def __post_init__(self) -> None:
        model = self.model
        simple = graph_of(model) is not None and len(model.inputs) == len(model.outputs) == 1
        if not simple or len(model.inputs[0].shape) != 4 or model.inputs[0].shape[3] not in (1, 3):
            raise ElasticError(
                f"{self.path} must be a Functional or Sequential model with one output and one input, of "
                "channels-last RGB or grey images. For other models, use elastic_keras.ElasticModel."
            )

    @property
    def size(self) -> Size | None:
        """None if its input is not of one size."""
        sides = self.model.inputs[0].shape[1:3]
        return Size(*sides) if all(sides) else None

    def input_size(self, asked: int | None) -> int:
        own = max(side or 0 for side in self.model.inputs[0].shape[1:3])
        if own and asked not in (None, own):
            raise ElasticError(f"{self.path} takes images of {own} pixels. Leave out --input_size.")
        return own or asked or DEFAULT_INPUT_SIZE

    def classifier(
        self, size: Size | int, class_names: list[str], may_keep_head: bool = True
    ) -> tuple[keras.Model, bool]:
        """RGB in, logits out; and whether the model's own head serves all of these classes."""
        size = Size.of(size)
        pixels = keras.Input((*size, 3), name="pixels")
        x = pixels
        _, height, width, channels = self.model.inputs[0].shape
        if channels == 1:
            x = keras.ops.image.rgb_to_grayscale(x)
        own_size = Size(height or size.height, width or size.width)
        if own_size != size:
            x = layers.Resizing(*own_size, name="fit-input")(x)
        if keras2.is_from_teachable_machine(self.model):
            x = layers.Rescaling(1 / 127.5, offset=-1, name="fit-range")(x)
        model, old = with_new_head(self.model, pixels, x, len(class_names), str(self.path))
        kept = may_keep_head and self._carry_over(old, model.layers[-1], class_names)
        console.say(f"Model: {self.path}, with {'its own' if kept else 'a new'} head.")
        if len(model.trainable_weights) == 2 < len(model.weights):
            console.say(
                "Its other layers are frozen, and stay so. To train them, save it with trainable = True."
            )
        return model, kept

    def _carry_over(self, old: keras.Layer | None, head: keras.Layer, class_names: list[str]) -> bool:
        """Classes that the old head knows keep their weights. Without names, an equal count must do."""
        if old is None:
            return False
        old_kernel = np.reshape(old.kernel, old.kernel.shape[-2:])
        known = self.class_names
        if known is None and keras2.is_from_teachable_machine(self.model):
            known = keras2.teachable_machine_classes(self.path)
        known = known or class_names
        if len(known) != old_kernel.shape[1]:
            return False
        kernel, bias = head.get_weights()
        for column, name in enumerate(class_names):
            if name in known:
                kernel[:, column] = old_kernel[:, known.index(name)]
                bias[column] = old.bias[known.index(name)] if old.use_bias else 0
        head.set_weights([kernel, bias])
        return set(class_names) <= set(known)
