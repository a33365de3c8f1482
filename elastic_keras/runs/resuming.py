"""Set up a run's session from --resume and --plan, and stop it cleanly on a signal."""

import signal
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from elastic_keras.common import console
from elastic_keras.common.clock import Clock
from elastic_keras.common.units import format_duration
from elastic_keras.data import survey
from elastic_keras.data.examples import Dataset
from elastic_keras.errors import ElasticError, some, warn
from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.recipes.options import PAPER_EPOCHS
from elastic_keras.runs import identity
from elastic_keras.runs.folder import Outputs
from elastic_keras.runs.results import FinishedRun
from elastic_keras.runs.settings import Settings
from elastic_keras.session.checkpoints import Saved, checksum
from elastic_keras.session.choices import Choices
from elastic_keras.session.session import Session


class Resumption:
    """A session, and checks that this run is the one that its checkpoint and its plan were made for."""

    def __init__(self, settings: Settings, outputs: Outputs, clock: Clock, warnings: list[str]) -> None:
        """The list of `warnings` is saved as it grows, and gains those of the interrupted run."""
        self._settings, self._folder = settings, outputs.folder
        checkpoints = outputs.checkpoints
        found = checkpoints.read() if settings.resume else None
        if not found and checkpoints.numbers():
            warn("No checkpoint is whole, so the run starts afresh.")
        self.session = Session(clock, _choices(settings), checkpoints, settings.checkpoint_every, found)
        self._now: dict[str, Any] = {"settings": settings.recorded(), "warnings": warnings}
        self._then: Saved = {}
        self.session.attach(identity.PART, self)

    def state(self) -> Saved:
        return self._now

    def restore(self, state: Saved) -> None:
        self._then = state
        self._now["warnings"] += [w for w in state.get("warnings", []) if w not in self._now["warnings"]]
        identity.refuse(
            identity.setting_differences(state["settings"], self._settings), self._folder, "settings"
        )
        console.say(f"Resuming {self._folder}, after {format_duration(self.session.clock())} of training.")

    def check_data(self, data: Dataset) -> None:
        self._now.update(data=survey.outline(data), skipped=data.train.ledger.skipped)
        if self._then:
            identity.refuse(
                identity.data_differences(self._then["data"], self._now["data"]), self._folder, "data"
            )
            # Files that broke only when decoded were left out of the order of examples, and must be again.
            known = {name for part in data.splits.values() for name in part.names}
            data.train.ledger.skipped.update({k: v for k, v in self._then["skipped"].items() if k in known})

    def check_model(self, anatomy: Anatomy, data: Dataset, settings: Settings) -> None:
        """By now the `settings` have any model and size that were left to a race."""
        self._now["weights"] = checksum(np.array([checksum(w.numpy()) for w in anatomy.model.weights]))
        if self._then and self._then["weights"] != self._now["weights"]:
            identity.refuse(
                [f"those of {settings.weights or settings.model} have changed"], self._folder, "weights"
            )
        now = {
            "--recipe": settings.recipe,
            "--train_type": settings.train_type,
            "--optimizer": settings.optimizer,
            "--input_size": settings.side,
            "--num_epochs": (settings.num_epochs or PAPER_EPOCHS) if settings.recipe == "paper" else None,
            "the batch size": anatomy.batch_size,
            "the number of images": len(data.train) + len(data.validation or ()),
            "the model's outline": zlib.crc32(repr([tuple(t.shape) for t in anatomy.tensors]).encode()),
        }
        then = self.session.choices.decide("made for", lambda: now)
        if differences := [f"{k} was {then.get(k)}, is now {v}" for k, v in now.items() if then.get(k) != v]:
            raise ElasticError(
                f"The plan of {settings.plan} does not fit: {some(differences)}. Use its settings."
            )


def _choices(settings: Settings) -> Choices:
    if settings.plan is None:
        return Choices()
    earlier = FinishedRun.open(settings.plan).result
    if not isinstance(earlier["plan"], dict):
        raise ElasticError(
            f"{settings.plan} has no plan: it is an update, or from a release that did not record plans. "
            "Give a run that train has made."
        )
    return Choices(earlier["plan"], earlier["selections"])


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
    numbers = numbers if threading.current_thread() is threading.main_thread() else []
    before = {number: signal.signal(number, ask) for number in numbers}
    try:
        yield
        if session.stop_signal:  # it came after the last safe point
            session.save()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
