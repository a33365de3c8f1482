"""A flat folder whose files are named after their classes: `cat.0.jpg`, `crazing_12.jpg`."""

import re
from collections import Counter

from elastic_keras.data.readers.columns import Columns
from elastic_keras.data.readers.listing import Entry, Listing, split_by_place
from elastic_keras.data.readers.masks import warn_of_masks
from elastic_keras.data.readers.names import is_generic, split_in, tidy, words
from elastic_keras.data.readers.source import Source

_PATTERNS = [
    re.compile(r"((?:class|label|type|grade)[ _-]?\d+)[ ._-]+\(?\d", re.IGNORECASE),
    re.compile(r"([^\W\d_]\D*?)[ ._(-]*\d"),
    re.compile(r"\d+[ ._-]+([^\W\d_]\D*)$"),
]
# How cameras, phones and programs name their files.
_NO_CLASS = re.compile(
    r"_?(dsc[a-z]?|img[a-z]?|mvimg|pxl|dji|gopr|cimg|pict?|p|vid|video|cam|camera|frame|capture|snap(shot)?"
    r"|screen(shot)?|shot|scan|images?|photo|foto|bild|picture|whatsapp|untitled|download|file|copy|of|at)"
)
_LEAST_NAMED_SHARE = 0.9
_FEWEST_IN_A_CLASS = 4  # on average


def read(source: Source) -> Listing | None:
    """A lone folder with a name of its own is a class, unless it only wraps an archive's files."""
    if source.has_class_folders or source.columns.form == "number" or source.columns != Columns():
        return None
    if not all(is_generic(name) or name == source.wrapper for name in source.folders.classes):
        return None
    if not (entries := named_entries(source)):
        return None
    warn_of_masks(source.masks)
    example = next(entry for entry in entries if entry.label)
    note = f"The classes are in the files' names: {example.path.name} is of class '{example.label}'."
    return Listing.of(entries, [note], source.columns.form)


def named_entries(source: Source) -> list[Entry]:
    """All the photos if their names hold classes, and else none."""
    photos = list(filter(source.folders.is_photo, source.files))
    entries = [Entry(photo, _class_in(photo.stem)) for photo in photos]
    entries = split_by_place(entries, lambda entry: entry.path.relative_to(source.path).parts[:-1])
    counts = Counter(entry.label for entry in entries if entry.split in ("", "train"))
    classes = set(counts) - {""}
    named = counts.total() - counts[""]
    enough = max(_LEAST_NAMED_SHARE * counts.total(), _FEWEST_IN_A_CLASS * len(classes))
    are_splits = all(split_in(name).split for name in classes)  # train_1.jpg and test_1.jpg
    return entries if len(classes) > 1 and named >= enough and not are_splits else []


def _class_in(stem: str) -> str:
    found = next(filter(None, (pattern.match(tidy(stem)) for pattern in _PATTERNS)), None)
    if not found or all(map(_NO_CLASS.fullmatch, words(found[1]))):
        return ""
    return found[1].strip(" ._-")
