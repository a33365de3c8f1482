"""A model that is replaced, without a gap, when its files are."""

import os
import threading
from pathlib import Path

import numpy as np

from elastic_keras import interpreter
from elastic_keras.common.console import printable, tell
from elastic_keras.common.stamps import Stamp, stamp_of
from elastic_keras.deploy.about import about_file, labels_file
from elastic_keras.deploy.models import Deployed, open_deployed
from elastic_keras.errors import brief
from elastic_keras.runs.results import HEAD, MODEL, PLACES, RESULT

LOOK_SECONDS = 1.0

_Stamps = list[Stamp | None]


class FollowedModel:
    """`current` is always a whole model. Inside `with`, a thread loads the next one while that one serves."""

    def __init__(self, name: str, callers: int = 1) -> None:
        """So many `callers` will ask it at once."""
        self.callers = callers
        self._path = Path(name).expanduser()
        self._tried = self._stamps()
        self.current = self._opened()
        self._closed = threading.Event()
        self._follower = threading.Thread(target=self._follow, name="model")

    def __enter__(self) -> "FollowedModel":
        self._follower.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._follower.join()

    def _follow(self) -> None:
        """Files that have changed since the last look may still be on their way."""
        before = self._tried
        while not self._closed.wait(LOOK_SECONDS):
            now = self._stamps()
            if now == before != self._tried:
                self._try(now)
            before = now

    def _try(self, stamps: _Stamps) -> None:
        self._tried = stamps
        try:
            model = self._opened()
        except Exception as error:  # whatever is wrong with the new model, the old one can go on
            tell(
                printable(f"warning: Keeping the old model, since the new one does not open: {brief(error)}")
            )
            return
        if self._stamps() == stamps:
            self.current = model
            tell(printable(f"Now using the new model in {self._path}."))

    def _opened(self) -> Deployed:
        """A model's first answer is slow, and shows whether it works."""
        with interpreter.for_callers(self.callers):
            model = open_deployed(self._place())
        model.serve(np.zeros((1, *model.size, 3), np.float32))
        return model

    def _place(self) -> Path:
        """A link to an export has its two small files beside it, or else beside its target."""
        is_described = about_file(self._path.absolute()).exists() or not self._path.is_symlink()
        return self._path if is_described else Path(os.path.realpath(self._path))

    def _stamps(self) -> _Stamps:
        place = self._place().absolute()
        folder = place.parent if place.name in (RESULT, MODEL) else place
        inside = [folder / name for name in (RESULT, MODEL, HEAD, PLACES, "saved_model.pb")]
        own = [] if place.is_dir() else [place]
        return [stamp_of(file) for file in (*own, *inside, about_file(place), labels_file(place))]
