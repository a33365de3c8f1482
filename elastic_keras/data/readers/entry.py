"""From what the user typed to a listing of image files, or to a data set of the catalogue."""

import re
from dataclasses import replace
from pathlib import Path

from elastic_keras.data.decode import is_image
from elastic_keras.data.examples import Dataset
from elastic_keras.data.readers import catalogue, packed
from elastic_keras.data.readers.columns import Columns
from elastic_keras.data.readers.folders import read_folder
from elastic_keras.data.readers.listing import Listing
from elastic_keras.data.readers.published import ARCHIVES
from elastic_keras.data.readers.sheet import read_sheet
from elastic_keras.data.readers.table import read_tables
from elastic_keras.errors import ElasticError

_WORKBOOKS = (".xlsx", ".xls", ".xlsm", ".ods", ".numbers")


def read(name: str, data_dir: str | None, size: int, columns: Columns) -> Listing | Dataset:
    """Only the catalogue's data sets, which have no image files, need the `size`."""
    found = _find(name, data_dir, size, columns)
    return found if isinstance(found, Dataset) else replace(found, task=found.task or columns.task)


def _find(name: str, folder: str | None, size: int, columns: Columns) -> Listing | Dataset:
    data_dir = Path(folder).expanduser() if folder else None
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
    for path in ([data_dir / name] if data_dir else []) + [Path(name).expanduser()]:
        if path.is_file():
            return _read_file(path, data_dir, columns)
        if path.is_dir() and not catalogue.is_stored_in(path):
            return _read_folder(path, columns)
    if not re.fullmatch(r"[A-Za-z]\w*(/[\w.-]+)?(:[\d.*]+)?", name):
        raise ElasticError(
            f"Unknown data set: there is no folder '{name}', and no such file. Check the path."
        )
    if data_dir and not catalogue.is_stored_in(data_dir) and (data_dir / "train").is_dir():
        return read_folder(data_dir, columns)
    return catalogue.load(name, data_dir, size)


def _read_file(file: Path, images: Path | None, columns: Columns) -> Listing:
    if packed.is_packed(file):
        return _read_folder(packed.unpacked(file), columns)
    if file.suffix.lower() in _WORKBOOKS:
        raise ElasticError(f"{file} is a workbook. Save its sheet as UTF-8 CSV, and give that file.")
    if is_image(file):
        raise ElasticError(f"{file} is a single image. Give the folder that holds the classes' folders.")
    sheet = read_sheet(file, [folder for folder in (images, file.parent) if folder], columns.path)
    return read_tables([sheet], columns)


def _read_folder(folder: Path, columns: Columns) -> Listing:
    for archive in ARCHIVES.values():
        if root := archive.find(folder):
            return archive.listing(root)
    return read_folder(folder, columns)
