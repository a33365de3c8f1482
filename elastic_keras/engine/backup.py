"""The training state that Keras's `BackupAndRestore` needs beside the weights. It goes into their file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import keras
import numpy as np

from elastic_keras.engine import slots
from elastic_keras.errors import ElasticError

FORMAT_VERSION = 1
_GROUP = "elastic_keras"


@dataclass(frozen=True)
class Backup:
    """`loop` is a `Loop`'s state: arrays and JSON values. `since_selection` is in steps."""

    loop: Mapping[str, Any]
    since_selection: float
    rho: float


def write(file: str | Path, optimizer: keras.Optimizer, backup: Backup) -> None:
    plain = {"since_selection": backup.since_selection, "rho": backup.rho}
    with h5py.File(file, "a") as content:
        group = content.create_group(_GROUP)
        for name, value in backup.loop.items():
            if hasattr(value, "shape"):
                group[f"loop/{name}"] = np.asarray(value)
            else:
                plain[name] = value
        for number, variable in enumerate(slots.other_variables(optimizer)):
            group[f"optimizer/{number}"] = np.asarray(variable)
        group.attrs["format_version"] = FORMAT_VERSION
        group.attrs["optimizer"] = slots.kind_of(optimizer)
        group.attrs["loop"] = json.dumps(plain)


def read(file: str | Path, optimizer: keras.Optimizer) -> Backup | None:
    """It also restores the built `optimizer`. None for a file with weights alone."""
    with h5py.File(file, "r") as content:
        if (group := content.get(_GROUP)) is None:
            return None
        variables = slots.other_variables(optimizer)
        same_kind = group.attrs.get("optimizer") == slots.kind_of(optimizer)
        same_optimizer = same_kind and len(group.get("optimizer", ())) == len(variables)
        if group.attrs["format_version"] > FORMAT_VERSION or not same_optimizer:
            raise ElasticError(
                f"The backup {file} is from another optimizer or a later release. Use that one, or remove it."
            )
        for number, variable in enumerate(variables):
            variable.assign(group[f"optimizer/{number}"][()])
        plain = json.loads(group.attrs["loop"])
        since_selection = plain.pop("since_selection")
        rho = plain.pop("rho")
        arrays = {name: stored[()] for name, stored in group["loop"].items()}
        return Backup(plain | arrays, since_selection, rho)
