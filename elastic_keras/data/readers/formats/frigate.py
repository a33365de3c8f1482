"""The folder of one of Frigate's classification models.

`dataset/` has a folder for each class. `train/` is no split: it holds the images that are yet to be sorted.
"""

from pathlib import Path

from elastic_keras.data.readers.listing import Listing
from elastic_keras.data.readers.source import Source
from elastic_keras.data.readers.tagged import Tagged, listing_of
from elastic_keras.data.readers.walk import images_under, subfolders

_SCRATCH = "temp"  # whole frames, while Frigate collects examples


def read(source: Source) -> Listing | None:
    if not source.is_folder:
        return None
    top = source.folders.top
    if not (model := next(filter(_is_model, [source.path, top, top.parent]), None)):
        return None
    classes = [folder for folder in subfolders(model / "dataset") if folder.name != _SCRATCH]
    if any(map(subfolders, classes)):
        return None
    images = [Tagged(file, [folder.name]) for folder in classes for file in images_under(folder)]
    if not images or not all(image.path.is_relative_to(source.path) for image in images):
        return None
    return listing_of(images, source.columns, str(model / "dataset"), "the sorted images of a Frigate model")


def _is_model(folder: Path) -> bool:
    if not (folder / "dataset").is_dir():
        return False
    if (folder / ".training_metadata.json").exists():
        return True
    has_only_those = {sub.name for sub in subfolders(folder)} == {"dataset", "train"}
    return has_only_those and not subfolders(folder / "train")
