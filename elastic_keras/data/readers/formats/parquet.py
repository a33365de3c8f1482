"""Parquet files that hold images, as Hugging Face's `datasets` writes them.

An image is a struct of its `bytes` and its `path`. The names of numbered classes are in the schema's
metadata, and the split is in the name of the file or of its folder. The images go into the cache.
"""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from elastic_keras.data.decode import has_image_suffix
from elastic_keras.data.readers import cache, table_files
from elastic_keras.data.readers.columns import LABEL_TITLES
from elastic_keras.data.readers.listing import Form, Listing
from elastic_keras.data.readers.masks import sounds_like_mask
from elastic_keras.data.readers.names import split_in, split_named, words
from elastic_keras.data.readers.source import Source
from elastic_keras.data.readers.tagged import Tagged, listing_of, mentioning
from elastic_keras.errors import ElasticError, some

SUFFIX = ".parquet"
MAX_GROUP_BYTES = 10**9  # a group of rows may have to be in memory as a whole
_BATCH_BYTES = 2**27
_MOST_IN_A_BATCH = 64
_LONGEST_LABEL = 1000


def read(source: Source) -> Listing | None:
    files = source.markers(SUFFIX)
    if (
        not files
        or source.has_class_folders
        or (source.is_folder and source.tables and source.folders.places)
    ):
        return None
    variants = {file.parent.parent if _folder_split(file) else file.parent for file in files}
    if len(variants) > 1:
        listed = some(sorted(map(str, variants)))
        raise ElasticError(f"{source.path} holds several versions of a data set: {listed}. Give one of them.")
    images: list[Tagged] = []
    offered: list[str] = []
    form: Form | None = None
    for file in files:
        with _opened(file) as parquet:
            column = _label_column(file, parquet, source)
            if "list<" in str(parquet.schema_arrow.field(column).type):
                form = "list"
            names = _class_names(parquet).get(column, [])
            images += _rows(file, parquet, column, names, source)
        offered += names
    origin = some(list(map(str, files)))
    return mentioning(listing_of(images, source.columns, origin, "a data set in parquet", form), offered)


def unpacked(file: Path) -> Path:
    """A folder of its images. Each one's name starts with the number of its row."""
    return cache.copy_of(file, _write_images)


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    try:
        import pyarrow.parquet
    except ImportError as error:
        raise ElasticError(f"{file} needs an extra: pip install 'elastic-keras[parquet]'") from error
    try:
        with pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False) as parquet:
            if max(_group_sizes(parquet), default=0) > MAX_GROUP_BYTES:
                raise ElasticError(
                    f"{file} has a group of rows of over {MAX_GROUP_BYTES / 1e9:g} GB. "
                    "Save it in smaller groups."
                )
            yield parquet
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise table_files.damaged(file, "parquet file", error) from error


def _group_sizes(parquet: Any) -> list[int]:
    return [parquet.metadata.row_group(number).total_byte_size for number in range(parquet.num_row_groups)]


def _records(parquet: Any, columns: list[str]) -> Iterator[dict[str, Any]]:
    """A value that is stored once may fill every row, so the group's size bounds each row's."""
    rows = _BATCH_BYTES // max([1, *_group_sizes(parquet)])
    for batch in parquet.iter_batches(
        min(max(rows, 1), _MOST_IN_A_BATCH), columns=columns, use_threads=False
    ):
        yield from batch.to_pylist()


def _image_columns(parquet: Any) -> list[str]:
    """Photos before masks."""
    kinds = {field.name: str(field.type) for field in parquet.schema_arrow}
    found = [name for name, kind in kinds.items() if re.match(r"(large_)?binary|struct<.*\bbytes: ", kind)]
    return sorted(found, key=sounds_like_mask)


def _class_names(parquet: Any) -> dict[str, list[str]]:
    """For each column of numbered classes, or of lists of them."""
    try:
        features = json.loads(parquet.schema_arrow.metadata[b"huggingface"])["info"]["features"]
        found = {}
        for column, feature in features.items():
            inner = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
            if isinstance(inner.get("names"), list):
                found[column] = list(map(str, inner["names"]))
        return found
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):  # another program wrote it
        return {}


def _label_column(file: Path, parquet: Any, source: Source) -> str:
    images = _image_columns(parquet)
    if not images:
        raise ElasticError(f"{file} has no column of images. If it lists files, save it as CSV.")
    kinds = {field.name: str(field.type) for field in parquet.schema_arrow if field.name not in images}
    plain = [
        name for name, kind in kinds.items() if not re.search("struct|map|list<.*list<|bbox", kind + name)
    ]
    if source.columns.label:
        choices = [[name for name in plain if name.lower() == source.columns.label.lower()]]
    else:
        choices = [[name for name in plain if " ".join(words(name)) in titles] for titles in LABEL_TITLES]
        choices.append([name for name in plain if name in _class_names(parquet)])
    found = next(filter(None, choices), [])
    has_boxes = any(re.search("bbox|boxes", name + kind) for name, kind in kinds.items())
    if has_boxes and (not found or "list<" in kinds[found[0]]):
        raise ElasticError(
            f"{file} holds bounding boxes, which are not read from parquet. Save its images, and their boxes "
            "in COCO's format or in a table with a row for each."
        )
    if not found and len(images) > 1:
        raise ElasticError(f"{file} pairs its photos with masks or other images, and gives them no classes.")
    if not found and not source.columns.label and len(plain) == 1:
        found = plain
    if len(found) != 1:
        raise ElasticError(
            f"Cannot tell which column of {file} holds the labels; candidates: {some(plain, 8) or 'none'}. "
            "Name it with --label_column."
        )
    return found[0]


def _folder_split(file: Path) -> str:
    return split_named(file.parent.name)


def _rows(file: Path, parquet: Any, column: str, names: list[str], source: Source) -> Iterator[Tagged]:
    paths = {int(path.name.partition("-")[0]): path for path in unpacked(file).glob("[0-9]*")}
    usual_split = split_in(re.sub(r"-\d{5}-of-.*", "", file.stem)).split or _folder_split(file)
    split_column = source.columns.split or "split"
    group_column = source.columns.group or "group"
    wanted = {column, split_column, group_column}.intersection(parquet.schema_arrow.names)
    for number, record in enumerate(_records(parquet, sorted(wanted))):
        if max(len(str(value)) for value in record.values()) > _LONGEST_LABEL:
            raise ElasticError(f"Row {number + 1} of {file} has a long text for a label. See --label_column.")
        if number not in paths:
            raise ElasticError(
                f"Row {number + 1} of {file} holds no image. Export it with its images embedded."
            )
        split = split_named(str(record.get(split_column))) or usual_split
        group = record.get(group_column)
        yield Tagged(
            paths[number], _tags(record[column], names, file), split, "" if group is None else str(group)
        )


def _tags(value: Any, names: list[str], file: Path) -> list[str] | None:
    """A class of -1 marks a test image whose answer is withheld."""
    values = value if isinstance(value, list) else [value]
    if any(item is None or item != item or (names and item == -1) for item in values):
        return None
    if not names:
        return list(map(str, values))
    if odd := [item for item in values if item not in range(len(names))]:
        raise ElasticError(f"{file} has the class {odd[0]}, but only {len(names)} names. Export it again.")
    return [names[int(item)] for item in values]


def _write_images(file: Path, folder: Path, room: cache.Room) -> None:
    with _opened(file) as parquet:
        rows = parquet.metadata.num_rows
        declared = sum(_group_sizes(parquet))
        room.check(rows, declared)
        written = 0
        column = _image_columns(parquet)[0]
        for number, record in enumerate(_records(parquet, [column])):
            image = record[column] if isinstance(record[column], dict) else {"bytes": record[column]}
            if isinstance(content := image.get("bytes"), bytes):
                room.take(len(content))
                written += len(content)
                if written > 2 * declared:  # an image that many rows repeat is stored and declared once
                    room.check(rows, written * rows // (number + 1))
                name = PurePosixPath(str(image.get("path"))).name
                safe = (
                    re.sub(r"[^-\w.]", "_", name, flags=re.ASCII)[-100:]
                    if has_image_suffix(name)
                    else "image"
                )
                (folder / f"{number:06}-{safe}").write_bytes(content)
