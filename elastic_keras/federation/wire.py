"""A message as a file: safetensors, with the record itself as JSON in its header.

msgspec checks a record's plain fields as it reads them. Only the reader knows what shape an array must have,
so it passes each one through `checked` before use.
"""

import io
import json
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from elastic_keras.common.files import parse_document
from elastic_keras.errors import ElasticError, brief

FORMAT_VERSION = 2
MOST_BYTES = 2**30
ANY_FINITE = 1e30

Message = TypeVar("Message", bound=msgspec.Struct)


class Refusal(ElasticError):
    """The cause, as words that can follow "because". `board` is the name in a message that did not open."""

    def __init__(self, cause: str, board: object = None) -> None:
        super().__init__(cause)
        self.board = board


def write(path: Path, message: msgspec.Struct) -> int:
    """Returns the file's size. In the JSON, each array is replaced by the name that it has in the file."""
    arrays: dict[str, np.ndarray] = {}

    def set_aside(value: object) -> object:
        if isinstance(value, np.generic):
            return value.item()
        name = str(len(arrays))
        arrays[name] = np.asarray(value, order="C")
        return name

    fields = {"format_version": FORMAT_VERSION, **msgspec.to_builtins(message, enc_hook=set_aside)}
    return path.write_bytes(save(arrays, {"fields": json.dumps(fields)}))


def read(path: Path, kind: type[Message]) -> Message:
    if path.stat().st_size > MOST_BYTES:
        raise Refusal("its message is larger than 1 GB")
    try:
        with safe_open(path, "np") as file:
            text = file.metadata()["fields"].encode()
            fields = parse_document(io.BytesIO(text), len(text), 2**63, "message")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise Refusal(f"its message is damaged: {brief(error)}") from error

    board = fields.get("board")
    if fields["format_version"] != FORMAT_VERSION:
        raise Refusal(
            f"it uses format version {fields['format_version']}, and this side uses {FORMAT_VERSION}. "
            "Install the same release of elastic-keras on both",
            board,
        )
    try:
        return msgspec.convert(fields, kind, dec_hook=lambda _, name: arrays.pop(name, None))
    except msgspec.ValidationError as error:
        raise Refusal(f"its message is malformed: {brief(error)}", board) from error


def checked(array: np.ndarray, name: str, shape: tuple[int, ...], largest: float = 1e6) -> np.ndarray:
    """The array, if it has this shape and no number beyond `largest`. `name` is for the refusal."""
    if array.dtype.kind not in "iuf" or array.shape != shape:
        raise Refusal(f"its {name} has the shape {array.shape}, and not {shape}")
    if not (-largest <= float(array.min(initial=0)) and float(array.max(initial=0)) <= largest):
        raise Refusal(f"its {name} holds NaN, or a number beyond {largest:.3g}")
    return array


def at_most(count: int, name: str, most: int) -> int:
    if count > most:
        raise Refusal(f"its {name} is {count}, and not a count of up to {most}")
    return count
