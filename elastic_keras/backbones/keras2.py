"""HDF5 files that Keras 2 saved, and those of Teachable Machine among them."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import h5py
import keras

from elastic_keras.common.files import scratch_folder

# Keras 2 stored these for layers that never used them, and Keras 3 refuses them.
_KERNEL_OPTIONS = ("groups", "kernel_initializer", "kernel_regularizer", "kernel_constraint")
_UNUSED_OPTIONS = {
    "DepthwiseConv2D": _KERNEL_OPTIONS,
    "SeparableConv2D": _KERNEL_OPTIONS,
    "Conv2DTranspose": ("groups",),
    "InputLayer": ("optional",),
}


def load_hdf5(path: Path) -> keras.Model:
    """Keras reads a copy, whose description of the layers is put into Keras 3's terms."""
    with h5py.File(path, "r") as file:
        description = file.attrs.get("model_config")
        is_keras_2 = str(file.attrs.get("keras_version")).lstrip("b'").startswith("2.")
    if description is None or not is_keras_2:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    with tempfile.TemporaryDirectory(dir=scratch_folder()) as folder:
        copy = shutil.copyfile(path, Path(folder, "model.h5"))
        with h5py.File(copy, "r+") as file:
            file.attrs["model_config"] = json.dumps(json.loads(description, object_hook=_translated))
        return keras.saving.load_model(copy, compile=False, safe_mode=True)


def _translated(part: dict[str, Any]) -> dict[str, Any]:
    if "class_name" in part and isinstance(part.get("config"), dict):
        for key in ("module", "registered_name", "build_config"):  # with these, it would pass for Keras 3's
            part.pop(key, None)
        for option in _UNUSED_OPTIONS.get(part["class_name"], ()):
            part["config"].pop(option, None)
    for key in ("input_layers", "output_layers"):  # to Keras 2, a list of one tensor was that tensor
        if isinstance(part.get(key), list) and len(part[key]) == 1:
            [part[key]] = part[key]
    return part


def is_from_teachable_machine(model: keras.Model) -> bool:
    """Its models are a MobileNet and two dense layers, under TensorFlow.js's names. They take -1..1."""
    parts = [part for part in model.layers if isinstance(part, keras.Sequential)]
    is_two_stacks = isinstance(model, keras.Sequential) and len(parts) == 2
    return is_two_stacks and parts[1].layers[-1].name.startswith("dense_Dense")


def teachable_machine_classes(path: Path) -> list[str] | None:
    """From the lines, such as '0 Class 1', of the labels.txt that comes with the model."""
    labels = path.with_name("labels.txt")
    if not labels.is_file():
        return None
    lines = labels.read_text("utf-8-sig", "replace").splitlines()
    return [line.partition(" ")[2].strip() for line in lines if line.strip()]
