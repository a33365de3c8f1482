"""The folder that is being taught. A change counts only once it is on the disk."""

import secrets
import threading
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from elastic_keras.common import console
from elastic_keras.common.files import remove_partial_files
from elastic_keras.common.stamps import Stamp, stamp_of
from elastic_keras.data.known import TRAIN
from elastic_keras.data.readers import entry
from elastic_keras.data.readers.formats.folders import NoLabelsError
from elastic_keras.data.readers.formats.taught import TABLE, Row, rows_in, rows_of_new, write_rows
from elastic_keras.data.readers.listing import Entry, Listing
from elastic_keras.data.readers.locate import NoImagesError
from elastic_keras.data.readers.names import is_generic, tidy
from elastic_keras.data.readers.videos import live_photo_clips
from elastic_keras.data.video import has_video_suffix
from elastic_keras.errors import ElasticError, ElasticWarning, warn
from elastic_keras.runs.results import MODEL, RESULT
from elastic_keras.tasks import DETECTION_TASK, INSPECTION_TASK
from elastic_keras.tasks.anomaly.names import GOOD, sounds_good
from elastic_keras.tasks.detection.text import looks_like_text
from elastic_keras.teach import photos
from elastic_keras.teach.labelling import Change, Labelling
from elastic_keras.teach.notes import Notes
from elastic_keras.teach.photos import INBOX, Album

SCRATCH = ".teach"
"""For what can be made again."""
MOST_UNDONE = 2000

Edit = Callable[[Labelling], Labelling]


@contextmanager
def claimed(given: str | Path) -> Iterator[Path]:
    """Makes the folder if need be, and keeps a second `teach` out of it. Yields it resolved."""
    path = Path(given).expanduser().resolve()
    if path.exists() and not path.is_dir():
        raise ElasticError(f"{given} is a file. Give a folder, which may be new or empty.")
    if (path / RESULT).exists() and (path / MODEL).exists():
        raise ElasticError(f"{given} is a run. Give a folder for the photos, and add --model {given}.")
    (path / SCRATCH).mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(path / SCRATCH / "lock").acquire(timeout=0)
    except Timeout:
        raise ElasticError(f"Another teach is using {given}. Open its page, or stop it.") from None
    with lock:
        for folder in (path, path / INBOX):
            remove_partial_files(folder)
        yield path


class Folder:
    """Any thread may use it. `contents` is only ever replaced whole, and its rows cover all its photos."""

    def __init__(self, path: Path, notes: Notes) -> None:
        self.path = path
        self.unreadable: dict[str, str] = {}
        """The reason for each photo that has proved so, by its key."""
        self._table = path / TABLE
        self._lock = threading.RLock()
        self._history: dict[str, Change] = {}
        self._saved_notes: Notes | None = None
        self._stamp: Stamp | None = None
        album = Album.of(path)
        if self._table.exists():
            labelling = _covering(Labelling.of(notes, rows_in(self._table)), album)
        else:
            labelling = _first_labelling(path, album, notes)
        self._save(labelling, album)

    def usable(self, album: Album) -> list[str]:
        """The names of the photos that may be offered, in the order of their lots."""
        names = [photo.name for photo in album.by_lot if photo.key not in self.unreadable]
        return [name for name in names if not has_video_suffix(name)] if self.contents[0].has_boxes else names

    def edit(self, edit: Edit, named: Collection[str] = ()) -> str:
        """Returns the ticket with which it can be undone."""
        with self._lock:
            before, album = self._current()
            if not all(name in before.rows for name in named):
                raise ElasticError("A photo has just left the folder. Try again.")
            after = edit(before).settled(self.usable(album))
            self._save(after, album)
            ticket = secrets.token_hex(8)
            self._history[ticket] = Change.between(before, after, named)
            if len(self._history) > MOST_UNDONE:
                del self._history[next(iter(self._history))]
            return ticket

    def undo(self, tickets: list[str]) -> int:
        """Returns how many labels stay as they are, because a later edit has set them."""
        with self._lock:
            if not self._history.keys() >= set(tickets):
                raise ElasticError("That can no longer be undone.")
            labelling, album = self._current()
            named_since: set[str] = set()
            kept = 0
            for ticket, change in reversed(self._history.items()):
                if ticket in tickets:
                    labelling, count = change.undone(labelling, named_since)
                    kept += count
                else:
                    named_since |= change.named
            self._save(labelling, album)
            self._history = {ticket: each for ticket, each in self._history.items() if ticket not in tickets}
            return kept

    def add(self, name: str, content: bytes, label: str, group: str = "") -> str:
        """A new photo. Undoing that takes away its label, and leaves the file."""
        with self._lock:
            labelling, album = self._current()
            labelling.with_label([], label)  # so that no file is written for a class that is gone
            photo = photos.store(self.path, name, content)
            if photo.name not in labelling.rows:
                labelling = labelling.with_rows([Row(photo.name, group=group)])
            self.contents = labelling, album.with_photo(photo)
            named = [photo.name] if label else []
            return self.edit(lambda now: now.with_label(named, label, origin=""), named)

    def refresh(self) -> bool:
        """Take in what others have done to the photos and the table. Returns whether there was anything."""
        then = self.contents
        found = Album.of(self.path, then[1])
        with self._lock:
            labelling, album = self._current()
            if found is not album and album is then[1]:  # or else a photo was added meanwhile
                self._save(_covering(labelling, found), found)
            return self.contents is not then

    def _current(self) -> tuple[Labelling, Album]:
        """The user may have edited the table."""
        stamp = stamp_of(self._table)
        if stamp and stamp != self._stamp:
            labelling, album = self.contents
            self.contents = _covering(Labelling.of(labelling.notes, rows_in(self._table)), album), album
            self._stamp = stamp
        return self.contents

    def _save(self, labelling: Labelling, album: Album) -> None:
        write_rows(self._table, labelling.rows.values())
        self._stamp = stamp_of(self._table)
        self.contents = labelling, album
        if labelling.notes != self._saved_notes:
            labelling.notes.write(self.path)
            self._saved_notes = labelling.notes


def _covering(labelling: Labelling, album: Album) -> Labelling:
    """With a row for each photo. One that is gone keeps its label, in case it comes back."""
    new = rows_of_new(album.photos, labelling.rows.values())
    kept = [row for row in labelling.rows.values() if any(row.work) or row.path in album.photos]
    return Labelling.of(labelling.notes, [*kept, *new])


def _first_labelling(folder: Path, album: Album, notes: Notes) -> Labelling:
    """With the labels that `train` would find there. Photos that have classes keep any boxes too."""

    def row_of(found: Entry) -> Row:
        path = found.path.relative_to(folder) if found.path.is_relative_to(folder) else found.path
        return Row(path.as_posix(), split="" if found.split == TRAIN else found.split, group=found.group)

    rows = {photo.name: Row(photo.name) for photo in album}
    listing = _listing(folder)
    if listing is None:
        return Labelling.of(notes, rows.values())
    has_boxes = listing.form == "boxes"
    for found in listing.entries if has_boxes else _boxes_beside_classes(folder):
        row = row_of(found)
        rows[row.path] = row._replace(boxes=found.label)
    for found in [] if has_boxes else listing.entries:
        row = row_of(found)
        rows[row.path] = row._replace(label=found.label, boxes=rows.get(row.path, row).boxes)
    if has_boxes and not notes.run:
        notes = notes.changed(task=DETECTION_TASK)
    if listing.task == INSPECTION_TASK and not notes.run and any(map(sounds_good, listing.class_names)):
        notes = notes.changed(task=INSPECTION_TASK)
    return Labelling.of(notes, rows.values())


def _boxes_beside_classes(folder: Path) -> list[Entry]:
    with suppress(ElasticError):
        return [found for found in _read(folder, DETECTION_TASK).entries if looks_like_text(found.label)]
    return []


def _read(folder: Path, task: str | None = None) -> Listing:
    """The warnings about classes are mostly of photos without one. Those about boxes say what was mended."""
    with console.verbosity(False), warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always", ElasticWarning)
        listing = entry.files_in(folder, task)
    for warning in said if listing.form == "boxes" and not task else []:
        warn(str(warning.message))
    return listing


def _listing(folder: Path) -> Listing | None:
    """None for unsorted photos, which `train` would take for one class."""
    try:
        listing = _read(folder)
    except (NoImagesError, NoLabelsError):
        return None
    if listing.form == "boxes":
        return listing
    if listing.form != "name":
        raise ElasticError(
            f"The labels in {folder} are not one class for each photo, nor boxes, so {TABLE} cannot hold "
            "them. Give teach a folder without them."
        )
    clips = live_photo_clips([found.path for found in listing.entries])
    listing = replace(listing, entries=[found for found in listing.entries if found.path not in clips])
    is_loose = listing.class_names in ([GOOD], [tidy(folder.name)]) and all(
        found.path.parent == folder for found in listing.entries
    )
    return None if is_loose or all(map(is_generic, listing.class_names)) else listing
