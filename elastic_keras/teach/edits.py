"""The changes that a page can ask for. Each says what to change, so two tabs cannot overwrite each other."""

from typing import ClassVar, Literal

from msgspec import Struct

from elastic_keras.errors import ElasticError
from elastic_keras.tasks.detection.text import Box, boxes_in, text_of
from elastic_keras.teach.folder import Folder
from elastic_keras.teach.jobs import JOBS
from elastic_keras.teach.labelling import Labelling


class _Edit(Struct, tag_field="edit", forbid_unknown_fields=True):
    is_learnt_at_once: ClassVar[bool] = True

    def make(self, folder: Folder) -> str:
        """Returns the ticket for undoing it."""
        return folder.edit(self.applied)

    def applied(self, labelling: Labelling) -> Labelling:
        raise NotImplementedError


class Label(_Edit, tag="label"):
    """`photos` are ids. If they `were` shown with a label that they no longer have, nothing is changed."""

    photos: list[str]
    label: str
    origin: Literal["drawn", "chosen"] | None = None
    mark: Literal["", "skipped", "checked"] = ""
    were: str | None = None

    def make(self, folder: Folder) -> str:
        names = _names_of(self.photos, folder)

        def labelled(labelling: Labelling) -> Labelling:
            if any(self.were not in (None, labelling.rows[name].label) for name in names):
                raise ElasticError("That photo has just been labelled in another tab.")
            return labelling.with_label(names, self.label, self.origin, self.mark)

        return folder.edit(labelled, names)


class Draw(_Edit, tag="draw"):
    """These become a photo's boxes, if it still has those that there `were`. None stands for no label."""

    photo: str
    boxes: list[Box]
    were: list[Box] | None
    is_done: bool = False
    mark: Literal["checked"] | None = None
    is_learnt_at_once = False

    def make(self, folder: Folder) -> str:
        names = _names_of([self.photo], folder)

        def drawn(labelling: Labelling) -> Labelling:
            row = labelling.rows[names[0]]
            text = row.boxes or row.draft
            if (text and text_of(boxes_in(text))) != ("" if self.were is None else text_of(self.were)):
                raise ElasticError("That photo's boxes have just been changed in another tab.")
            labelling = labelling.with_boxes(names, self.boxes, self.is_done)
            return labelling.with_mark(names, self.mark) if self.mark else labelling

        return folder.edit(drawn, names)


class NoObjects(_Edit, tag="empty"):
    photos: list[str]

    def make(self, folder: Folder) -> str:
        names = _names_of(self.photos, folder)
        return folder.edit(lambda now: now.with_boxes(names, [], is_done=True), names)


class Mark(_Edit, tag="mark"):
    """Pass a photo over, and leave its label as it is."""

    photo: str
    mark: Literal["skipped", "checked"]

    def make(self, folder: Folder) -> str:
        names = _names_of([self.photo], folder)
        return folder.edit(lambda now: now.with_mark(names, self.mark), names)


class AddClass(_Edit, tag="add"):
    name: str

    def applied(self, labelling: Labelling) -> Labelling:
        return labelling.with_class(self.name)


class RenameClass(_Edit, tag="rename"):
    """Or merge it, if `to` is another class."""

    name: str
    to: str

    def applied(self, labelling: Labelling) -> Labelling:
        return labelling.with_renamed(self.name, self.to)


class RemoveClass(_Edit, tag="remove"):
    name: str

    def applied(self, labelling: Labelling) -> Labelling:
        return labelling.without_class(self.name)


class SetNormal(_Edit, tag="normal"):
    """Make it the class of good parts."""

    name: str

    def applied(self, labelling: Labelling) -> Labelling:
        return labelling.with_normal(self.name)


class SetTask(_Edit, tag="task"):
    task: str

    def applied(self, labelling: Labelling) -> Labelling:
        notes = labelling.notes
        if self.task not in JOBS or (notes.run and self.task != notes.task):
            raise ElasticError(f"This folder cannot be taught the task '{self.task}'.")
        return JOBS[self.task].begun(labelling.with_notes(notes.changed(task=self.task)))


def _names_of(ids: list[str], folder: Folder) -> list[str]:
    by_id = folder.contents[1].by_id
    if not by_id.keys() >= set(ids):
        raise ElasticError("Some of those photos are no longer in the folder.")
    return [by_id[each].name for each in ids]


Edit = Label | Draw | NoObjects | Mark | AddClass | RenameClass | RemoveClass | SetNormal | SetTask
