"""Records that hold arrays, as nested dictionaries that a checkpoint or an archive can store, and back."""

from dataclasses import fields, is_dataclass
from functools import reduce
from operator import getitem
from typing import Any, TypeVar

import msgspec
import numpy as np

from elastic_keras.common.files import plain

Record = TypeVar("Record")

Tree = dict[str, Any]
"""Its values are JSON, anything with a `shape` that NumPy can read, or dictionaries of the same kind."""


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and not isinstance(value, np.generic)


def as_tree(record: Any) -> Any:
    """The arrays of dataclasses and dictionaries stay as they are, and are not copied."""
    if is_dataclass(record):
        return {field.name: as_tree(getattr(record, field.name)) for field in fields(record)}
    if isinstance(record, dict):
        return {key: as_tree(value) for key, value in record.items()}
    return record if _is_array(record) else plain(record)


def from_tree(tree: Tree, kind: type[Record]) -> Record:
    """Raises ValueError, which names the field, if one is missing or of the wrong kind."""
    return msgspec.convert(tree, kind)


def without_arrays(tree: Tree, arrays: dict[str, Any], prefix: str = "") -> Tree:
    """The arrays go into `arrays`, under their paths."""
    values = {}
    for key, value in tree.items():
        if _is_array(value):
            arrays[f"{prefix}{key}"] = value
        elif type(value) is dict:
            values[key] = without_arrays(value, arrays, f"{prefix}{key}/")
        else:
            values[key] = value
    return values


def put_back(tree: Tree, path: str, array: np.ndarray) -> None:
    """Undo `without_arrays`, for one array."""
    *folders, key = path.split("/")
    reduce(getitem, folders, tree)[key] = array
