"""What a kind of job must do, and what the page is told of its model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import Struct

from elastic_keras.runs.results import Run
from elastic_keras.tasks.detection.text import Box
from elastic_keras.tasks.forms import Answer, Guess
from elastic_keras.teach.labelling import Labelling
from elastic_keras.teach.notes import Notes
from elastic_keras.teach.photos import Album, Framing, Sight


class Score(Struct, kw_only=True):
    """`words` say what the `value` rests on, or why it is withheld. More drawn photos may sharpen it."""

    words: str
    title: str = ""
    value: float | None = None
    interval: list[float] | None = None
    weakness: str = ""
    lacks_draws: bool = False


class Reply(Struct, kw_only=True):
    """The model's answer for one picture. `overlay` is that picture with the answer drawn on it, as JPEG."""

    answer: Answer
    is_unknown: bool = False
    threshold: float | None = None
    overlay: bytes | None = None


@dataclass(frozen=True, kw_only=True)
class Lesson:
    """What was learnt from one labelling. Photos go by their names, the most wanted or doubted first.

    A labelled photo's `guess` is made without its label, and its `guessed_boxes` are those that it seems to
    lack. `remembered` counts each class's images in the run that teaching started from. Any thread may call
    the functions.
    """

    score: Score
    guess: Callable[[str], Guess | None] = lambda _: None
    guessed_boxes: Callable[[str], list[Box] | None] = lambda _: None
    reply: Callable[[Sight], Reply] | None = None
    unsure: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    remembered: Mapping[str, int] = field(default_factory=dict)


class Job(ABC):
    """One thread makes it and calls it. Making it may take long.

    It may keep files in `scratch`. It adds the photos that prove `unreadable` there, by their keys.
    """

    @abstractmethod
    def __init__(self, notes: Notes, framing: Framing, scratch: Path, unreadable: dict[str, str]) -> None: ...

    @staticmethod
    @abstractmethod
    def check_run(run: Run) -> None:
        """Refuse a run of this job's task that teaching cannot start from."""

    @staticmethod
    def begun(labelling: Labelling) -> Labelling:
        """With any classes that the job needs."""
        return labelling

    def must_load(self, labelling: Labelling, album: Album) -> bool:
        """Whether `study` will now have to get a network ready, which may take long."""
        return False

    @abstractmethod
    def study(self, labelling: Labelling, album: Album) -> int:
        """Run a few photos through the network, so that labels need not wait. Returns how many were due."""

    @abstractmethod
    def learn(self, labelling: Labelling, album: Album) -> Lesson:
        """From the photos that it has studied."""
