"""Labels in a CSV file, as spreadsheets save it: one row per image, with its path and its class."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable
from functools import cache
from pathlib import Path, PurePosixPath

from charset_normalizer import from_bytes

from elastic_keras.data.decode import SUFFIXES
from elastic_keras.data.layouts import SPLIT_NAMES, Files, Listing, class_name
from elastic_keras.errors import ElasticError, some, warn

_SEPARATORS = ",;\t|"
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
_LABEL_TITLES = ("label", "labels", "class", "class name", "category", "target")
_SPLIT_TITLES = ("split", "set", "subset")
_SAMPLED_ROWS = 200
_LAYOUT = "Give it two columns, path and label, with paths relative to the file or to --data_dir."

Rows = list[list[str]]


def read_table(file: Path, images: Path | None) -> Listing:
    """`images` is the folder that relative paths start from. By default it is the file's own."""
    locate = _locator([folder for folder in (images, file.parent) if folder])

    def is_path(cell: str) -> bool:
        return PurePosixPath(cell).suffix.lower() in SUFFIXES or locate(cell).is_file()

    rows, path_column = _parse(file, is_path, lambda cell: locate(cell).is_file())
    first = next(number for number, row in enumerate(rows) if is_path(row[path_column]))
    titled = [row for row in rows[:first] if row[path_column] and sum(map(bool, row)) > 1]
    titles = titled[-1] if titled else [""] * len(rows[0])
    body = [row for row in rows[first:] if any(row) and row != titles]
    if strays := [" ".join(row).strip() for row in body if not is_path(row[path_column])]:
        warn(f"Ignored {len(strays)} row(s) of {file} that name no image: {some(strays)}.")
    body = [row for row in body if is_path(row[path_column])]
    label_column, split_column = _columns(file, titles, body, path_column)

    splits: dict[str, Files] = {"train": []}
    skipped = {}
    for row in body:
        path, split = (
            locate(row[path_column]),
            "train" if split_column is None else row[split_column] or "train",
        )
        if split.lower() not in SPLIT_NAMES:
            raise ElasticError(f"{file} puts {path} in the split '{split}'. Use train, validation or test.")
        if row[label_column]:
            splits.setdefault(SPLIT_NAMES[split.lower()], []).append((path, class_name(row[label_column])))
        else:
            skipped[str(path)] = "it has no label"
    # Sorted and without repeats, so that the order of the rows does not change the splits.
    splits = {split: sorted(set(files)) for split, files in splits.items()}
    return Listing(sorted({label for files in splits.values() for _, label in files}), splits, skipped)


def _parse(file: Path, is_path: Callable[[str], bool], exists: Callable[[str], bool]) -> tuple[Rows, int]:
    """The rows, under the separator that turns most cells into paths; and the column of those cells."""
    text = from_bytes(file.read_bytes(), cp_isolation=_ENCODINGS, threshold=1).best()
    candidates = []
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(str(text or ""), None), delimiter=separator, skipinitialspace=True)
        try:
            rows = [[cell.strip("\ufeff\0").strip() for cell in row] for row in reader]
        except csv.Error:
            continue
        width = max(map(len, rows), default=0)
        rows = [row + [""] * (width - len(row)) for row in rows]
        for column in range(width if width > 1 else 0):
            cells = [row[column] for row in rows if row[column]][:_SAMPLED_ROWS]
            candidates.append(((sum(map(exists, cells)), sum(map(is_path, cells))), rows, column))
    (found, named), rows, column = max(candidates, key=lambda c: c[0], default=((0, 0), [], 0))
    if not named:
        raise ElasticError(f"{file} is not a CSV file of image paths and labels. {_LAYOUT}")
    if not found:
        example = next(row[column] for row in rows if is_path(row[column]))
        raise ElasticError(f"The images that {file} lists are not there, such as '{example}'. {_LAYOUT}")
    return rows, column


def _columns(file: Path, titles: list[str], body: Rows, path_column: int) -> tuple[int, int | None]:
    """The label's column, and the split's if there is one."""
    words = [re.sub(r"[\s_-]+", " ", title.lower()) for title in titles]
    values = {c: {row[c].lower() for row in body} - {""} for c in range(len(titles)) if c != path_column}
    others = [column for column, found in values.items() if found]
    named = [column for column in others if words[column] in _LABEL_TITLES]
    splits = [
        column
        for column in others
        if len(others) > 1 and column not in named
        if words[column] in _SPLIT_TITLES or values[column] <= set(SPLIT_NAMES)
    ]
    labels = named or [column for column in others if column not in splits[:1]]
    if len(labels) > 1:  # row numbers and remarks differ in every row, and classes do not
        labels = [column for column in labels if len(values[column]) < len(body)] or labels
    if len(labels) != 1:
        found = some([f"'{titles[column] or body[0][column]}'" for column in labels], 5) or "none"
        raise ElasticError(
            f"Cannot tell which column of {file} holds the labels; candidates: {found}. "
            "Title that column, and no other, 'label'."
        )
    return labels[0], splits[0] if splits else None


def _locator(roots: list[Path]) -> Callable[[str], Path]:
    """From a cell to its file, or to where the file should be."""

    def folded(name: str) -> str:
        return unicodedata.normalize("NFC", name).casefold()

    @cache
    def entries(folder: Path) -> dict[str, Path]:
        return {folded(path.name): path for path in folder.iterdir()} if folder.is_dir() else {}

    def follow(path: Path, parts: tuple[str, ...]) -> Path:
        for part in parts:  # Windows and macOS ignore letter case
            path = path / part if (path / part).exists() else entries(path).get(folded(part), path / part)
        return path

    @cache
    def locate(cell: str) -> Path:
        parts = PurePosixPath(cell.replace("\\", "/")).parts
        # An absolute path from another machine is matched by its longest tail that exists here.
        tails = range(1, len(parts)) if re.match(r"[A-Za-z]:[\\/]|[\\/]", cell) else [0]
        try:
            for path in (root / cell for root in roots):
                if path.is_file():
                    return path
            found = (follow(root, parts[tail:]) for tail in tails for root in roots)
            return next((path for path in found if path.is_file()), roots[0].joinpath(*parts))
        except (OSError, ValueError):  # too long to be a path, say
            return roots[0] / "?"

    return locate
