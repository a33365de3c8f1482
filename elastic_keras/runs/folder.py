"""Where a run's files go, and its result.json."""

import itertools
import tempfile
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from elastic_keras.errors import ElasticError
from elastic_keras.files import read_document, write_document
from elastic_keras.runs.settings import Settings

FORMAT_VERSION = 1
RESULT = "result.json"


@dataclass(frozen=True)
class Outputs:
    """`models` are the files to save the model in. The other paths are None when they are not wanted."""

    folder: Path
    models: list[Path]
    tensorboard: Path | None
    text: Path | None


def plan_outputs(settings: Settings, root: Path) -> Outputs:
    """Check now, and not after hours of training, that the files can be written and replace nothing."""
    name = settings.run_name if settings.run_name not in (None, "auto") else _fresh_name(settings)
    assert name is not None
    logs = root / "logs" / name
    folder = (
        Path(settings.out).expanduser()
        if settings.out
        else logs
        if settings.original
        else root / "runs" / name
    )
    models = [folder / "model.keras"] if settings.out or not settings.original else []
    models += [root / "saved_models" / f"{name}.keras"] if settings.save_model else []
    text = root / "logs" / f"{name}.txt" if settings.save_txt else None
    for path in [folder / RESULT, *models, *([text] if text else [])]:
        if path.exists():
            flag = "--out" if settings.out and path.parent == folder else "--run_name"
            raise ElasticError(f"{path} holds an earlier run's work. Choose another {flag}, or remove it.")
        nearest = next(parent for parent in path.absolute().parents if parent.exists())
        try:
            tempfile.TemporaryFile(dir=nearest).close()
        except OSError as error:
            raise ElasticError(
                f"Cannot write to {nearest}: {error.strerror}. Choose another --out."
            ) from error
    return Outputs(folder, models, logs if settings.original or settings.run_name else None, text)


def _fresh_name(settings: Settings) -> str:
    stem = f"{settings.model}-{datetime.now():%Y%m%d-%H%M%S}"
    names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
    return next(name for name in names if not any(Path(root, name).exists() for root in ("runs", "logs")))


def write_result(folder: Path, content: dict[str, Any]) -> None:
    write_document(folder / RESULT, FORMAT_VERSION, content)


def read_result(folder: Path) -> dict[str, Any]:
    return read_document(folder / RESULT, FORMAT_VERSION, "result", "Remove its folder and run it again.")
