"""From what a format has read to a listing, with the backgrounds, the splits and the groups."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path

from elastic_keras.data.readers.box_tables import refusal
from elastic_keras.data.readers.boxes.frames import header_of
from elastic_keras.data.readers.boxes.mending import Mended
from elastic_keras.data.readers.boxes.shapes import Marked, Reading
from elastic_keras.data.readers.listing import Entry, Listing, without_lone_split
from elastic_keras.data.readers.locate import NoImagesError
from elastic_keras.data.readers.names import split_in, split_named
from elastic_keras.data.readers.source import Source
from elastic_keras.errors import ElasticError, some, warn
from elastic_keras.tasks.detection.boxes import check_room

_MOST_UNMENTIONED = 1 / 3  # of the images; if there are more, the labelling is unfinished


def listing_of_boxes(source: Source, *readings: Reading, beside: Iterable[Entry] = ()) -> Listing:
    """Of several `readings` of the same files, the first in which most boxes suit their images counts.

    The entries of tables `beside` the boxes add splits and groups.
    """
    first = readings[0]
    if source.columns.form not in (None, "boxes"):
        raise refusal(first.images[0].origin if first.images else source.path)
    if not any(image.path.is_file() for image in first.images):
        lack = f"are not there, such as {first.images[0].path}" if first.images else "are none"
        raise NoImagesError(
            f"The images of {first.words} {lack}. Put them beside the labels, or point --data_dir at them."
        )
    rows = _once_each(beside)
    versions = [[_placed(image, source, first, rows) for image in _first_of_each(r.images)] for r in readings]
    backgrounds, unlabelled = _unmentioned(() if source.is_unfinished else first.photos, versions[0])
    images = versions[0] + [_placed(image, source, first, rows) for image in backgrounds]
    check_room([len(image.shapes or ()) for image in images], [image.path for image in images])

    headers = {image.path: header_of(image.path) if image.shapes else None for image in versions[0]}
    tried = zip((Mended(version, headers) for version in versions), readings, strict=True)
    mended, reading = min(tried, key=lambda pair: pair[0].gross_misfits)
    notes = mended.report()
    if not mended.kinds:
        raise ElasticError(f"There is no usable box or point in {first.words}. Mark some, and save again.")
    entries = [
        Entry(image.path, mended.texts.get(image.path, "{}"), image.split, image.group) for image in images
    ]
    if source.columns.split == "none":
        entries = [entry._replace(split="") for entry in entries]
    elif not first.has_split_column:
        entries = without_lone_split(entries)
    entries += [Entry(path, "") for path in unlabelled]
    return Listing.of(entries, [_summary(reading, mended, entries), *notes], "boxes")


def _first_of_each(images: list[Marked]) -> list[Marked]:
    """Where two files have an image, the first that labels it counts, and either may hold it out."""
    found: dict[Path, Marked] = {}
    for image in images:
        earlier = found.setdefault(image.path, image)
        kept = image if earlier.shapes is None else earlier
        found[image.path] = kept._replace(split=furthest(earlier.split, image.split))
    return list(found.values())


def _once_each(entries: Iterable[Entry]) -> dict[Path, Entry]:
    found: dict[Path, Entry] = {}
    for entry in entries:
        earlier = found.setdefault(entry.path, entry)
        found[entry.path] = entry._replace(
            split=furthest(earlier.split, entry.split), group=earlier.group or entry.group
        )
    return found


def furthest(*splits: str) -> str:
    """From training."""
    return max(splits, key=["", "train", "validation", "test"].index)


def _placed(image: Marked, source: Source, reading: Reading, rows: dict[Path, Entry]) -> Marked:
    """What is stated of its split outranks the names of its folders."""
    row = rows.get(image.path, image)
    split = image.split or row.split or reading.splits.get(image.path, "")
    split = split or _split_of_folder(image.path.parent, source.home, source.images)
    split = split or _split_of_folder(image.origin.parent, source.home, source.images)
    return image._replace(split=split, group=image.group or row.group)


@cache
def _split_of_folder(folder: Path, *roots: Path | None) -> str:
    names = next(
        (folder.relative_to(root).parts for root in roots if root and folder.is_relative_to(root)), ()
    )
    return next(filter(None, map(split_named, names)), "")


def split_of_file(file: Path, source: Source) -> str:
    """For a file that lists images, such as instances_val2017.json or test/_annotations.csv."""
    return split_in(file.stem).split or _split_of_folder(file.parent, source.home)


def _unmentioned(photos: Iterable[Path], images: list[Marked]) -> tuple[list[Marked], list[Path]]:
    """The photos that no label mentions: those that are background, and those that are unlabelled."""
    mentioned = {image.path for image in images}
    others = [path for path in photos if path not in mentioned]
    folders = {path.parent for path in mentioned}
    among = [path for path in others if path.parent in folders]
    if len(among) > _MOST_UNMENTIONED * (len(images) + len(among)):
        warn(
            f"{len(among)} images have no record of boxes, which is too many to take them for background. "
            "If they show no object, give each an empty file of labels, or a row without a box."
        )
        return [], others
    if among:
        warn(
            f"{len(among)} image(s) have no record of boxes, and count as background: "
            f"{some(list(map(str, among)))}. If they show objects, label them or move them away."
        )
    backgrounds = [Marked(path, path, []) for path in among]
    return backgrounds, [path for path in others if path.parent not in folders]


def _summary(reading: Reading, mended: Mended, entries: list[Entry]) -> str:
    plurals = {"box": "box(es)", "point": "point(s)", "crowd": "crowd(s)"}
    counts = " and ".join(
        f"{mended.kinds[kind]} {word}" for kind, word in plurals.items() if mended.kinds[kind]
    )
    backgrounds = sum(entry.label == "{}" and entry.path.is_file() for entry in entries)
    return f"Read {counts} from {reading.words}." + f" {backgrounds} image(s) are background." * bool(
        backgrounds
    )
