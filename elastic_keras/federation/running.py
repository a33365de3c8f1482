"""Run a server or a board, from its settings to its folder."""

import shutil
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from elastic_keras import runtime
from elastic_keras.common import console
from elastic_keras.common.clock import Clock
from elastic_keras.common.units import format_duration
from elastic_keras.data import sources
from elastic_keras.data.examples import Dataset
from elastic_keras.data.good_class import with_good_class
from elastic_keras.errors import ElasticError, brief, some, warn
from elastic_keras.federation import wire
from elastic_keras.federation.access import Access, Address, clock_trouble
from elastic_keras.federation.disclosure import FEWEST_PHOTOS, Disclosure
from elastic_keras.federation.flower import Event, Flower, Relay, RelayEnded
from elastic_keras.federation.messages import Failure, Refused, Reply, Request
from elastic_keras.federation.roster import Roster
from elastic_keras.federation.wire import Refusal
from elastic_keras.runs import data as run_data
from elastic_keras.runs.folder import Outputs
from elastic_keras.runs.recording import recording
from elastic_keras.runs.results import Run
from elastic_keras.runs.settings import Settings
from elastic_keras.tasks import DEFAULT_TASK, TASKS

if TYPE_CHECKING:
    from elastic_keras.federation.board import Board
    from elastic_keras.runs.saving import Outcome

_PAUSE = 1.0  # seconds between attempts to connect
_TO_DELIVER = 2.0  # seconds for Flower to send a last reply

StartBoards = Callable[[Path, Address, Callable[[], object]], AbstractContextManager[Callable[[], None]]]
"""It gets a folder, the server's address and a way to profile this device. It yields the roster's `watch`."""


@dataclass(frozen=True)
class Link:
    """How to reach the other side, and for how many seconds to wait for it."""

    flower: Flower
    access: Access
    patience: float


def _saved(outputs: Outputs, work: Callable[[Path, Clock], "Outcome"]) -> Run:
    """`work` gets an empty folder for its messages."""
    folder = outputs.cache.absolute()
    shutil.rmtree(folder, ignore_errors=True)  # a killed process's
    folder.mkdir(mode=0o700, parents=True)
    with recording(folder) as record:
        outcome = work(folder, record.clock)
    from elastic_keras.runs.saving import save_run

    return save_run(outcome, record, outputs)


@contextmanager
def real_boards(
    folder: Path, address: Address, profile: Callable[[], object]
) -> Iterator[Callable[[], None]]:
    console.say(f"Waiting for the boards on {address}.")
    yield lambda: None


def serve(
    settings: Settings,
    as_train: Settings,
    outputs: Outputs,
    link: Link,
    boards: int,
    rounds: int,
    start_boards: StartBoards,
) -> Run:
    """`as_train` has the same flags as `train` reads them, for a task that looks at each place."""

    def work(folder: Path, clock: Clock) -> "Outcome":
        flags, keys = link.access.for_server()
        with link.access.address.listen() as listener:
            address = Address(link.access.address.host, listener.getsockname()[1])
            relay = Relay(link.flower, folder, ["link", *flags], {"socket": listener.fileno(), "keys": keys})
        with relay:
            runtime.start_quietly()
            from elastic_keras.federation.local_training import LocalTraining
            from elastic_keras.federation.reception import Reception
            from elastic_keras.federation.server import Server
            from elastic_keras.heads.linear import one_thread

            reception = Reception(settings, as_train)
            server = Server(reception, outputs, clock, rounds)

            def profile() -> None:
                if settings.budget and not TASKS[_task_of(settings)].method:
                    LocalTraining(reception.pooled)

            with start_boards(outputs.folder / "boards", address, profile) as watch, one_thread():
                roster = Roster(relay, folder, reception.hello(), reception.admit, link.patience, watch)
                return server.run(roster, boards)

    return _saved(outputs, work)


def _task_of(settings: Settings) -> str:
    """Of a simulation's data. One image of each class shows it."""
    flags = settings.dataset, settings.data_dir, settings.side, 1, run_data.columns_of(settings)
    return settings.task or sources.load(*flags, split="as given", needs_classes=False).task


def join(
    name: str,
    settings: Settings,
    model_flags: dict[str, Any],
    outputs: Outputs,
    link: Link,
    allow_few: bool,
    part: Callable[[Dataset], Dataset] | None,
) -> Run:
    """`model_flags` has those that the user gave. A simulated board takes a `part` of the data."""

    def work(folder: Path, clock: Clock) -> "Outcome":
        runtime.start_quietly()
        from elastic_keras.federation.board import Board

        flags = settings.dataset, settings.data_dir, settings.side, settings.max_per_class
        data = sources.load(*flags, run_data.columns_of(settings), needs_classes=False, clock=clock)
        if part or settings.normal:
            data = with_good_class(data, settings.normal)
        if part:
            data = part(data)
        told = Disclosure(1 if allow_few else FEWEST_PHOTOS)
        told.require_enough(len(set(data.train.digests)), f"in '{settings.dataset}'")
        is_unsettled = TASKS[data.task].has_good_class and data.normal is None
        run_data.describe(replace(data, task=DEFAULT_TASK) if is_unsettled else data)
        _warn_of_small_classes(data, told.fewest)
        outcome = _attend(Board(name, settings, model_flags, data, told, folder, clock), link, folder)
        data.train.ledger.warn_of_skipped()
        return outcome

    return _saved(outputs, work)


def _warn_of_small_classes(data: Dataset, fewest: int) -> None:
    counts = zip(data.class_names, data.counts(data.train), strict=True)
    few = [name for name, count in counts if 0 < count < fewest]
    task = TASKS[data.task]
    if few and task.has_classes and not task.has_good_class:  # faults are not summed
        warn(f"This board has few photos of {some(few)}, so its sums say much about each of those.")


def _attend(board: "Board", link: Link, folder: Path) -> "Outcome":
    """Connect, and connect again whenever the server has gone and come back."""
    address = link.access.address
    give_up = time.monotonic() + link.patience
    cause = "nothing answers there"
    said = ""
    while time.monotonic() < give_up:
        clock_lead = link.access.clock_lead()
        if clock_lead is not None:
            was_asked, last_words = _answer_while_connected(board, link, folder)
            if board.outcome:
                return board.outcome
            if was_asked:
                give_up = time.monotonic() + link.patience
                cause = "it has gone"
            else:
                likely = (
                    "it may not have this board's .pub file" if link.access.keys else "it may need --keys"
                )
                cause = clock_trouble(clock_lead) or f"{likely} ({last_words})"
        if cause != said:
            console.say(console.printable(f"Waiting for the server on {address}: {cause}."))
            said = cause
        time.sleep(_PAUSE)
    raise ElasticError(
        f"The server on {address} has not taken this board for {format_duration(link.patience)}: {cause}. "
        "Mend that and join again, or give more --patience."
    )


def _answer_while_connected(board: "Board", link: Link, folder: Path) -> tuple[bool, str]:
    """Returns whether the server has asked anything; and Flower's last words, if it has stopped."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = ["node", *link.access.for_board(), "--max-wait-time", 5]
    was_asked = False
    with Relay(link.flower, folder, words, {"port": port}) as relay:
        try:
            while not board.outcome:
                if event := relay.event(60):
                    was_asked = True
                    _reply(board, relay, folder, event)
        except RelayEnded as ended:
            return was_asked, str(ended).rstrip(".")
        time.sleep(_TO_DELIVER)
    return True, ""


def _reply(board: "Board", relay: Relay, folder: Path, event: Event) -> None:
    def send(reply: Reply) -> None:
        wire.write(folder / "reply", reply)
        relay.order(file="reply")

    try:
        if event.lost:
            raise ElasticError(f"Could not take the server's message: {event.lost}. Free some space.")
        request = wire.read(folder / event.file, Request).body
        if isinstance(request, Refused):
            cause = console.printable(request.cause)
            raise ElasticError(f"The server has refused the board {board.name}, because {cause}.")
        send(board.reply(request))
    except (ElasticError, MemoryError, OSError) as error:
        for name in ("request", "features"):  # on a full disk, that makes room for the reply
            (folder / name).unlink(missing_ok=True)
        cause = getattr(error, "strerror", None) or brief(error)
        if isinstance(error, Refusal):
            cause = f"it refuses the server, because {cause}"
        with suppress(OSError):
            send(Reply(board=board.name, answer=Failure(cause)))
            time.sleep(_TO_DELIVER)
        if isinstance(error, Refusal):
            raise ElasticError(f"The server is refused, because {console.printable(error)}.") from error
        raise
