"""From what the user typed to a listing of image files, or to a data set of the catalogue."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from elastic_keras.common.geometry import Size
from elastic_keras.data.decode import is_image
from elastic_keras.data.examples import Dataset
from elastic_keras.data.readers import cache, catalogue, good_parts, packed, videos
from elastic_keras.data.readers.columns import Columns, task_suggested_by
from elastic_keras.data.readers.formats import FORMATS, parquet
from elastic_keras.data.readers.formats.published import ARCHIVES
from elastic_keras.data.readers.listing import Listing
from elastic_keras.data.readers.locate import NoImagesError
from elastic_keras.data.readers.source import Source
from elastic_keras.data.video import UnreadableVideoError, has_video_suffix
from elastic_keras.errors import ElasticError, warn

_CATALOGUE_NAME = re.compile(r"[A-Za-z]\w*(/[\w.-]+)?(:[\d.*]+)?")


def read(name: str, data_dir: str | None, size: Size | int, columns: Columns) -> Listing | Dataset:
    """Only the catalogue's data sets, which have no image files, need the `size`."""
    found = _find(name, Path(data_dir).expanduser() if data_dir else None, size, columns)
    if isinstance(found, Dataset):
        return found
    return replace(
        videos.with_frames(found), task=columns.task or found.task or task_suggested_by(found.form)
    )


def files_in(folder: Path, task: str | None = None) -> Listing:
    """Of a folder that is still being labelled. Each video is one entry."""
    return _read(Source(folder, None, Columns(task=task), is_unfinished=True))


def restore(paths: Iterable[str]) -> None:
    """Unpack again the archives and videos that these images came from, where the cache has lost them."""
    for archive in cache.archives_behind(paths):
        restore([str(archive)])  # a parquet file may itself have come in an archive
        with suppress(ElasticError, OSError, UnreadableVideoError):  # it is gone, so the images are too
            if packed.is_packed(archive):
                packed.unpacked(archive)
            elif has_video_suffix(archive.name):
                videos.sampled(archive)
            else:
                parquet.unpacked(archive)


def _find(name: str, data_dir: Path | None, size: Size | int, columns: Columns) -> Listing | Dataset:
    if not name.strip():
        raise ElasticError(
            "The data set's name is empty. Give a folder or a file; the current folder is '.'."
        )
    if data_dir and not data_dir.is_dir():
        raise ElasticError(f"--data_dir {data_dir} is not a folder. Point it at the extracted data.")
    archive = ARCHIVES.get(name)
    if data_dir and archive and (root := archive.find(data_dir)):
        return archive.listing(root)
    if name == "digits":  # a folder of that name is reached as ./digits
        return catalogue.digits(size)
    paths = [data_dir / name] if data_dir else []
    for path in [*paths, Path(name).expanduser()]:
        if path.is_file():
            return _read_file(path, data_dir, columns)
        if path.is_dir() and not catalogue.is_stored_in(path):
            images = None if path in paths else data_dir
            return _read(Source(path, images, columns))
    if not _CATALOGUE_NAME.fullmatch(name):
        raise ElasticError(
            f"Unknown data set: there is no folder '{name}', and no such file. Check the path."
        )
    if data_dir and not catalogue.is_stored_in(data_dir) and (data_dir / "train").is_dir():
        return _read(Source(data_dir, None, columns))
    return catalogue.load(name, data_dir, size)


def _read_file(file: Path, images: Path | None, columns: Columns) -> Listing:
    if packed.is_packed(file):
        return _read_archive(file, images, columns)
    if is_image(file) or has_video_suffix(file.name):
        kind = "video" if has_video_suffix(file.name) else "image"
        raise ElasticError(f"{file} is a single {kind}. Give the folder that holds the classes' folders.")
    source = Source(file, images, columns)
    if file.suffix.lower() == ".csv":  # such as a run's own table
        restore(line for table in source.tables for line in table.lines)
    return _read(source)


def _read_archive(file: Path, images: Path | None, columns: Columns) -> Listing:
    """Names that cannot be read do no harm, unless labels depend on them."""
    source = Source(packed.unpacked(file), images, columns, wrapper=file.name.partition(".")[0])
    if not any(packed.UNREADABLE_NAME in str(path) for path in source.files):
        return _read(source)
    refusal = ElasticError(
        f"Names in {file} are not in UTF-8, and it does not say which code page they are in. "
        "Unpack it on the computer that made it, and give the folder."
    )
    try:
        listing = _read(source)
    except ElasticError as error:
        raise refusal from error
    if any(packed.UNREADABLE_NAME in entry.label or not entry.path.exists() for entry in listing.entries):
        raise refusal
    return listing


def _read(source: Source) -> Listing:
    for read_format in FORMATS:
        try:
            listing = read_format(source)
        except NoImagesError as error:
            if not source.folders_suffice or read_format is FORMATS[-1]:
                raise
            warn(f"The folders name the classes. {error}")
            continue
        if listing:
            return good_parts.recognised(listing, source)
    raise AssertionError("the last format always answers")
