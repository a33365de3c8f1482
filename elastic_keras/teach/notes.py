"""teach.json: what a folder's table of labels cannot say."""

import os
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from elastic_keras.common.crop import Crop
from elastic_keras.common.files import plain, read_document, write_document
from elastic_keras.data.readers.formats.taught import TABLE
from elastic_keras.errors import ElasticError
from elastic_keras.tasks import DEFAULT_TASK, INSPECTION_TASK, TASKS

NOTES = "teach.json"
FORMAT_VERSION = 1
_FIX = "Restore it from a copy, or remove it. The labels are not in it."


class Notes(Struct, frozen=True, kw_only=True):
    """`classes` are in the user's order, and may have no photos yet. `normal` is that of good parts.

    `model` is a named one. `run` is the folder of a run that teaching started from. `renamed` leads from each
    of that run's classes to its present name, or to '' if it was removed.
    """

    task: str = DEFAULT_TASK
    classes: list[str] = []
    normal: str | None = None
    crop: Crop | None = None
    model: str | None = None
    input_size: int | None = None
    run: str | None = None
    renamed: dict[str, str] = {}

    @classmethod
    def read(cls, folder: Path) -> "Notes":
        path = folder / NOTES
        if not path.exists():
            return cls()
        try:
            return msgspec.convert(read_document(path, FORMAT_VERSION, "file", _FIX), cls)
        except msgspec.ValidationError as error:
            raise ElasticError(f"The file {path} is damaged: {error}. {_FIX}") from None

    @classmethod
    def beside(cls, dataset: Path) -> "Notes":
        """Those of a taught folder, or of its table. Other data has blank ones."""
        folder = dataset.parent if dataset.name == TABLE else dataset
        return cls.read(folder) if os.path.isfile(folder / TABLE) else cls()

    def write(self, folder: Path) -> None:
        write_document(folder / NOTES, FORMAT_VERSION, plain(self))

    def changed(self, **fields: Any) -> "Notes":
        return msgspec.structs.replace(self, **fields)

    @property
    def has_boxes(self) -> bool:
        return self.task in TASKS and TASKS[self.task].has_boxes

    def fates(self, names: list[str]) -> list[str]:
        """What has become of the run's classes."""
        return [self.renamed.get(name, name) for name in names]

    def flags(self, task: str | None = None) -> dict[str, Any]:
        """The settings with which `train` learns what the page does, unless it is given another `task`."""
        flags: dict[str, Any] = {"crop": self.crop, "model": self.model, "input_size": self.input_size}
        if (task or self.task) == INSPECTION_TASK:
            flags.update(task=INSPECTION_TASK, normal=self.normal)
        elif self.has_boxes:
            flags.update(task=self.task)
        return {name: value for name, value in flags.items() if value}
