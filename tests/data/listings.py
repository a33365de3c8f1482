"""What the readers make of some files."""

import json
from pathlib import Path

from elastic_keras.data import sources
from elastic_keras.data.readers import entry
from elastic_keras.data.readers.columns import Columns


def listing(name, data_dir=None, **columns):
    return entry.read(str(name), data_dir, 8, Columns(**columns))


def as_given(name, size=8, **options):
    """The data set, in the splits that its source has."""
    return sources.load(str(name), None, size, split="as given", needs_classes=False, **options)


def rows(name, data_dir=None, **columns):
    """Each image's split, name and label. It must be there, and be listed once."""
    entries = listing(name, data_dir, **columns).entries
    assert all(found.path.is_file() for found in entries)
    assert len({found.path for found in entries}) == len(entries)
    return {(found.split, found.path.name, found.label) for found in entries}


def write(file, content):
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Path(file).write_text(content if isinstance(content, str) else json.dumps(content), "utf-8")
    return Path(file)
