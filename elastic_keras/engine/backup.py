"""The training state that Keras's `BackupAndRestore` needs beside the weights. It goes into their file."""

import json
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np

from elastic_keras.engine import slots
from elastic_keras.errors import ElasticError

FORMAT_VERSION = 1
_GROUP = "elastic_keras"


def write(file: str | Path, optimizer: keras.Optimizer, loop: dict[str, Any]) -> None:
    """`loop` holds arrays and JSON values."""
    arrays = {f"loop/{name}": value for name, value in loop.items() if hasattr(value, "shape")}
    arrays.update({f"optimizer/{n}": value for n, value in enumerate(slots.other_variables(optimizer))})
    with h5py.File(file, "a") as content:
        group = content.create_group(_GROUP)
        group.attrs["format_version"] = FORMAT_VERSION
        group.attrs["optimizer"] = slots.kind_of(optimizer)
        group.attrs["loop"] = json.dumps({name: v for name, v in loop.items() if not hasattr(v, "shape")})
        for name, value in arrays.items():
            group[name] = np.asarray(value)


def read(file: str | Path, optimizer: keras.Optimizer) -> dict[str, Any] | None:
    """Restores the built `optimizer`, and returns the loop's state. None for a file with weights alone."""
    with h5py.File(file, "r") as content:
        if (group := content.get(_GROUP)) is None:
            return None
        variables = slots.other_variables(optimizer)
        theirs = group.attrs.get("optimizer"), len(group.get("optimizer", ()))
        if group.attrs["format_version"] > FORMAT_VERSION or theirs != (
            slots.kind_of(optimizer),
            len(variables),
        ):
            raise ElasticError(
                f"The backup {file} is from another optimizer or a later release. Use that one, or remove it."
            )
        for number, variable in enumerate(variables):
            variable.assign(group[f"optimizer/{number}"][()])
        return {**json.loads(group.attrs["loop"]), **{name: x[()] for name, x in group["loop"].items()}}
