"""Label Studio's exports: JSON, JSON-MIN, CSV and TSV. They hold addresses of images, and no images."""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import unquote

import msgspec

from elastic_keras.data.decode import has_image_suffix
from elastic_keras.data.readers import table_files
from elastic_keras.data.readers.box_tables import warn_of_unused
from elastic_keras.data.readers.boxes.listing import listing_of_boxes
from elastic_keras.data.readers.boxes.shapes import Marked, Reading
from elastic_keras.data.readers.formats.label_studio_shapes import is_region, shapes_in, size_in
from elastic_keras.data.readers.listing import Listing
from elastic_keras.data.readers.locate import Locator
from elastic_keras.data.readers.names import split_named, tidy
from elastic_keras.data.readers.source import Source
from elastic_keras.data.readers.table_files import Table
from elastic_keras.data.readers.tagged import Tagged, listing_of
from elastic_keras.errors import ElasticError, brief, some, warn

_KIND = "Label Studio export"
_STORED = re.compile(r"/data/(upload/|local-files/?\?d=)")
_EXPORT_NAME = re.compile(r"project-\d+-at-[\d-]+-[0-9a-f]{8}\.json")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_OWN_TITLES = {"agreement", "annotation_id", "annotator", "created_at", "id", "lead_time", "updated_at"}
_MOST_LOOKED_AT = 20
_TITLE_LINES = 10


class _Region(msgspec.Struct):
    value: dict[str, Any] = {}
    from_name: str = ""
    original_width: Any = None
    original_height: Any = None


class _Annotation(msgspec.Struct):
    result: list[_Region] = []
    was_cancelled: bool = False
    ground_truth: bool = False


class _Task(msgspec.Struct):
    data: dict[str, Any]
    annotations: list[_Annotation] = []


class _Vote(NamedTuple):
    """One person's `answers` about an image, by question. It has none if nobody has labelled the image."""

    data: dict[str, Any]
    answers: dict[str, list[Any]] | None
    is_truth: bool = False


def read(source: Source) -> Listing | None:
    files = [file for file in source.markers(".json")[:_MOST_LOOKED_AT] if _is_export(file)]
    if files:
        file = _latest(files)
        return _listing(_json_votes(file), file, source)
    if not source.is_folder and source.path.suffix.lower() == ".json":
        return None
    exports = {table.file: table for table in source.tables if _header(table)}
    if not exports:
        return None
    file = _latest(list(exports))
    return _listing(list(map(_flat_vote, _records(exports[file]))), file, source)


def _is_export(file: Path) -> bool:
    """Create ML's files have annotations too, but neither data nor results."""
    if _EXPORT_NAME.match(file.name):
        return True
    start = table_files.start_of(file)
    keys = set(re.findall(r'"(\w+)"\s*:', start)) if re.search(r"(?m)^\s*\[", start[:200]) else set()
    return bool(
        keys & {"annotation_id", "lead_time"} or ("annotations" in keys and keys & {"data", "result"})
    )


def _latest(files: list[Path]) -> Path:
    """Each export holds a whole project, and has its date in its name."""
    projects = {file.name.partition("-at-")[0] for file in files}
    if len(projects) > 1 or len({file.name for file in files}) < len(files):
        raise ElasticError(f"There are several {_KIND}s: {some(list(map(str, files)))}. Give one of them.")
    return max(files, key=lambda file: file.name)


def _header(table: Table) -> tuple[int, str] | None:
    """Where the titles are and what parts them, if they or the addresses below them show an export."""
    for number, line in enumerate(table.lines[:_TITLE_LINES]):
        is_above_address = _STORED.search("".join(table.lines[number + 1 : number + 2]))
        for separator in table.separators.strip(" "):
            titles = {title.strip('" \r\n').lower() for title in line.split(separator)}
            has_own_titles = len(titles & {"annotation_id", "annotator", "lead_time"}) > 1
            if len(titles) > 1 and (has_own_titles or (is_above_address and not _STORED.search(line))):
                return number, separator
    return None


def _records(table: Table) -> Iterator[dict[str, Any]]:
    start, separator = _header(table) or (0, ",")
    rows = csv.reader(table.lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    try:
        titles = [tidy(title).lower() for title in next(rows)]
        for cells in rows:
            if "".join(cells).strip():
                yield dict(zip(titles, map(_parsed, cells), strict=True))
    except (csv.Error, ValueError):
        cause = ValueError(f"line {start + rows.line_num} is cut short, or has too many cells")
        raise table_files.damaged(table.file, _KIND, cause) from None


def _parsed(cell: str) -> Any:
    """A single choice is written as it is, and anything else as JSON."""
    if cell.startswith(("{", "[")):
        with suppress(msgspec.MsgspecError, RecursionError):
            return msgspec.json.decode(cell)
    return cell.strip()


def _json_votes(file: Path) -> list[_Vote]:
    records = table_files.json_in(file, list[dict[str, Any]], _KIND)
    if not any("data" in record for record in records):
        return list(map(_flat_vote, records))
    try:
        tasks = msgspec.convert(records, list[_Task], strict=False)
    except msgspec.ValidationError as error:
        raise table_files.damaged(file, _KIND, error) from error
    votes = []
    for task in tasks:
        votes.append(_Vote(task.data, None))
        for annotation in task.annotations:
            answers = defaultdict(list)
            for region in annotation.result:
                size = {"original_width": region.original_width, "original_height": region.original_height}
                answers[tidy(region.from_name).lower()].append(size | region.value)
            if not annotation.was_cancelled:
                votes.append(_Vote(task.data, answers, annotation.ground_truth))
    return votes


def _flat_vote(record: dict[str, Any]) -> _Vote:
    """A row mixes the task's data with the answers."""
    answers = {}
    for title, value in record.items():
        if title not in _OWN_TITLES and value not in ("", None) and not _image_in(value):
            answers[title.lower()] = value if isinstance(value, list) else [value]
    is_annotated = bool(answers or record.get("annotation_id"))
    return _Vote(record, answers if is_annotated else None)


def _image_in(value: Any) -> str | None:
    """The path in an address such as /data/local-files/?d=a%20b.jpg or https://host/a.jpg?key=1."""
    if not isinstance(value, str):
        return None
    path = value.partition("?d=")[2] or value.partition("?")[0]
    return unquote(re.sub(r"^\w+://", "/", path)) if has_image_suffix(path) else None


def _tags(value: Any) -> list[str] | None:
    """None for a shape, or for free text."""
    if not isinstance(value, dict):
        return [str(value)]
    if is_region(value):
        return None
    if isinstance(paths := value.get("taxonomy"), list):
        return [" / ".join(map(str, path)) if isinstance(path, list) else str(path) for path in paths]
    chosen = next((value[key] for key in ("choices", "number", "rating") if key in value), None)
    if chosen is None:
        return None
    return list(map(str, chosen)) if isinstance(chosen, list) else [str(chosen)]


def _question(votes: list[_Vote], file: Path, source: Source) -> str | None:
    """The one whose answers are the labels. None if the regions are."""
    given = [
        (name, value) for vote in votes for name, values in (vote.answers or {}).items() for value in values
    ]
    names = sorted({name for name, value in given if _tags(value) is not None})
    drawn = {name for name, value in given if is_region(value)}
    wanted = (source.columns.label or "").lower()
    if source.columns.form == "boxes" or wanted in drawn:
        return None
    if wanted in names:
        return wanted
    roles = {"split", "group", (source.columns.split or "").lower(), (source.columns.group or "").lower()}
    names = [name for name in names if name not in roles]
    if drawn and not names:
        return None
    if drawn:
        warn_of_unused(file)
    usual = [name for name in names if name in ("choice", "label")]
    names = usual if len(usual) == 1 else names
    if wanted or len(names) > 1:
        raise ElasticError(
            f"Cannot tell which question of {file} holds the labels. "
            f"Give --label_column one of: {some(names, 8)}."
        )
    return "".join(names)


class _Image(NamedTuple):
    path: Path
    votes: list[_Vote]
    split: str
    group: str


def _listing(votes: list[_Vote], file: Path, source: Source) -> Listing:
    question = _question(votes, file, source)
    images = _images(votes, file, source)
    if question is None:
        marked = [_marked(image, file) for image in images]
        return listing_of_boxes(source, Reading(marked, f"the {_KIND} {file}"))
    tagged = []
    disputed = []
    for path, its_votes, split, group in images:
        winners = _winners(its_votes, question)
        if len(winners) > 1:
            disputed.append(str(path))
        tagged.append(Tagged(path, winners[0] if len(winners) == 1 else None, split, group))
    if disputed:
        warn(f"In {file}, the annotators of {len(disputed)} image(s) are evenly divided: {some(disputed)}.")
    return listing_of(tagged, source.columns, str(file), f"a {_KIND}")


def _marked(image: _Image, file: Path) -> Marked:
    """No two people draw the same boxes, so the last annotation counts, unless one is the ground truth."""
    votes = [vote for vote in image.votes if vote.is_truth] or image.votes
    answers = next((vote.answers for vote in reversed(votes) if vote.answers is not None), None)
    regions = [value for values in (answers or {}).values() for value in values if is_region(value)]
    try:
        shapes = None if answers is None else shapes_in(regions)
    except (LookupError, TypeError, ValueError) as error:
        raise ElasticError(
            f"Cannot read a region of {image.path.name} in {file}: {brief(error)}. Draw it as a rectangle, "
            "a polygon, an ellipse or a key point."
        ) from error
    return Marked(image.path, file, shapes, size_in(regions), image.split, image.group)


def _images(votes: list[_Vote], file: Path, source: Source) -> list[_Image]:
    by_address = defaultdict[str, list[_Vote]](list)
    without_image = []
    for vote in votes:
        if address := next(filter(None, map(_image_in, vote.data.values())), None):
            by_address[address].append(vote)
        elif vote.answers:
            without_image.append(vote.data)
    if without_image:
        warn(
            f"Left out {len(without_image)} annotation(s) of {file} whose task names no image file, "
            f"such as {without_image[0]!r:.100}."
        )
    uploads = _Uploads(Locator(source.roots_for(file), searches=True), file)
    images = []
    for address, its_votes in by_address.items():
        data = {title.lower(): value for title, value in its_votes[0].data.items()}
        split = split_named(str(data.get((source.columns.split or "split").lower())))
        group = str(data.get((source.columns.group or "group").lower(), ""))
        images.append(_Image(uploads.find(address, split), its_votes, split, group))
    return images


def _winners(votes: list[_Vote], question: str) -> list[tuple[str, ...]]:
    """The answers that most people gave. One that is marked as the ground truth outranks all others."""
    counts = Counter[tuple[str, ...]]()
    for vote in [vote for vote in votes if vote.is_truth] or votes:
        if vote.answers is not None:
            tags = {tag for value in vote.answers.get(question, []) for tag in _tags(value) or []}
            counts[tuple(sorted(tags))] += 1
    most = max(counts.values(), default=0)
    return [tags for tags, count in counts.items() if count == most]


class _Uploads:
    """An upload gets a random prefix, its spaces become underscores, and it loses most other marks."""

    def __init__(self, locator: Locator, export: Path) -> None:
        self._locator = locator
        self._export = export
        self._originals = defaultdict[str, list[str]](list)
        for image in locator.images:
            self._originals[re.sub(r"[^-\w.]", "", tidy(image.name).replace(" ", "_"))].append(image.name)

    def find(self, address: str, split: str) -> Path:
        name = tidy(PurePosixPath(address).name)
        bare = _UPLOAD_PREFIX.sub("", name)
        spellings = [address, name, *self._originals.get(bare, []), bare]
        return self._locator.file(spellings, f"in {self._export}", split)
