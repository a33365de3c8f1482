"""The labels and the classes at one moment, and the ways to change them. Nothing here touches a file."""

import csv
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from msgspec.structs import replace

from elastic_keras.data.readers.boxes.mending import UNNAMED
from elastic_keras.data.readers.formats.taught import CHOSEN, DRAWN, Row
from elastic_keras.data.readers.names import tidy
from elastic_keras.data.video import has_video_suffix
from elastic_keras.errors import ElasticError
from elastic_keras.tasks.detection.text import Box, boxes_in, text_of
from elastic_keras.teach.notes import Notes

SKIPPED = "skipped"
CHECKED = "checked"
MOST_CLASSES = 500
LONGEST_NAME = 80


@dataclass(frozen=True, eq=False)
class Labelling:
    """Every photo has one of the `rows`, by its path. So has a labelled one that is gone.

    A row's class and its boxes are both kept. Which of them is its label depends on the job.
    """

    notes: Notes
    rows: dict[str, Row]

    @classmethod
    def of(cls, notes: Notes, rows: Iterable[Row]) -> "Labelling":
        """Each label that the rows have becomes a class, if it is none yet."""
        by_path = {row.path: row for row in rows}
        texts = {text for row in by_path.values() for text in (row.boxes, row.draft)}
        used = {row.label for row in by_path.values()}.union(*map(_classes_in, texts))
        unlisted = used - {"", *notes.classes}
        classes = [*notes.classes, *sorted(unlisted)]
        normal = notes.normal if notes.normal in classes else None
        return cls(notes.changed(classes=classes, normal=normal), by_path)

    @cached_property
    def has_boxes(self) -> bool:
        return self.notes.has_boxes

    def label_of(self, row: Row) -> str:
        return row.boxes if self.has_boxes else row.label

    def views_of(self, path: str) -> Collection[str]:
        """The classes that a photo is listed under. Without a label, that is the empty name."""
        label = self.label_of(self.rows[path])
        return _classes_in(label) if label and self.has_boxes else [label]

    @cached_property
    def labelled(self) -> list[Row]:
        return list(filter(self.label_of, self.rows.values()))

    def for_training(self) -> list[Row]:
        """The labelled rows, without the other job's labels."""
        other = {"label": "", "origin": ""} if self.has_boxes else {"boxes": ""}
        return [row._replace(draft="", **other) for row in self.labelled]

    @cached_property
    def has_chosen(self) -> bool:
        return any(row.origin == CHOSEN for row in self.labelled)

    def is_open(self, path: str) -> bool:
        """Whether a photo still waits for a label."""
        row = self.rows[path]
        return not self.label_of(row) and row.mark != SKIPPED

    def with_rows(self, rows: Iterable[Row]) -> "Labelling":
        return Labelling.of(self.notes, [*self.rows.values(), *rows])

    def with_notes(self, notes: Notes) -> "Labelling":
        return Labelling.of(notes, self.rows.values())

    # Labels

    def with_label(
        self, paths: Iterable[str], label: str, origin: str | None = None, mark: str = ""
    ) -> "Labelling":
        """An empty `label` takes theirs away. Without an `origin`, the user has picked the photos."""
        if self.has_boxes and label:
            raise ElasticError("The job is now to find objects. It may have been changed in another tab.")
        if self.has_boxes:
            return self.with_rows(self.rows[path]._replace(boxes="", draft="", mark=mark) for path in paths)
        if label:
            self._require(label)
        if origin is None:
            origin = CHOSEN if self.has_chosen else ""

        def labelled(row: Row) -> Row:
            first_origin = row.origin if row.label else origin
            return row._replace(label=label, origin=first_origin if label else "", mark=mark)

        return self.with_rows(labelled(self.rows[path]) for path in paths)

    def with_boxes(self, paths: Collection[str], boxes: Sequence[Box], is_done: bool) -> "Labelling":
        """They stay a draft until a photo `is_done`, since an object without a box would be background."""
        for name in {box.name for box in boxes} - (set() if self.notes.classes else {UNNAMED}):
            self._require(name)
        if any(map(has_video_suffix, paths)):
            raise ElasticError("A video cannot have boxes. Give it to --source, and capture some frames.")
        text = _cell_of(boxes)

        def drawn(row: Row) -> Row:
            row = row._replace(mark="") if row.mark == SKIPPED else row
            return row._replace(boxes=text, draft="") if is_done or row.boxes else row._replace(draft=text)

        return self.with_rows(drawn(self.rows[path]) for path in paths)

    def with_mark(self, paths: Iterable[str], mark: str) -> "Labelling":
        return self.with_rows(self.rows[path]._replace(mark=mark) for path in paths)

    def settled(self, by_lot: Iterable[str]) -> "Labelling":
        """With the origins that hold among these usable photos, which are in the order of their lots.

        A chosen photo whose lot has come up counts as drawn, or the draws would lack the hard ones. Once no
        photo is left, it no longer matters how any was picked.
        """
        if self.has_boxes:  # the origins are those of the photos' classes
            return self
        reached: list[Row] = []
        for path in by_lot:
            if self.is_open(path):
                drawn = [row._replace(origin=DRAWN) for row in reached if row.origin == CHOSEN]
                return self.with_rows(drawn) if drawn else self
            reached.append(self.rows[path])
        return self.with_rows(row._replace(origin="") for row in self.labelled if row.origin)

    # Classes

    def with_class(self, name: str) -> "Labelling":
        name = self._checked(name)
        if name in self.notes.classes:
            raise ElasticError(f"There is a class '{name}' already.")
        if len(self.notes.classes) >= MOST_CLASSES:
            raise ElasticError(f"There may be up to {MOST_CLASSES} classes. Merge or remove some.")
        return self.with_notes(self.notes.changed(classes=[*self.notes.classes, name]))

    def with_renamed(self, name: str, new_name: str) -> "Labelling":
        """If the new name is another class's, the two are merged."""
        self._require(name)
        new_name = self._checked(new_name, besides=name)
        classes = [new_name if known == name else known for known in self.notes.classes]
        if classes.count(new_name) > 1:
            classes = [known for known in self.notes.classes if known != name]
        return self._with_fate(name, new_name, classes)

    def without_class(self, name: str) -> "Labelling":
        """Its photos lose their label, and its boxes go."""
        self._require(name)
        return self._with_fate(name, "", [known for known in self.notes.classes if known != name])

    def with_normal(self, name: str) -> "Labelling":
        self._require(name)
        if self.notes.run:
            raise ElasticError(
                "The run has learnt from its own good class. Start without it to choose another."
            )
        return self.with_notes(self.notes.changed(normal=name))

    def _with_fate(self, name: str, fate: str, classes: list[str]) -> "Labelling":
        def redrawn(text: str) -> str:
            if name not in _classes_in(text):
                return text
            boxes = [replace(box, name=fate) if box.name == name else box for box in boxes_in(text)]
            return _cell_of([box for box in boxes if box.name])

        def moved(row: Row) -> Row:
            row = row._replace(boxes=redrawn(row.boxes), draft=redrawn(row.draft))
            if row.label != name:
                return row
            return row._replace(label=fate) if fate else row._replace(label="", origin="", mark="")

        renamed = {old: fate if now == name else now for old, now in self.notes.renamed.items()}
        normal = (fate or None) if self.notes.normal == name else self.notes.normal
        rows = map(moved, self.rows.values())
        return Labelling.of(self.notes.changed(classes=classes, normal=normal, renamed=renamed), rows)

    def _require(self, name: str) -> None:
        if name not in self.notes.classes:
            raise ElasticError(f"There is no class '{name}'. It may have been changed in another tab.")

    def _checked(self, name: str, besides: str = "") -> str:
        """A name that differs from another class's only in its letter case stands for that class."""
        name = " ".join(tidy(name).split())
        if not 0 < len(name) <= LONGEST_NAME or any(unicodedata.category(c) in ("Cc", "Cs") for c in name):
            raise ElasticError(f"A class's name must have from 1 to {LONGEST_NAME} printable characters.")
        for known in self.notes.classes:
            if known != besides and known.casefold() == name.casefold():
                return known
        for old, now in self.notes.renamed.items():
            if old.casefold() == name.casefold() and now not in ("", besides):
                raise ElasticError(f"In the run, '{old}' means what is now '{now}'. Choose another name.")
        return name


@lru_cache(2**15)
def _classes_in(text: str) -> frozenset[str]:
    return frozenset(box.name for box in boxes_in(text)) if text else frozenset()


def _cell_of(boxes: Sequence[Box]) -> str:
    text = text_of(boxes)
    if len(text) > csv.field_size_limit():
        raise ElasticError("One photo's boxes would not fit into the table. Give the classes shorter names.")
    return text


@dataclass(frozen=True)
class Change:
    """What one edit did. `rows` has each row that it altered, before and after. It `named` some photos."""

    rows: list[tuple[Row, Row]]
    named: frozenset[str]
    notes_before: Notes
    notes_after: Notes

    @classmethod
    def between(cls, before: Labelling, after: Labelling, named: Iterable[str]) -> "Change":
        pairs = ((before.rows[path], row) for path, row in after.rows.items())
        return cls(
            [pair for pair in pairs if pair[0] != pair[1]], frozenset(named), before.notes, after.notes
        )

    def undone(self, now: Labelling, named_since: Collection[str]) -> tuple[Labelling, int]:
        """Whatever has been changed again since stays as it is. Also returns how many labels that is."""
        rows = dict(now.rows)
        kept = 0
        for before, after in self.rows:
            row = rows.get(before.path)
            if row and row.work == after.work and row.path not in named_since:
                rows[row.path] = before
            elif row and before.work != after.work:
                kept += 1
        return Labelling.of(self._notes_undone(now.notes), rows.values()), kept

    def _notes_undone(self, now: Notes) -> Notes:
        before = self.notes_before
        after = self.notes_after
        if now == after:
            return before
        classes = [name for name in now.classes if name in before.classes or name not in after.classes]
        classes += [name for name in before.classes if name not in (*after.classes, *classes)]
        renamed = {
            old: before.renamed[old] if name == after.renamed[old] else name
            for old, name in now.renamed.items()
        }
        task = before.task if now.task == after.task else now.task
        normal = before.normal if now.normal == after.normal else now.normal
        return now.changed(task=task, classes=classes, normal=normal, renamed=renamed)
