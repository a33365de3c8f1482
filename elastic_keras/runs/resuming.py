"""Set up a run's session from --resume and --plan, and stop it cleanly on a signal."""

import signal
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import msgspec

import elastic_keras
from elastic_keras.common import console
from elastic_keras.common.clock import Clock
from elastic_keras.common.packing import as_tree, from_tree
from elastic_keras.common.units import format_duration
from elastic_keras.data import survey
from elastic_keras.data.examples import Dataset
from elastic_keras.errors import ElasticError, some, warn
from elastic_keras.migrations import checkpoints as earlier_checkpoints
from elastic_keras.networks.network import Network
from elastic_keras.recipes.options import PAPER_EPOCHS
from elastic_keras.recipes.problem import Problem
from elastic_keras.records.plan import MadeFor
from elastic_keras.runs import identity
from elastic_keras.runs.folder import Outputs
from elastic_keras.runs.results import Run
from elastic_keras.runs.settings import Settings
from elastic_keras.session.checkpoints import Saved
from elastic_keras.session.session import Session

_TITLES = {"batch_size": "the batch size", "images": "the number of images", "outline": "the model's outline"}


@dataclass
class _Identity:
    """What a checkpoint was made from, and the `warnings` and `skipped` files of its run so far."""

    settings: dict[str, Any]
    warnings: list[str] = field(default_factory=list)
    data: dict[str, dict[str, list]] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    weights: int | None = None


class Resumption:
    """A session, and checks that this run is the one that its checkpoint and its plan were made for."""

    def __init__(self, settings: Settings, outputs: Outputs, clock: Clock, warnings: list[str]) -> None:
        """The list of `warnings` is saved as it grows, and gains those of the interrupted run."""
        self._settings = settings
        self._folder = outputs.folder
        self._now = _Identity(settings.recorded(), warnings)
        self._then: _Identity | None = None
        checkpoints = outputs.checkpoints
        found = checkpoints.read() if settings.resume else None
        if not found and checkpoints.numbers():
            warn("No checkpoint is whole, so the run starts afresh.")
        parts = earlier_checkpoints.parts_of(found) if found else None
        self.session = Session(clock, checkpoints, settings.checkpoint_every, parts)
        self.session.attach(identity.PART, self)
        if settings.plan:
            _repeat(settings.plan, self.session)

    def state(self) -> Saved:
        return as_tree(self._now)

    def restore(self, state: Saved) -> None:
        self._then = from_tree(state, _Identity)
        self._now.warnings += [text for text in self._then.warnings if text not in self._now.warnings]
        identity.refuse(
            identity.setting_differences(self._then.settings, self._settings), self._folder, "settings"
        )
        console.say(f"Resuming {self._folder}, after {format_duration(self.session.clock())} of training.")

    def check_data(self, data: Dataset) -> None:
        self._now.data = survey.outline(data)
        self._now.skipped = data.train.ledger.skipped
        if self._then:
            identity.refuse(identity.data_differences(self._then.data, self._now.data), self._folder, "data")
            # Files that broke only when decoded were left out of the order of examples, and must be again.
            known = {name for part in data.splits.values() for name in part.names}
            self._now.skipped.update({name: why for name, why in self._then.skipped.items() if name in known})

    def check_model(self, network: Network, data: Dataset, settings: Settings) -> None:
        """By now the `settings` have the model and the size that the run starts with."""
        outline = network.outline
        self._now.weights = network.checksum()
        if self._then and self._then.weights not in (None, self._now.weights):
            identity.refuse(
                [f"those of {settings.weights or settings.model} have changed"], self._folder, "weights"
            )
        now = MadeFor(
            recipe=settings.recipe,
            train_type=settings.train_type,
            optimizer=settings.optimizer,
            input_size=outline.example[0],
            num_epochs=(settings.num_epochs or PAPER_EPOCHS) if settings.recipe == "paper" else None,
            batch_size=outline.batch_size,
            images=len(data.train) + len(data.validation or ()),
            outline=zlib.crc32(repr([tensor.shape for tensor in outline.tensors]).encode()),
        )
        then = self.session.plan.made_for or now
        self.session.plan.made_for = then
        differences = [
            f"{_TITLES.get(name, f'--{name}')} was {getattr(then, name)}, is now {value}"
            for name, value in msgspec.structs.asdict(now).items()
            if getattr(then, name) != value
        ]
        if differences:
            raise ElasticError(
                f"The plan of {settings.plan} does not fit: {some(differences)}. Use its settings."
            )

    def adopt(self, problem: Problem) -> None:
        """Right before training, since an earlier release's progress needs the examples."""
        earlier_checkpoints.adopt(problem)


def _repeat(run: str, session: Session) -> None:
    earlier = Run.open(run).result
    if earlier.plan is None:
        raise ElasticError(
            f"{run} has no plan: it is an update, or from a release that did not record plans. "
            "Give a run that train has made."
        )
    if earlier.plan.version != elastic_keras.__version__:
        warn(
            f"The plan of {run} is from version {earlier.plan.version}. This run takes its settings and its "
            "selections, but will not end with the same weights."
        )
    session.repeat(earlier.plan, earlier.selections)


@contextmanager
def stopping_on_signals(session: Session) -> Iterator[None]:
    """Ctrl-C, SIGTERM and SIGHUP ask for a checkpoint at the next safe point. A second Ctrl-C is at once."""

    def ask(number: int, _: Any) -> None:
        if session.stop_signal == number == signal.SIGINT:
            raise KeyboardInterrupt
        session.stop_signal = number

    numbers = [signal.SIGINT, signal.SIGTERM]
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # not under nohup
        numbers.append(signal.SIGHUP)
    if threading.current_thread() is not threading.main_thread():  # only that one may handle signals
        numbers = []
    before = {number: signal.signal(number, ask) for number in numbers}
    try:
        yield
        if session.stop_signal:  # it came after the last safe point
            session.save()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
