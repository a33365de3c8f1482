"""Where a page may go. The only file that one ever replaces is a page of ours, as we left it."""

import hashlib
import itertools
import os
from pathlib import Path

from elastic_keras.common import console
from elastic_keras.errors import ElasticError

REPORT = "report.html"
EVALUATION = "evaluation.html"

_START = (
    '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
    '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">\n"
)
_GENERATOR = '<meta name="generator" content="elastic-keras">'
_SEAL = "\n<!-- sha256 "
# Pages from before the seal are known by their start and by this.
_STYLE = "</title>\n<style>\nbody { font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: #fff;"


def sealed(page: str) -> str:
    """With a last line that shows whether anybody has changed it since."""
    return f"{page}{_SEAL}{hashlib.sha256(page.encode()).hexdigest()} -->\n"


def may_write(path: Path) -> bool:
    if not os.path.lexists(path):
        return True
    if not path.is_file() or not os.access(path, os.R_OK):
        return False
    with path.open(encoding="utf-8", errors="replace") as file:
        if file.read(len(_START)) != _START:
            return False
        page = _START + file.read()
    if _GENERATOR in page:
        return page == sealed(page.rpartition(_SEAL)[0])
    return _STYLE in page


def check_place(path: Path) -> None:
    if not may_write(path):
        raise ElasticError(
            f"{path} exists, and is not a page as elastic-keras wrote it. Choose another --out, or remove it."
        )


def place_in(folder: Path, name: str) -> Path:
    """The file of that name or, if it is somebody else's, the first numbered one that is not."""
    usual = folder / name
    numbered = (usual.with_stem(f"{usual.stem}-{number}") for number in itertools.count(2))
    return next(filter(may_write, itertools.chain([usual], numbered)))


def chosen_place(given: str | Path, name: str) -> Path:
    """A file that the user named is taken or refused. In a folder, the page gets a place by its `name`."""
    path = Path(given).expanduser()
    if not path.is_dir():
        check_place(path)
        return path
    place = place_in(path, name)
    if place.name != name:
        console.say(console.printable(f"{path / name} is not a page of ours, so this one goes to {place}."))
    return place
