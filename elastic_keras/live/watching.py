"""A model's answer for each frame of a source, and the steadied state that follows from them."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from elastic_keras.common.console import printable, tell
from elastic_keras.common.crop import Crop
from elastic_keras.data.decode import UnreadableImageError
from elastic_keras.deploy.models import Deployed
from elastic_keras.deploy.predict import Prediction
from elastic_keras.device.boards import usable_cores
from elastic_keras.errors import ElasticError
from elastic_keras.live.following import FollowedModel
from elastic_keras.live.frames import Frame
from elastic_keras.live.sources import Source
from elastic_keras.live.steady import Steadier, Verdict

FORMAT_VERSION = 1
_MOST_CALLERS = 4  # each has a copy of the model


@dataclass(frozen=True)
class Sighting:
    """One frame, with the `model` that saw its `crop`, and that model's answer."""

    frame: Frame
    time: datetime
    model: Deployed
    crop: Crop | None
    logits: np.ndarray
    prediction: Prediction

    @property
    def verdict(self) -> Verdict:
        task = self.model.task
        answer = self.prediction.answer
        readings = task.readings(answer, self.model.about.class_names)
        return Verdict(task.state(answer), readings, bool(self.prediction.unknown))

    @property
    def is_doubtful(self) -> bool:
        return bool(self.model.task.are_doubtful(self.logits[None], self.model.about.thresholds)[0])

    def as_fields(self, state: str, kept: Path | None) -> dict[str, Any]:
        """As `--format json` prints it."""
        return {
            "format_version": FORMAT_VERSION,
            "frame": self.frame.number,
            "seconds": round(self.frame.seconds, 3),
            "time": self.time.isoformat(timespec="milliseconds"),
            "state": state,
            **self.prediction.as_fields(),
            "file": self.prediction.file or None,
            "kept": kept and str(kept),
        }


def callers_for(source: Source) -> int:
    """A video's frames are all there, so each core takes its own. Any other frame is wanted at once."""
    return min(usable_cores(), _MOST_CALLERS) if source.kind == "file" else 1


@dataclass(frozen=True)
class Watcher:
    """A `crop` takes the place of the model's own. The state changes after `steady` frames."""

    model: FollowedModel
    source: Source
    crop: Crop | None
    steady: int
    top: int

    def sightings(self, on_loss: Callable[[], None]) -> Generator[tuple[Sighting, Verdict], None, None]:
        """Each with the verdict that then holds, which starts afresh after a gap or with other classes."""
        steadier = Steadier(self.steady)

        def lost() -> None:
            steadier.reset()
            on_loss()

        outputs = None
        for sighting in filter(None, _mapped(self._seen, self.source.frames(lost), self.model.callers)):
            about = sighting.model.about
            if outputs != (about.task, about.class_names):
                outputs = about.task, about.class_names
                steadier.reset()
            yield sighting, steadier.add(sighting.verdict)

    def _seen(self, frame: Frame) -> Sighting | None:
        model = self.model.current
        about = model.about
        picture = frame.picture
        crop = self.crop or about.crop
        try:
            pixels = picture.fitted(model.size, about.pixel_ranges, crop)
        except UnreadableImageError as error:
            tell(printable(f"warning: Passed over {picture.file}: {error}."))
            return None
        [logits], unknown = model.on_batch(pixels[None])
        answer = model.task.answer(logits, about.class_names, about.thresholds, self.top)
        score = None if unknown is None else float(unknown[0])
        prediction = Prediction(str(picture.file or ""), answer.in_pixels(*picture.size, crop), score)
        return Sighting(frame, datetime.now().astimezone(), model, crop, logits, prediction)


def _mapped(
    see: Callable[[Frame], Sighting | None], frames: Iterator[Frame], threads: int
) -> Iterator[Sighting | None]:
    """In the frames' order. If those end in an error, it comes after the last of them."""
    if threads == 1:
        yield from map(see, frames)
        return
    pending: deque[Future[Sighting | None]] = deque()
    failure = None
    with ThreadPoolExecutor(threads) as pool:
        while True:
            try:
                pending.extend(
                    pool.submit(see, frame) for frame in islice(frames, 3 * threads - len(pending))
                )
            except ElasticError as error:
                failure = error
            if not pending:
                break
            yield pending.popleft().result()
    if failure:
        raise failure
