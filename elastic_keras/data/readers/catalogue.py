"""Data sets that have a name and no image files: scikit-learn's digits, and tensorflow-datasets'."""

import io
import os
import sys
from contextlib import redirect_stdout, suppress
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from elastic_keras.common.geometry import Size
from elastic_keras.data.decode import SpooledImage
from elastic_keras.data.examples import Dataset, Examples
from elastic_keras.data.readers.formats.published import ARCHIVES
from elastic_keras.data.spool import Spool
from elastic_keras.errors import ElasticError, brief, suggestion

_CONNECT_SECONDS = 5
_SILENCE_SECONDS = 15


def digits(size: Size | int) -> Dataset:
    try:
        from sklearn.datasets import load_digits
    except ImportError as error:
        raise ElasticError(
            "The digits come with scikit-learn. Install the extra 'demo', or run: pip install scikit-learn"
        ) from error
    found = load_digits()
    spool = Spool()
    loaders = []
    for image in found.images:
        file = io.BytesIO()
        Image.fromarray(np.round(image * 255 / 16).astype(np.uint8)).save(file, "BMP")
        loaders.append(SpooledImage(spool, spool.add(file.getvalue()), size))
    examples = Examples([f"digits/{i}" for i in range(len(loaders))], loaders, found.target)
    return Dataset([str(digit) for digit in found.target_names], examples, None, None)


def is_stored_in(folder: Path) -> bool:
    """Whether it is a tensorflow-datasets directory."""
    return any(next(folder.glob("*/" * depth + "dataset_info.json"), None) for depth in range(3))


def _tfds() -> Any:
    # Left on, its look-ups in Google's storage retry for minutes on a machine that is offline.
    os.environ.setdefault("NO_GCE_CHECK", "true")
    try:
        import tensorflow_datasets as tfds

        tfds.core.utils.gcs_utils._is_gcs_disabled = True
    except (AttributeError, ImportError) as error:
        raise ElasticError(
            f"tensorflow-datasets does not load: {brief(error)}\n"
            "With TensorFlow 2.16, run: pip install tensorflow-metadata==1.16.1. Or give a folder of images."
        ) from error
    return tfds


@cache
def _make_downloads_fail_soon() -> None:
    """Left alone, a download retries for minutes, and never gives up on a host that is silent."""
    with suppress(AttributeError, ImportError):  # these are internal, and may move
        downloader: Any = import_module("tensorflow_datasets.core.download.downloader")
        limits = _CONNECT_SECONDS, _SILENCE_SECONDS
        downloader._open_with_requests = partial(downloader._open_with_requests, timeout=limits)
        downloader.MAX_RETRIES = 0


def _address(error: BaseException | None) -> str:
    """' from URL', where the error or one of its causes knows that."""
    while error and not getattr(getattr(error, "request", None), "url", None):
        error = error.__cause__ or error.__context__
    return f" from {error.request.url}" if error else ""  # type: ignore[attr-defined]


def load(name: str, data_dir: Path | None, size: Size | int) -> Dataset:
    tfds = _tfds()
    builder = _builder(name, data_dir)
    features = builder.info.features
    image, label = _keys(builder.info.supervised_keys)
    for key, kind in ((image, tfds.features.Image), (label, tfds.features.ClassLabel)):
        if (
            not isinstance(features, tfds.features.FeaturesDict)
            or key not in features
            or not isinstance(features[key], kind)
        ):
            raise ElasticError(f"'{name}' is not a set of images with one class each. Choose one that is.")

    spool = Spool()  # record files can only be read in sequence
    splits = {}
    try:
        if not builder.is_prepared():
            _make_downloads_fail_soon()
            with redirect_stdout(sys.stderr):
                builder.download_and_prepare(
                    download_config=tfds.download.DownloadConfig(try_download_gcs=False)
                )
        for split in {"train", "validation", "test"} & set(builder.info.splits):
            records = builder.as_dataset(
                split=split,
                decoders={image: tfds.decode.SkipDecoding()},
                read_config=tfds.ReadConfig(try_autocache=False),
            ).map(lambda record: (record[image], record[label]))
            # A label of -1 marks a test split whose answers are withheld.
            rows = [(spool.add(data), y) for data, y in records.as_numpy_iterator() if y >= 0]
            if rows:
                splits[split] = Examples(
                    [f"{name}/{split}/{i}" for i in range(len(rows))],
                    [SpooledImage(spool, place, size) for place, _ in rows],
                    np.array([y for _, y in rows]),
                )
    except Exception as error:  # each data set's own download code can raise anything
        archive = ARCHIVES.get(name.partition(":")[0])
        where = (
            f"the extracted archive ({archive.contents})" if archive else "a tensorflow-datasets directory"
        )
        raise ElasticError(
            f"Could not download or read '{name}'{_address(error)}: {brief(error)}\n"
            f"Fetch it elsewhere, and point --data_dir at {where}."
        ) from error
    if "train" not in splits:
        raise ElasticError(f"'{name}' has no labelled 'train' split. Choose a data set that has one.")
    return Dataset(list(features[label].names), splits["train"], splits.get("validation"), splits.get("test"))


def _keys(supervised: Any) -> tuple[str, str]:
    """Of the image and of the label."""
    if supervised and len(supervised) == 2 and all(isinstance(key, str) for key in supervised):
        return supervised[0], supervised[1]
    return "image", "label"


def _builder(name: str, data_dir: Path | None) -> Any:
    tfds = _tfds()
    try:
        if data_dir and (data_dir / "dataset_info.json").is_file():
            return tfds.builder_from_directory(data_dir)
        return tfds.builder(name, data_dir=data_dir)
    except tfds.core.registered.DatasetNotFoundError as error:
        known = ["digits", *tfds.list_builders(with_community_datasets=False)]
        raise ElasticError(
            f"Unknown data set '{name}'.{suggestion(name, known)} "
            "Give a folder of images, 'digits', or a tensorflow-datasets name."
        ) from error
    except Exception as error:  # as above
        raise ElasticError(
            f"Could not open the data set '{name}': {brief(error)}\nCheck its name."
        ) from error
