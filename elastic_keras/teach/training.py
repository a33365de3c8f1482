""" "Train longer" and "Export". They make ordinary runs, each named after its labels and its budget."""

import hashlib
import re
import shlex
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from elastic_keras.common.units import format_duration
from elastic_keras.data.known import TRAIN, have_files
from elastic_keras.data.readers.formats.taught import USUAL_COLUMNS, write_rows
from elastic_keras.deploy.about import about_file, labels_file
from elastic_keras.errors import ElasticError
from elastic_keras.reports import readings
from elastic_keras.runs.head_file import read_novelty
from elastic_keras.runs.images import known_images
from elastic_keras.runs.results import REPORT, RESULT, SPLITS, Run
from elastic_keras.tasks import TASKS
from elastic_keras.teach.child import Activity, Child, Step
from elastic_keras.teach.folder import Folder
from elastic_keras.teach.jobs.scores import FEWEST
from elastic_keras.teach.labelling import Labelling
from elastic_keras.teach.photos import Album, is_inside

RUNS = "teach-runs"
_QUICK = "quick"
_NAME = re.compile(r"([0-9a-f]{8})-([\w.]+)")
_SHOWN = 4
_LEAST_AT_HAND = 0.9


class Trained(Struct, kw_only=True):
    """A finished run. `files` are those of its export, if it has one, and `watch` then runs it."""

    name: str
    title: str
    score: str
    warnings: list[str]
    is_current: bool
    has_report: bool
    files: list[str]
    watch: str | None


class Trainer:
    """One thing runs at a time. `source` is what the `watch` command gives as its --source."""

    def __init__(self, folder: Folder, source: str, on_news: Callable[[], None]) -> None:
        self._folder = folder
        self._runs = folder.path / RUNS
        self._source = source
        self._on_news = on_news
        self._child: Child | None = None
        self._lock = threading.Lock()

    def __enter__(self) -> "Trainer":
        return self

    def __exit__(self, *_: object) -> None:
        if self._child:
            self._child.stop()
            self._child.wait()

    @property
    def activity(self) -> Activity | None:
        return self._child.activity if self._child else None

    def train(self, budget: float) -> None:
        """It carries on where it was stopped, if the labels and the budget are the same."""
        self._begin(self._training(*self._folder.contents, budget))

    def export(self, name: str | None) -> None:
        """By default the latest run of the present labels, which is first made if there is none."""
        if name is not None and name not in self._finished():
            raise ElasticError("There is no such run any more.")
        self._begin(self._exporting(*self._folder.contents, name))

    def stop(self) -> None:
        if self._child:
            self._child.stop()

    def trained(self) -> list[Trained]:
        """The latest first."""
        found = []
        for name in self._finished()[:_SHOWN]:
            with suppress(ElasticError, OSError):  # the user is removing it
                found.append(self._described(name))
        return found

    def file(self, name: str, file_name: str) -> Path | None:
        """A run's report, or one of the files of its export."""
        if name not in self._finished():
            return None
        files = [self._runs / name / REPORT, *self._export_files(name)]
        return next((f for f in files if f.name == file_name and is_inside(f, self._folder.path)), None)

    def _begin(self, steps: Iterator[Step]) -> None:
        with self._lock:
            if self._child and self._child.is_busy:
                raise ElasticError("A model is being made already. Wait for it, or stop it.")
            if not is_inside(self._runs, self._folder.path):
                raise ElasticError(f"{self._runs} is a link to another place. Remove it, or rename it.")
            self._child = Child(steps, self._on_news)

    def _exporting(self, labelling: Labelling, album: Album, name: str | None) -> Iterator[Step]:
        stamp = _stamp(labelling, album)
        name = name or next((each for each in self._finished() if each.startswith(stamp)), None)
        if name is None:
            yield from self._training(labelling, album, None)
            name = f"{stamp}-{_QUICK}"
        run = self._runs / name
        file = self._export_files(name)[0]
        if not file.exists():
            unknown = ["--unknown"] if read_novelty(run) else []
            yield Step("Exporting", ["export", str(run), "--out", str(file), *unknown])

    def _training(self, labelling: Labelling, album: Album, budget: float | None) -> Iterator[Step]:
        notes = labelling.notes
        stamp = _stamp(labelling, album)
        self._remove_unfinished(but=stamp)
        table = self._runs / f"{stamp}.csv"
        write_rows(table, labelling.for_training())
        data = ["--dataset", str(table), "--data_dir", str(self._folder.path)]
        settings = [f"--{name}={value}" for name, value in notes.flags().items()]
        if notes.run:
            updated = self._runs / f"{stamp}-{_QUICK}"
            if budget:
                _check_photos(Run.open(notes.run))
            yield from _updating(labelling, data, updated)
            if not budget:
                return
            data = ["--dataset", str(updated / SPLITS)]
            if TASKS[notes.task].method:
                settings += _as_in(Run.open(updated))
            else:
                settings = ["--model", str(updated)]
        out = self._runs / f"{stamp}-{format_duration(budget) if budget else _QUICK}"
        limit = ["--budget", str(budget)] if budget else []
        yield Step("Training", ["train", *data, *settings, *limit, "--out", str(out), "--resume"], budget)

    def _remove_unfinished(self, but: str) -> None:
        """Those of earlier labels can never be carried on with, and their caches may be large."""
        for run in self._runs.glob("*/checkpoints"):
            name = run.parent.name
            if _NAME.fullmatch(name) and not name.startswith(but) and not (run.parent / RESULT).exists():
                shutil.rmtree(run.parent, ignore_errors=True)

    def _finished(self) -> list[str]:
        results = [file for file in self._runs.glob(f"*/{RESULT}") if _NAME.fullmatch(file.parent.name)]
        return [file.parent.name for file in sorted(results, key=lambda file: -file.stat().st_mtime_ns)]

    def _export_files(self, name: str) -> list[Path]:
        file = self._runs / name / "model.tflite"
        return [file, about_file(file), labels_file(file)]

    def _described(self, name: str) -> Trained:
        labelling, album = self._folder.contents
        run = _opened(self._runs / name, (self._runs / name / RESULT).stat().st_mtime_ns)
        result = run.result
        budget = name.partition("-")[2]
        reading = readings.tested(TASKS.of(result), result.test)
        # An update draws its test images from all the new photos, however they were picked.
        is_fair = not labelling.notes.run and result.test.examples >= FEWEST
        files = self._export_files(name)
        is_exported = files[0].exists()
        watch = f"elastic-keras watch {shlex.quote(str(files[0]))} --source {self._source}"
        return Trained(
            name=name,
            title="One pass" if budget == _QUICK else f"Budget of {budget}",
            score=f"{reading.named} {reading.source}" if reading and is_fair else "",
            warnings=result.warnings,
            is_current=name.startswith(_stamp(labelling, album)),
            has_report=(run.folder / REPORT).exists(),
            files=[file.name for file in files] if is_exported else [],
            watch=watch if is_exported else None,
        )


@lru_cache(2 * _SHOWN)
def _opened(folder: Path, _modified: int) -> Run:
    return Run.open(folder)


@lru_cache(1)
def _stamp(labelling: Labelling, album: Album) -> str:
    """Of all that a run depends on."""
    notes = labelling.notes
    keys = {photo.name: photo.key for photo in album}
    taught = sorted(row._replace(label=labelling.label_of(row), mark="") for row in labelling.for_training())
    rows = [(*row[:USUAL_COLUMNS], keys.get(row.path)) for row in taught]
    return hashlib.sha256(ascii([rows, notes.flags(), notes.run, notes.renamed]).encode()).hexdigest()[:8]


def _updating(labelling: Labelling, data: list[str], out: Path) -> Iterator[Step]:
    """The run that teaching started from, with what has been taught since."""
    notes = labelling.notes
    assert notes.run
    changes = data if labelling.labelled else []
    for old, now in notes.renamed.items():
        if old != now:
            changes = [*changes, "--rename", old, now] if now else [*changes, f"--remove={old}"]
    if not changes:
        raise ElasticError(f"Nothing has been taught yet. Label some photos, or use {notes.run} as it is.")
    if not (out / RESULT).exists():
        yield Step("Updating the run", ["update", notes.run, *changes, "--out", str(out)])


def _as_in(run: Run) -> list[str]:
    """The flags for training its model anew, since `train` cannot carry on from one that looks at places."""
    then = run.settings
    flags = {
        "model": then.model,
        "weights": then.weights,
        "input_size": then.side,
        "false_alarms": then.false_alarms,
        "miss_rate": then.miss_rate,
    }
    return [f"--{name}={value}" for name, value in flags.items() if value]


def _check_photos(run: Run) -> None:
    if have_files(known_images(run).having(TRAIN)).mean() < _LEAST_AT_HAND:
        raise ElasticError(
            f"Training longer needs the photos of {run.folder}, and they are gone. Put them back. "
            "Export works without them."
        )
