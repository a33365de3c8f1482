"""A finished run: its folder, and the files in it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec

from elastic_keras.backbones.records import UNKNOWN_WEIGHTS
from elastic_keras.common.files import read_versioned, write_document
from elastic_keras.errors import ElasticError, brief
from elastic_keras.records.result import FORMAT_VERSION, Result
from elastic_keras.runs.settings import RecordedSettings, Settings

RESULT = "result.json"
MODEL = "model.keras"
HEAD = "head.npz"
PLACES = "places.npz"
SPLITS = "splits.csv"
IMAGES = "images.npz"
SAMPLE = "sample.npz"
DOUBTS = "doubts.csv"
REPORT = "report.html"
CHECKPOINTS = "checkpoints"

_FIX = "Restore it from a copy, or remove its folder and run it again."
_REQUIRED = ("settings", "class_names", "history", "selections", "train_seconds")


@dataclass(frozen=True)
class Run:
    folder: Path
    result: Result

    @classmethod
    def open(cls, path: str | Path) -> "Run":
        """`path` is the run's folder, or its result or model file."""
        folder = Path(path).expanduser()
        if folder.name in (RESULT, MODEL):
            folder = folder.parent
        if not (folder / RESULT).exists():
            is_unfinished = (folder / CHECKPOINTS).exists()
            fix = "Finish it with --resume." if is_unfinished else "Give the folder that train wrote."
            raise ElasticError(f"{path} is not a finished run: there is no {folder / RESULT}. {fix}")
        return cls(folder, _read(folder))

    @cached_property
    def settings(self) -> RecordedSettings:
        try:
            return msgspec.convert(self.result.settings, RecordedSettings)
        except msgspec.ValidationError as error:
            raise damaged(self.folder, f"in its settings, {error}") from error

    @property
    def trained_on(self) -> frozenset[str]:
        return frozenset((self.result.trained_on or "").split())

    @property
    def model_file(self) -> Path:
        folder = self.folder.resolve()
        for path in (self.folder / MODEL, folder.parent.parent / "saved_models" / f"{folder.name}.keras"):
            if path.is_file():
                return path
        raise ElasticError(
            f"The run {self.folder} has no {MODEL}. main.py saves one only with --save_model or --out."
        )


def parent_of(settings: Settings) -> Run | None:
    """The earlier run that --model names, if it names one."""
    path = Path(settings.model).expanduser()
    is_run = path.is_dir() or (path.name == MODEL and path.with_name(RESULT).exists())
    return Run.open(path) if is_run and settings.record is UNKNOWN_WEIGHTS else None


def _read(folder: Path) -> Result:
    version, fields = read_versioned(folder / RESULT, FORMAT_VERSION, "result", _FIX)
    for name in _REQUIRED:
        if name not in fields:
            raise damaged(folder, f"its {name} is missing")
    try:
        if version < FORMAT_VERSION:
            from elastic_keras.migrations.results import migrated  # it loads NumPy, which --help must not

            fields = migrated(version, fields)
        return Result.from_fields(fields)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise damaged(folder, brief(error)) from error


def damaged(folder: Path, cause: str) -> ElasticError:
    return ElasticError(f"The result {folder / RESULT} is damaged: {cause}. {_FIX}")


def write_result(folder: Path, content: dict[str, Any]) -> None:
    write_document(folder / RESULT, FORMAT_VERSION, content)


def read_result(folder: Path) -> dict[str, Any]:
    return _read(folder).as_fields()
