"""The formats of `export`. Each is one module here, and one line of `FORMATS`."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from elastic_keras.common.geometry import Size

if TYPE_CHECKING:
    from elastic_keras.deploy.conversion import Conversion


@dataclass(frozen=True)
class Loaded:
    """`serve` takes images as float32, in any thread, and gives floats by name.

    `widths` are those of its outputs.
    """

    size: Size
    widths: dict[str, int]
    serve: Callable[[Any], dict[str, Any]]


class Code(Protocol):
    """A format's module. Only `write` may count on TensorFlow, so a board can predict without it."""

    def write(self, conversion: "Conversion", path: Path) -> None: ...

    def recognises(self, path: Path) -> bool:
        """By its content, whatever its name."""

    def load(self, path: Path) -> Loaded:
        """Any error but an ElasticError means that the export is damaged."""


@dataclass(frozen=True)
class Format:
    """A name with that `suffix` implies the format. `quantisations` go from the finest to the coarsest.

    Without a `batch_size`, an export takes any number of images at once.
    """

    module: str
    suffix: str | None = None
    quantisations: tuple[str, ...] = ()
    batch_size: int | None = None

    @property
    def code(self) -> Code:
        return import_module(self.module)


FORMATS = {
    "litert": Format(f"{__name__}.litert", ".tflite", ("float16", "int8", "uint8"), batch_size=1),
    "savedmodel": Format(f"{__name__}.savedmodel"),
    "onnx": Format(f"{__name__}.onnx", ".onnx"),
}
DEFAULT_FORMAT = "litert"


def quantisations() -> list[str]:
    return list(dict.fromkeys(name for found in FORMATS.values() for name in found.quantisations))


def by_suffix(path: Path) -> str | None:
    return next((name for name, found in FORMATS.items() if found.suffix == path.suffix.lower()), None)


def by_content(path: Path) -> str | None:
    return next((name for name, found in FORMATS.items() if found.code.recognises(path)), None)


def first_bytes(path: Path, count: int) -> bytes:
    """None of what is not a file."""
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(count)
