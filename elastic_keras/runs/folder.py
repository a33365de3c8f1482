"""Where a run's files go, and its sole claim to them."""

import hashlib
import itertools
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from filelock import FileLock, Timeout

from elastic_keras.common.files import check_writable, nearest_existing, remove_partial_files
from elastic_keras.errors import ElasticError
from elastic_keras.runs import identity
from elastic_keras.runs.results import CHECKPOINTS, DOUBTS, HEAD, MODEL, RESULT, SPLITS
from elastic_keras.runs.settings import Settings
from elastic_keras.session.checkpoints import Checkpoints

_LOCK = ".lock"
_SMALL_FILES_BYTES = 2**21


@dataclass(frozen=True)
class Outputs:
    """`models` are the files to save the model in. `tensorboard` and `text` are None when not wanted."""

    folder: Path
    models: list[Path]
    tensorboard: Path | None = None
    text: Path | None = None
    cache_dir: str | None = None

    @property
    def tag(self) -> str:
        """Marks this run's files in folders that it may share with others."""
        return hashlib.sha256(bytes(self.folder.resolve())).hexdigest()[:12]

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.folder / CHECKPOINTS)

    @property
    def cache(self) -> Path:
        """For this run's cached features alone."""
        if self.cache_dir is None:
            return self.folder / CHECKPOINTS / "cached-features"
        return Path(self.cache_dir).expanduser() / f"elastic-keras-{self.tag}"

    def check_room(self, model_bytes: int) -> None:
        """Now, and not after hours of training. The last checkpoint may be as large as the model."""
        for folder in {self.folder, *(path.parent for path in self.models)}:
            copies = sum(path.parent == folder for path in self.models) + (folder == self.folder)
            needed, free = (
                copies * model_bytes + _SMALL_FILES_BYTES,
                shutil.disk_usage(nearest_existing(folder)).free,
            )
            if free < needed:
                raise ElasticError(
                    f"The disk of {folder} has {free / 1e6:.0f} MB free, and this run needs at least "
                    f"{needed / 1e6:.0f} MB there. Free some space, or choose another --out."
                )


def plan_outputs(settings: Settings, root: Path) -> Outputs:
    parent = root / ("logs" if settings.original else "runs")
    name = settings.run_name if settings.run_name != "auto" else None
    if name is None and settings.resume and not settings.out:
        name = _latest_unfinished(settings, parent)
    name = name or _fresh_name(settings)
    folder = Path(settings.out).expanduser() if settings.out else parent / name
    models = [folder / MODEL] if settings.out or not settings.original else []
    models += [root / "saved_models" / f"{name}.keras"] if settings.save_model else []
    tensorboard = root / "logs" / name if settings.original or settings.run_name else None
    text = root / "logs" / f"{name}.txt" if settings.save_txt else None
    return Outputs(folder, models, tensorboard, text, settings.cache_dir)


def _fresh_name(settings: Settings) -> str:
    stem = f"{Path(settings.model).stem}-{datetime.now():%Y%m%d-%H%M%S}"
    names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
    return next(name for name in names if not any(Path(root, name).exists() for root in ("runs", "logs")))


def _latest_unfinished(settings: Settings, parent: Path) -> str | None:
    for folder in sorted(parent.glob(f"*/{CHECKPOINTS}"), key=lambda path: -path.stat().st_mtime):
        found = Checkpoints(folder).peek(identity.PART)
        if found and not identity.setting_differences(found["settings"], settings):
            return folder.parent.name
    return None


@contextmanager
def claimed(outputs: Outputs, settings: Settings) -> Iterator[None]:
    """Keep other runs out of the folder, and check that the files can be written and replace nothing.

    The lock is the operating system's, so it goes with the process. Afterwards, checkpoints and cached
    features remain only if there is something to resume.
    """
    folder = outputs.folder
    files = [
        folder / RESULT,
        *outputs.models,
        *filter(None, [outputs.text]),
        *(folder / name for name in (SPLITS, HEAD, DOUBTS)),
    ]
    for path in files:
        check_writable(path.parent)
    made = [path for path in [folder, *folder.parents] if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK).acquire(timeout=0)
    except Timeout:
        raise ElasticError(
            f"Another live run is using {folder}. Wait for it, or choose another --out."
        ) from None
    try:
        with lock:
            try:
                _refuse_earlier_work(outputs, settings, files)
                remove_partial_files(folder)
                remove_partial_files(outputs.checkpoints.folder)
                yield
            finally:
                if (folder / RESULT).exists() or not outputs.checkpoints.numbers():
                    shutil.rmtree(outputs.cache, ignore_errors=True)
                    outputs.checkpoints.remove()
                with suppress(OSError):  # Windows cannot remove an open file
                    (folder / _LOCK).unlink()
    finally:
        for path in made:
            with suppress(OSError):  # it is not empty
                path.rmdir()


def _refuse_earlier_work(outputs: Outputs, settings: Settings, files: list[Path]) -> None:
    def flag_for(path: Path) -> str:
        return "--out" if settings.out and path.parent == outputs.folder else "--run_name"

    result = outputs.folder / RESULT
    finished, started = result.exists(), bool(outputs.checkpoints.numbers())
    if settings.resume and (finished or started):
        return
    if started and not finished:
        raise ElasticError(
            f"{outputs.folder} holds an unfinished run. Add --resume to carry on with it, "
            f"choose another {flag_for(result)}, or remove the folder."
        )
    if path := next(filter(Path.exists, files), None):
        raise ElasticError(
            f"{path} holds an earlier run's work. Choose another {flag_for(path)}, or remove it."
        )
