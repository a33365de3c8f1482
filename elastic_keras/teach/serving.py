"""From the command's flags to a running page."""

import logging
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from waitress.server import create_server

from elastic_keras.backbones.records import UNKNOWN_WEIGHTS
from elastic_keras.common.crop import Crop
from elastic_keras.errors import ElasticError
from elastic_keras.live.sources import open_camera
from elastic_keras.runs.results import Run, parent_of
from elastic_keras.runs.settings import Settings
from elastic_keras.teach.access import Access, listen
from elastic_keras.teach.camera import Camera
from elastic_keras.teach.folder import Folder, claimed
from elastic_keras.teach.jobs import JOBS
from elastic_keras.teach.notes import NOTES, Notes
from elastic_keras.teach.server import Routes, make_app
from elastic_keras.teach.studio import Studio
from elastic_keras.teach.training import Trainer
from elastic_keras.teach.views import MOST_UPLOAD_BYTES

_THREADS = 24  # each open page keeps one waiting for news
_WHOLE = Crop(0, 0, 1, 1)


@dataclass(frozen=True, kw_only=True)
class Wishes:
    """The command's flags. The folder remembers the last three."""

    folder: str
    host: str
    port: int
    source: str | None = None
    crop: Crop | None = None
    model: str | None = None
    input_size: int | None = None


@contextmanager
def serving(wishes: Wishes) -> Iterator[tuple[Access, Studio]]:
    """The page is served inside. The model starts learning once the studio is run."""
    with ExitStack() as stack:
        notes = noted(Notes.read(Path(wishes.folder).expanduser()), wishes)
        listener = stack.enter_context(listen(wishes.host, wishes.port))
        camera = None
        if wishes.source is not None:
            camera = Camera(stack.enter_context(open_camera(wishes.source)), wishes.source)
            camera.check(notes.crop)
        folder = Folder(stack.enter_context(claimed(wishes.folder)), notes)
        folder.edit(JOBS[folder.contents[0].notes.task].begun)
        studio = Studio(folder)
        trainer = stack.enter_context(Trainer(folder, camera.word if camera else "0", studio.announce))
        access = Access.of(wishes.host, *listener.getsockname()[:2])
        logging.getLogger("waitress").setLevel(logging.ERROR)  # it warns whenever a request has to wait
        server = create_server(
            make_app(Routes(studio, trainer, camera), access),
            sockets=[listener.dup()],
            threads=_THREADS,
            max_request_body_size=2 * MOST_UPLOAD_BYTES,  # the app refuses first, and in its own words
        )
        threading.Thread(target=server.run, name="server", daemon=True).start()
        yield access, studio


def noted(notes: Notes, wishes: Wishes) -> Notes:
    """The notes, with what the flags change."""
    if notes.task not in JOBS:
        raise ElasticError(f"This release cannot teach the task '{notes.task}' of {NOTES}. Upgrade it.")
    if wishes.model:
        settings = Settings(model=wishes.model)
        if run := parent_of(settings):
            notes = _starting_from(run, notes)
        elif settings.record is UNKNOWN_WEIGHTS:
            raise ElasticError(
                "--model must be a named model or a run's folder. Train a file into a run first."
            )
        else:
            notes = notes.changed(model=wishes.model, run=None, renamed={})
    if notes.run:
        if not Path(notes.run).is_dir():
            raise ElasticError(
                f"Teaching started from {notes.run}, which is gone. Give --model that run or a name."
            )
        if wishes.input_size or wishes.crop not in (None, notes.crop):
            raise ElasticError(f"{notes.run} has its own size and crop. Leave out --input_size and --crop.")
        JOBS[notes.task].check_run(Run.open(notes.run))
    if wishes.input_size is not None:
        notes = notes.changed(input_size=Settings(input_size=wishes.input_size).side)
    if wishes.crop:
        notes = notes.changed(crop=None if wishes.crop == _WHOLE else wishes.crop)
    return notes


def _starting_from(run: Run, notes: Notes) -> Notes:
    place = str(run.folder.resolve())
    if place == notes.run:
        return notes
    if run.result.task not in JOBS:
        raise ElasticError(f"{run.folder} is a {run.result.task} run, and teach knows {', '.join(JOBS)}.")
    names = run.result.class_names
    return Notes(
        task=run.result.task,
        classes=list(dict.fromkeys([*names, *notes.classes])),
        normal=run.result.normal,
        crop=run.settings.crop,
        run=place,
        renamed={name: name for name in names},
    )
