"""A record with arrays, as an .npz file. Its other fields are JSON, in the array `about`."""

import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from elastic_keras.common.files import NewerFormatError, parse_document, replacing
from elastic_keras.common.packing import Tree, put_back, without_arrays
from elastic_keras.errors import ElasticError, brief

_MOST_UNPACKED_BYTES = 2**31  # ours are not compressed, and so may have any size
_DAMAGE = OSError, EOFError, LookupError, TypeError, ValueError, zipfile.BadZipFile


def write(path: Path, version: int, tree: Tree) -> None:
    arrays: dict[str, Any] = {}
    about = {"format_version": version, **without_arrays(tree, arrays)}
    with replacing(path) as partial, partial.open("wb") as file:
        np.savez(file, about=np.frombuffer(json.dumps(about).encode(), np.uint8), **arrays)


@contextmanager
def opened(path: Path, version: int, without_it: str) -> Iterator[tuple[Tree, Any]]:
    """Yields the fields that are not arrays, and the arrays by name, each of which is read when asked for.

    `without_it` says what is lost if a damaged file is removed.
    """
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            unpacked = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
            if unpacked > max(_MOST_UNPACKED_BYTES, path.stat().st_size):
                raise ValueError("it unpacks to more than 2 GB")
            text = arrays["about"].tobytes()
            yield parse_document(io.BytesIO(text), len(text), version, f"file {path}"), arrays
    except NewerFormatError:
        raise
    except _DAMAGE as error:
        raise ElasticError(
            f"{path} is damaged: {brief(error)}. Restore it from a copy. Or remove it: {without_it}."
        ) from error


def with_arrays(about: Tree, arrays: Any, prefix: str = "") -> Tree:
    """The fields, with the arrays whose paths start so."""
    for name in arrays:
        if name.startswith(prefix) and name != "about":
            put_back(about, name, arrays[name])
    return about
