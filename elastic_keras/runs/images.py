"""images.npz and splits.csv: the images that a run knows, for later runs and for the user."""

import io
import json
import zipfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from elastic_keras.common.files import parse_document, replacing, write_table
from elastic_keras.data import sources, survey, thumbnails
from elastic_keras.data.decode import ImageFile
from elastic_keras.data.examples import Examples, Ledger, Loader, Look
from elastic_keras.data.known import (
    EARLIER,
    ROLES,
    TAUGHT,
    TEST,
    KnownImages,
    by_digest,
    have_files,
    name_without_file,
    no_file,
    path_of,
)
from elastic_keras.data.readers.entry import restore
from elastic_keras.data.readers.listing import Entry, Listing
from elastic_keras.data.readers.names import as_cell, labels_in
from elastic_keras.data.sizes import cropped
from elastic_keras.errors import ElasticError, brief
from elastic_keras.migrations.images import listed_images
from elastic_keras.runs.results import IMAGES, SPLITS, Run
from elastic_keras.tasks import TASKS

FORMAT_VERSION = 1
_MOST_BYTES = 2**33
_DAMAGE = OSError, EOFError, LookupError, TypeError, ValueError, zipfile.BadZipFile


class _Image(msgspec.Struct, array_like=True):
    digest: str
    path: str | None
    role: str
    group: str | None
    family: str
    has_look: bool


class _Index(msgspec.Struct):
    """The arrays beside it have a row for each of the `images`, the `left_out` or the `replaced` digests."""

    format_version: int
    images: list[_Image]
    left_out: list[str]
    replaced: list[str]
    renamed: dict[str, str]
    forgotten: list[str]


def write_images(known: KnownImages, task: str, class_names: list[str], folder: Path) -> None:
    _write_record(known, folder / IMAGES)
    _write_table(known, task, class_names, folder / SPLITS)


def known_images(run: Run) -> KnownImages:
    """The images are read with the run's crop, at its size and at its scale."""
    path = run.folder / IMAGES
    if not path.exists():
        return _migrated(run)
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > _MOST_BYTES:
                raise ValueError("it is larger than 8 GB")
            return _read_record(arrays, path, run)
    except _DAMAGE as error:
        raise ElasticError(
            f"{path} is damaged: {brief(error)}. Restore it from a copy. Or remove it: the run then knows "
            f"its images from {SPLITS} and from the files that are still there."
        ) from error


def _write_record(known: KnownImages, path: Path) -> None:
    examples = known.examples
    ledger = examples.ledger
    images = [
        _Image(
            digest=digest,
            path=name if path_of(examples, index) else None,
            role=str(known.roles[index]),
            group=ledger.groups.get(name),
            family=ledger.families.get(name, digest),
            has_look=name in ledger.looks,
        )
        for index, (name, digest) in enumerate(zip(examples.names, examples.digests, strict=True))
    ]
    looks = [ledger.looks[name] for name in examples.names if name in ledger.looks]
    replaced = [digest for digest, _ in known.replaced]
    index = _Index(FORMAT_VERSION, images, list(known.left_out), replaced, known.renamed, known.forgotten)
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(
            file,
            index=np.frombuffer(json.dumps(msgspec.to_builtins(index)).encode(), np.uint8),
            labels=examples.labels,
            thumbnails=np.array([look.thumbnail for look in looks]),
            traits=np.array([look.traits for look in looks]),
            colours=np.array([look.colours for look in looks]),
            left_out=np.array(list(known.left_out.values())),
            replaced=np.array([label for _, label in known.replaced]),
        )


def _read_record(arrays: np.lib.npyio.NpzFile, path: Path, run: Run) -> KnownImages:
    text = arrays["index"].tobytes()
    document = parse_document(io.BytesIO(text), len(text), FORMAT_VERSION, f"file {path}")
    index = msgspec.convert(document, _Index)
    images = index.images
    labels = arrays["labels"]
    if len(labels) != len(images) or not {image.role for image in images} <= set(ROLES):
        raise ValueError("its lists do not agree")

    ledger = Ledger(ranges=dict(run.result.pixel_ranges), is_strict=False)
    names = [image.path or name_without_file(image.digest) for image in images]
    loaders: list[Loader] = [
        ImageFile(Path(image.path), run.settings.size, None, ledger.ranges, run.settings.crop)
        if image.path
        else no_file
        for image in images
    ]
    for name, image in zip(names, images, strict=True):
        ledger.digests[name] = image.digest
        ledger.families[name] = image.family
        if image.group:
            ledger.groups[name] = image.group
    looked_at = [name for name, image in zip(names, images, strict=True) if image.has_look]
    parts = [arrays[name] for name in ("thumbnails", "traits", "colours")]
    if looked_at and [part.shape[1:] for part in parts] != [part.shape for part in thumbnails.BLANK]:
        raise ValueError("its thumbnails have the wrong size")
    ledger.looks.update((name, Look(*look)) for name, *look in zip(looked_at, *parts, strict=True))
    return KnownImages(
        Examples(names, loaders, labels, ledger),
        np.array([image.role for image in images], ROLES.dtype),
        dict(zip(index.left_out, arrays["left_out"], strict=True)),
        list(zip(index.replaced, arrays["replaced"], strict=True)),
        index.renamed,
        index.forgotten,
    )


def _write_table(known: KnownImages, task: str, class_names: list[str], path: Path) -> None:
    """Of the images that have files, so that it is a data set. A taught image is still a test image."""
    listed = known.where((known.roles != EARLIER) & have_files(known.examples))
    examples = listed.examples
    if not len(examples):
        return
    is_taught = listed.roles == TAUGHT
    columns = {
        "path": list(examples.names),
        "label": [as_cell(text) for text in TASKS[task].texts(examples.labels, class_names)],
        "split": np.where(is_taught, TEST, listed.roles).tolist(),
    }
    if examples.ledger.groups:
        columns["group"] = [as_cell(examples.ledger.groups.get(name, "")) for name in examples.names]
    if is_taught.any():
        columns["taught"] = np.where(is_taught, "yes", "no").tolist()
    write_table(path, [list(columns), *zip(*columns.values(), strict=True)])


def _migrated(run: Run) -> KnownImages:
    """From the table's files that are still there. Of the other images, only the digests are known."""
    result = run.result
    task = TASKS[result.task]
    listed = listed_images(run.folder / SPLITS)
    restore(row.path for row in listed)
    rows = [row for row in listed if Path(row.path).is_file()]
    labels = labels_in(row.label for row in rows)
    groups = labels_in(row.group for row in rows)
    entries = [
        Entry(Path(row.path), labels[row.label], row.split, groups[row.group])
        for row in rows
        if labels[row.label]
    ]
    if not entries:
        return KnownImages.of_earlier(by_digest(run.trained_on))
    texts = sorted({entry.label for entry in entries})
    listing = Listing(texts, entries, [], result.task, mentioned=tuple(result.class_names))
    data = sources.from_listing(listing, run.settings.size)
    data = data.map(partial(cropped, crop=run.settings.crop))
    data.train.ledger.is_strict = False
    known = KnownImages.of(survey.surveyed(data, result.pixel_ranges))
    numbers = task.renumbered(known.examples.labels, data.class_names, result.class_names)
    known = replace(known, examples=replace(known.examples, labels=numbers))
    # A file that has changed since is another image.
    was_met = np.array([digest in run.trained_on for digest in known.examples.digests], bool)
    known = known.where(task.has_output(numbers) & (was_met != (known.roles == TEST)))
    return known.with_earlier(by_digest(run.trained_on))
