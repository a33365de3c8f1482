"""sample.npz: some training images of a run that was made from arrays, for an export to be checked on."""

import zipfile
from pathlib import Path

import numpy as np

from elastic_keras.common.files import replacing
from elastic_keras.common.geometry import Size
from elastic_keras.data.examples import Examples
from elastic_keras.data.pixels import in_bytes
from elastic_keras.data.splits import balanced_order
from elastic_keras.errors import ElasticError, brief
from elastic_keras.runs.results import SAMPLE, Run

FORMAT_VERSION = 1
_MOST_IMAGES = 200
_MOST_BYTES = 2**25


def write_sample(train: Examples, size: Size, folder: Path) -> None:
    count = max(1, min(_MOST_IMAGES, _MOST_BYTES // (3 * size.pixels)))
    indices, pixels = next(train.batches(balanced_order(train.strata, 0)[:count], count))
    with replacing(folder / SAMPLE) as partial, partial.open("wb") as file:
        np.savez(file, format_version=FORMAT_VERSION, pixels=in_bytes(pixels), labels=train.labels[indices])


def read_sample(run: Run) -> Examples | None:
    """None for a run that has none."""
    path = run.folder / SAMPLE
    if not path.exists():
        return None
    size = run.settings.size
    try:
        with np.load(path, allow_pickle=False) as arrays:
            if arrays["format_version"] > FORMAT_VERSION:
                raise ValueError("a later release wrote it")
            if arrays.zip.getinfo("pixels.npy").file_size > 2 * max(_MOST_BYTES, 3 * size.pixels):
                raise ValueError("it is too large")
            pixels = arrays["pixels"]
            labels = arrays["labels"]
        if pixels.shape != (len(labels), *size, 3):
            raise ValueError("its images are not of the model's size")
    except (EOFError, KeyError, OSError, TypeError, ValueError, zipfile.BadZipFile) as error:
        raise ElasticError(f"Could not read {path}: {brief(error)}. Restore it from a copy.") from error
    return Examples.from_arrays(pixels, labels)
