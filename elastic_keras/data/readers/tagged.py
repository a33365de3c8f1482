"""What labelling tools give: images, each with any number of tags."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from elastic_keras.data.readers.columns import Columns, shows_lists
from elastic_keras.data.readers.listing import Entry, Form, Listing, without_lone_split
from elastic_keras.data.readers.locate import NoImagesError
from elastic_keras.data.readers.names import tidy
from elastic_keras.data.readers.tags import as_list
from elastic_keras.errors import ElasticError, some


class Tagged(NamedTuple):
    """`tags` is None for an image that nobody has labelled, and empty where no label applies."""

    path: Path
    tags: Sequence[str] | None
    split: str = ""
    group: str = ""


def listing_of(
    images: list[Tagged], columns: Columns, origin: str, kind: str, form: Form | None = None
) -> Listing:
    """`origin` names the files that were read, and `kind` their format, which may imply a `form`."""
    if not any(image.path.is_file() for image in images):
        lack = f"are not there, such as {images[0].path}" if images else "are none"
        raise NoImagesError(
            f"{origin} is {kind}, and its images {lack}. Export it with its images, "
            "or point --data_dir at them."
        )
    several = [image for image in images if len(set(image.tags or ())) > 1]
    shown: Form = "list" if shows_lists(len(several), len(images)) else "name"
    form = columns.form or form or shown
    if several and form != "list":
        raise ElasticError(
            f"{origin} gives {several[0].path} several classes: {some(several[0].tags or ())}. Correct it, "
            "or add --task multilabel if an image can have several."
        )

    def label(tags: Sequence[str] | None) -> str:
        if tags is None:
            return ""
        tidied = set(map(tidy, tags)) - {""}
        return as_list(tidied) if form == "list" else "".join(tidied)

    entries = [Entry(image.path, label(image.tags), image.split, image.group) for image in images]
    if not any(entry.label for entry in entries):
        raise ElasticError(f"{origin} is {kind} in which no image has a label. Label some, and export again.")
    if columns.split == "none":
        entries = [entry._replace(split="") for entry in entries]
    return Listing.of(without_lone_split(entries), [f"Read {origin} as {kind}."], form)


def mentioning(listing: Listing, labels: Sequence[str]) -> Listing:
    """With all the labels that the tool offered, even those that no image got."""
    if listing.form != "list":
        return listing
    return replace(listing, mentioned=tuple(sorted(set(map(tidy, labels)) - {""})))
