"""`predict --maps`: a picture for each image, which shows where the model's answer comes from."""

import hashlib
import itertools
import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from elastic_keras.common.files import check_writable, replacing
from elastic_keras.common.geometry import Size
from elastic_keras.data.decode import UnreadableImageError, opened
from elastic_keras.data.examples import Examples
from elastic_keras.data.readers.walk import MAP_SUFFIX
from elastic_keras.data.sizes import own_pixels
from elastic_keras.deploy.models import Deployed
from elastic_keras.errors import ElasticError
from elastic_keras.tasks.forms import Answer
from elastic_keras.tasks.heat import Heat

_LONGEST_STEM = 160  # bytes, of a name's 255
_LONGEST_SIDE = 65500  # of a JPEG file


class Pictures:
    """Of these `examples`. For those without files, `photo_of` gives the whole pixels by index."""

    def __init__(
        self,
        folder: str | os.PathLike[str],
        model: Deployed,
        examples: Examples,
        photo_of: Callable[[int], np.ndarray] | None = None,
    ) -> None:
        self._folder = Path(folder).expanduser()
        check_writable(self._folder, "folder for the maps")
        self._model = model
        self._examples = examples
        self._photo_of = photo_of or partial(own_pixels, examples)
        self._top = os.path.commonpath([os.path.dirname(os.path.abspath(name)) for name in examples.names])
        self._contributions = None
        if not (model.task.method or model.task.has_boxes):
            if model.contributions is None:
                raise _no_map()
            self._contributions = model.contributions()

    def save(self, index: int, answer: Answer, logits: np.ndarray, heat: Heat | None) -> Path:
        """The answer's boxes are in shares. `heat` is the model's own map, if it gives one."""
        task = self._model.task
        about = self._model.about
        if self._contributions:
            weights = task.behind_answer(logits, about.thresholds)
            heat = self._contributions(self._examples.loaders[index](), weights)
        if heat is None and not task.has_boxes:
            raise _no_map()
        photo = self._photo_of(index)
        picture = Image.fromarray(photo)
        seen = about.crop.box(Size(*photo.shape[:2])) if about.crop else (0, 0, *picture.size)
        marked = task.marked(picture.crop(seen), answer, heat, about.class_names, about.thresholds)
        picture.paste(marked, seen)
        picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))

        name = Path(os.path.relpath(self._examples.names[index], self._top))
        digest = hashlib.sha256(os.fsencode(name) + photo.tobytes()).hexdigest()
        path = self._place(name, digest)
        with replacing(path) as unfinished:
            picture.save(unfinished, "JPEG", quality=90, comment=_comment(digest))
        return path

    def _place(self, name: Path, digest: str) -> Path:
        """The only file that a picture replaces is an earlier one of that very image."""
        whole_stem = "-".join([*name.parts[:-1], name.stem])
        stem = os.fsencode(whole_stem)[-_LONGEST_STEM:].decode(errors="ignore").lstrip(".")
        numbered = (f"{stem}-{digest[:6]}-{number}" for number in itertools.count(2))
        stems = itertools.chain([stem or "image", f"{stem}-{digest[:6]}"], numbered)
        paths = (self._folder / f"{each}{MAP_SUFFIX}" for each in stems)
        return next(path for path in paths if not os.path.lexists(path) or _is_picture_of(path, digest))


def _comment(digest: str) -> bytes:
    return f"elastic-keras map of {digest}".encode()


def _is_picture_of(path: Path, digest: str) -> bool:
    with suppress(UnreadableImageError), opened(path) as image:
        return image.info.get("comment") == _comment(digest)
    return False


def _no_map() -> ElasticError:
    return ElasticError("This export gives answers, but no map. To draw maps, give the run that made it.")
