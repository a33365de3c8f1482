"""What the server and the boards send each other: plain values in JSON, and arrays, as safetensors.

A message is read only through methods that check what they return.
"""

import io
import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from elastic_keras.common.files import parse_document
from elastic_keras.errors import ElasticError, brief

FORMAT_VERSION = 1
MOST_BYTES = 2**30
MOST_EXAMPLES = 10**7
_LONGEST_TEXT = 1000

Fields = dict[str, Any]


class Refusal(ElasticError):
    """The cause, as words that can follow "because". `board` is the name in a message that did not open."""

    def __init__(self, cause: str, board: object = None) -> None:
        super().__init__(cause)
        self.board = board


def write(path: Path, fields: Mapping[str, Any]) -> int:
    """Returns its size."""
    arrays = {name: np.ascontiguousarray(v) for name, v in fields.items() if isinstance(v, np.ndarray)}
    plain = {name: value for name, value in fields.items() if name not in arrays}
    return path.write_bytes(save(arrays, {"fields": json.dumps({"format_version": FORMAT_VERSION, **plain})}))


class Message:
    def __init__(self, fields: Fields) -> None:
        self.fields = fields

    @classmethod
    def read(cls, path: Path) -> "Message":
        if path.stat().st_size > MOST_BYTES:
            raise Refusal("its message is larger than 1 GB")
        try:
            with safe_open(path, "np") as file:
                text = file.metadata()["fields"].encode()
                plain = parse_document(io.BytesIO(text), len(text), 2**63, "message")
                if (version := plain.pop("format_version")) != FORMAT_VERSION:
                    raise Refusal(
                        f"it uses format version {version}, and this side uses {FORMAT_VERSION}. Install the "
                        "same release of elastic-keras on both",
                        plain.get("board"),
                    )
                return cls({**plain, **{name: file.get_tensor(name) for name in file.keys()}})  # noqa: SIM118
        except Refusal:
            raise
        except (SafetensorError, AttributeError, LookupError, TypeError, ValueError) as error:
            raise Refusal(f"its message is damaged: {brief(error)}") from error

    def __contains__(self, name: str) -> bool:
        return name in self.fields

    def array(self, name: str, shape: tuple[int, ...], largest: float = 1e6) -> np.ndarray:
        found = self.fields.get(name)
        if not isinstance(found, np.ndarray) or found.dtype.kind not in "iuf" or found.shape != shape:
            raise Refusal(f"its {name} has the shape {getattr(found, 'shape', None)}, and not {shape}")
        if not (-largest <= float(found.min(initial=0)) and float(found.max(initial=0)) <= largest):
            raise Refusal(f"its {name} holds NaN, or a number beyond {largest:.3g}")
        return found

    def count(self, name: str, least: int = 0, most: int = MOST_EXAMPLES) -> int:
        if type(found := self.fields.get(name)) is not int or not least <= found <= most:
            raise Refusal(f"its {name} is {found!r:.40}, and not a count from {least} to {most}")
        return found

    def counts(self, name: str, length: int, total: int, adding_up: bool) -> np.ndarray:
        found = self.array(name, (length,), total).astype(np.int64)
        if (found < 0).any() or (adding_up and found.sum() != total):
            raise Refusal(f"its {name} do not add up to its {total} examples")
        return found

    def number(self, name: str, most: float = 1e9) -> float:
        if not isinstance(found := self.fields.get(name), int | float) or not 0 <= found <= most:
            raise Refusal(f"its {name} is {found!r:.40}, and not a number from 0 to {most:g}")
        return float(found)

    def text(self, name: str, among: tuple[str, ...] = ()) -> str:
        found = self.fields.get(name)
        if not isinstance(found, str) or (among and found not in among):
            raise Refusal(f"its {name} is {found!r:.40}, and not {' or '.join(among) or 'text'}")
        return found[:_LONGEST_TEXT]

    def texts(self, name: str, most: int) -> list[str]:
        found = self.fields.get(name)
        is_plain = isinstance(found, list) and all(
            isinstance(t, str) and len(t) <= _LONGEST_TEXT for t in found
        )
        if not (isinstance(found, list) and is_plain and len(found) == len(set(found)) <= most):
            raise Refusal(f"its {name} is not a list of at most {most} different names")
        return found

    def ranges(self) -> dict[str, list[float]]:
        """Of the values in images of more than 8 bits, by their kind."""
        kinds = self.texts("range_kinds", 16)
        return dict(zip(kinds, self.array("ranges", (len(kinds), 2), 1e38).tolist(), strict=True))

    def rows(self, name: str, most: int) -> int:
        """How many of them an array has."""
        return min(next(iter(getattr(self.fields.get(name), "shape", ())), 0), most)


def range_fields(ranges: Mapping[str, list[float]]) -> Fields:
    return {"range_kinds": list(ranges), "ranges": np.array(list(ranges.values()), float).reshape(-1, 2)}


def share_of(total: int, count: int, everyone: int) -> int:
    """One board's part of a `total` that bounds what the server holds."""
    return math.ceil(total * count / max(everyone, count))
