"""A folder for each class. Tables beside them may add splits and groups."""

from dataclasses import replace

from elastic_keras.data.readers import good_parts, packed
from elastic_keras.data.readers.columns import Columns, Roles
from elastic_keras.data.readers.formats.file_names import named_entries
from elastic_keras.data.readers.listing import Entry, Listing
from elastic_keras.data.readers.masks import warn_of_masks
from elastic_keras.data.readers.names import is_generic
from elastic_keras.data.readers.source import Source
from elastic_keras.data.readers.table import entries_of
from elastic_keras.errors import ElasticError, some, warn
from elastic_keras.tasks import INSPECTION_TASK

_LAYOUTS = "Lay them out as <class>/ or {train,test}/<class>/, or add a CSV file of paths and labels."


class NoLabelsError(ElasticError):
    """Nothing in a folder gives its images a class."""


def read(source: Source) -> Listing:
    """As the last of the formats, it says what is missing."""
    sheets, problems = source.sheets
    if problems and not source.folders_suffice:
        raise problems[0]
    if not sheets and source.columns != Columns():
        raise next(
            iter(problems), ElasticError(f"{source.path} has no table. Leave out the flags for columns.")
        )
    classes = source.folders.classes
    if source.masks and all(map(is_generic, classes)):
        raise ElasticError(
            f"{source.path} holds photos with masks, such as {min(source.masks)}, and no classes. {_LAYOUTS}"
        )
    if not classes:
        return _one_folder(source)
    entries, notes = source.folders.read()
    if len(classes) == 1 and named_entries(source):
        notes.append("If the files' names hold the classes, give the folder that they are in.")
    for sheet in sheets:
        roles = Roles(sheet, replace(source.columns, label="none"))
        if roles.split or roles.group:
            notes.append(roles.describe())
            entries = _with_splits_and_groups(entries, roles)
        else:
            warn(f"The folders name the classes, so {sheet.table} is not used. See --label_column.")
    listing = good_parts.with_subfolders_joined(Listing.of(entries, notes, source.columns.form), source)
    listing = good_parts.recognised(listing, source)
    if listing.task != INSPECTION_TASK:
        warn_of_masks(source.masks)
    return listing


def _one_folder(source: Source) -> Listing:
    """Images without labels are good parts, unless the user wants another task."""
    entries = good_parts.loose_entries(source) if source.columns.task in (None, INSPECTION_TASK) else []
    if not entries:
        raise _no_labels(source)
    return Listing.of(entries, [f"Nothing labels the images in {source.path}, so they are all of one class."])


def _with_splits_and_groups(entries: list[Entry], roles: Roles) -> list[Entry]:
    rows = {row.path: row for row in entries_of(roles)}
    if missing := [str(entry.path) for entry in entries if entry.path not in rows]:
        warn(f"{roles.sheet.table} lacks {len(missing)} of the images: {some(missing)}.")
    pairs = ((entry, rows.get(entry.path, entry)) for entry in entries)
    return [own._replace(split=own.split or row.split, group=own.group or row.group) for own, row in pairs]


def _no_labels(source: Source) -> ElasticError:
    if any(map(source.folders.is_photo, source.files)):
        return NoLabelsError(f"The training images in {source.path} have no labels. {_LAYOUTS}")
    archive = next(filter(packed.is_packed, source.files), None)
    fix = f"Give {archive} itself, or unpack the archives." if archive else _LAYOUTS
    return NoLabelsError(f"Found no images in {source.path}. {fix}")
