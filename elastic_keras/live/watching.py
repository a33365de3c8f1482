"""A model's answer for each frame of a source, and the steadied state that follows from them."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from elastic_keras.common.console import printable, tell
from elastic_keras.common.crop import Crop
from elastic_keras.data.decode import UnreadableImageError
from elastic_keras.deploy.models import Deployed
from elastic_keras.deploy.predict import Prediction
from elastic_keras.live.following import FollowedModel
from elastic_keras.live.frames import Frame
from elastic_keras.live.sources import Source
from elastic_keras.live.steady import Steadier, Verdict

FORMAT_VERSION = 1
_AHEAD = 4


@dataclass(frozen=True)
class Sighting:
    """One frame, with the `model` that saw its `crop`. `steady` is the verdict that holds after it."""

    frame: Frame
    time: datetime
    model: Deployed
    crop: Crop | None
    logits: np.ndarray
    prediction: Prediction
    steady: Verdict

    @property
    def is_doubtful(self) -> bool:
        return bool(self.model.task.are_doubtful(self.logits[None], self.model.about.thresholds)[0])

    def as_fields(self) -> dict[str, Any]:
        """As `--format json` prints it."""
        return {
            "format_version": FORMAT_VERSION,
            "frame": self.frame.number,
            "seconds": round(self.frame.seconds, 3),
            "time": self.time.isoformat(timespec="milliseconds"),
            "state": self.steady.state,
            **self.prediction.as_fields(),
            "file": self.prediction.file or None,
        }


class _Input(NamedTuple):
    """A frame as that model takes it. The next frame may have another model."""

    frame: Frame
    model: Deployed
    crop: Crop | None
    pixels: np.ndarray


@dataclass(frozen=True)
class Watcher:
    """A `crop` takes the place of the model's own. The state changes after `steady` frames."""

    model: FollowedModel
    source: Source
    crop: Crop | None
    steady: int
    top: int

    def sightings(self, on_loss: Callable[[], None]) -> Generator[Sighting, None, None]:
        """After a gap, and with a model of other classes, the state starts afresh."""
        steadier = Steadier(self.steady)

        def lost() -> None:
            steadier.reset()
            on_loss()

        inputs = self._inputs(self.source.frames(lost))
        outputs = None
        for frame, model, crop, pixels in inputs if self.source.kind == "live" else _ahead(inputs):
            about = model.about
            if outputs != (about.task, about.class_names):
                outputs = about.task, about.class_names
                steadier.reset()
            [logits], unknown = model.on_batch(pixels)
            answer = model.task.answer(logits, about.class_names, about.thresholds, self.top)
            answer = answer.in_pixels(*frame.picture.size, crop)
            score = None if unknown is None else float(unknown[0])
            prediction = Prediction(str(frame.picture.file or ""), answer, score)
            readings = model.task.readings(answer, about.class_names)
            steady = steadier.add(Verdict(model.task.state(answer), readings, bool(prediction.unknown)))
            yield Sighting(frame, datetime.now().astimezone(), model, crop, logits, prediction, steady)

    def _inputs(self, frames: Iterator[Frame]) -> Iterator[_Input]:
        for frame in frames:
            model = self.model.current
            crop = self.crop or model.about.crop
            try:
                pixels = frame.picture.fitted(model.size, model.about.pixel_ranges, crop)
            except UnreadableImageError as error:
                tell(printable(f"warning: Passed over {frame.picture.file}: {error}."))
                continue
            yield _Input(frame, model, crop, pixels[None].astype(np.float32))


def _ahead(inputs: Iterator[_Input]) -> Iterator[_Input]:
    """The next few are made in a thread, while the model is busy. A live source would only lag by that."""
    maker = ThreadPoolExecutor(1)
    try:
        pending = deque(maker.submit(next, inputs, None) for _ in range(_AHEAD))
        while made := pending.popleft().result():
            pending.append(maker.submit(next, inputs, None))
            yield made
    finally:
        maker.shutdown(wait=False, cancel_futures=True)  # its thread ends when the source is closed
