"""Run a server or a board, from its settings to its result."""

import shutil
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from elastic_keras import runtime
from elastic_keras.common import console
from elastic_keras.common.clock import START_UP, Clock
from elastic_keras.common.files import scratch_in
from elastic_keras.common.units import format_duration
from elastic_keras.device.monitor import Monitor
from elastic_keras.errors import ElasticError, brief, recording_warnings, some, warn
from elastic_keras.federation import messages
from elastic_keras.federation.access import Access, Address
from elastic_keras.federation.flower import Flower, Relay, RelayEnded
from elastic_keras.federation.messages import Fields, Message, Refusal
from elastic_keras.runs.folder import Outputs
from elastic_keras.runs.results import write_result
from elastic_keras.runs.settings import Settings

if TYPE_CHECKING:
    from elastic_keras.data.examples import Dataset
    from elastic_keras.federation.board import Board

FEWEST_PHOTOS = 20
_PAUSE, _TO_DELIVER = 1.0, 2.0  # seconds: between attempts to connect, and for Flower to send a last reply


def _recorded(outputs: Outputs, work: Callable[[Path, Clock], dict[str, Any]]) -> dict[str, Any]:
    """`work` gets a folder for its messages, and returns the result."""
    folder = outputs.cache.absolute()
    shutil.rmtree(folder, ignore_errors=True)  # a killed process's
    folder.mkdir(mode=0o700, parents=True)
    with recording_warnings() as warnings, Monitor() as monitor, scratch_in(folder):
        content = work(folder, Clock(START_UP, monitor.enter))
    content.update(telemetry=monitor.summary(), warnings=warnings)
    write_result(outputs.folder, content)
    return content


@contextmanager
def _no_boards(folder: Path, address: Address, profile: Callable[[], object]) -> Iterator[Callable[[], None]]:
    console.say(f"Waiting for the boards on {address}.")
    yield lambda: None


def serve(
    settings: Settings,
    outputs: Outputs,
    flower: Flower,
    access: Access,
    boards: int,
    rounds: int,
    patience: float,
    with_boards: Callable[[Path, Address, Callable[[], object]], Any] | None,
) -> dict[str, Any]:
    """A simulation starts its boards in `with_boards`, which is given a way to profile this device first."""

    def work(folder: Path, clock: Clock) -> dict[str, Any]:
        flags, keys = access.for_server()
        with access.address.listen() as listener:
            address = Address(access.address.host, listener.getsockname()[1])
            relay = Relay(flower, folder, ["link", *flags], {"socket": listener.fileno(), "keys": keys})
        with relay:
            runtime.start_quietly()
            from elastic_keras.federation.backbone import Backbone
            from elastic_keras.federation.local_training import LocalTraining
            from elastic_keras.federation.roster import Roster
            from elastic_keras.federation.server import Server
            from elastic_keras.heads.logistic import one_thread

            server = Server(backbone := Backbone(settings), outputs, clock, rounds)
            outputs.check_room(4 * backbone.anatomy.model.count_params())
            boards_at_work = (with_boards or _no_boards)(
                outputs.folder / "boards", address, lambda: settings.budget and LocalTraining(backbone)
            )
            with boards_at_work as watch, one_thread():
                return server.run(
                    Roster(relay, folder, server.hello(), server.admit, patience, watch), boards
                )

    return _recorded(outputs, work)


def join(
    name: str,
    settings: Settings,
    stated: Fields,
    outputs: Outputs,
    flower: Flower,
    access: Access,
    patience: float,
    allow_few: bool,
    part: Callable[["Dataset"], "Dataset"] | None,
) -> dict[str, Any]:
    """`stated` has the model's flags that the user gave. A simulated board takes a `part` of the data."""

    def work(folder: Path, clock: Clock) -> dict[str, Any]:
        runtime.start_quietly()
        from elastic_keras.data import sources
        from elastic_keras.federation.board import Board
        from elastic_keras.runs import data as run_data

        flags = settings.dataset, settings.data_dir, settings.side, settings.max_per_class
        data = sources.load(*flags, run_data.columns_of(settings), sources.Earlier(has_classes=True), clock)
        data = part(data) if part else data
        if (count := len(set(data.train.digests))) < (1 if allow_few else FEWEST_PHOTOS):
            raise ElasticError(
                f"'{settings.dataset}' has {count} different training photo(s). The sums of fewer than "
                f"{FEWEST_PHOTOS} say much about each one. Add photos, or send them anyway with --allow_few."
            )
        run_data.describe(data)
        counts = zip(data.class_names, data.counts(data.train), strict=True)
        few = [name for name, count in counts if 0 < count < FEWEST_PHOTOS]
        if few and data.task != "regression" and not allow_few:
            warn(f"This board has few photos of {some(few)}, so its sums say much about each of those.")
        result = _attend(
            Board(name, settings, stated, data, outputs, folder, clock), flower, access, folder, patience
        )
        data.train.ledger.warn_of_skipped()
        return result

    return _recorded(outputs, work)


def _attend(board: "Board", flower: Flower, access: Access, folder: Path, patience: float) -> dict[str, Any]:
    """Connect, and connect again whenever the server has gone and come back."""
    heard, cause, said = time.monotonic(), "nothing answers there", ""
    while time.monotonic() < heard + patience:
        if access.answers():
            with socket.create_server(("127.0.0.1", 0)) as free:
                port = free.getsockname()[1]
            with Relay(
                flower, folder, ["node", *access.for_board(), "--max-wait-time", 5], {"port": port}
            ) as relay:
                was_asked = False
                try:
                    while not board.result:
                        if event := relay.event(60):
                            was_asked = True
                            _reply(board, relay, folder, event)
                    time.sleep(_TO_DELIVER)
                    return board.result
                except RelayEnded as ended:
                    heard, cause = (
                        (time.monotonic(), "it has gone") if was_asked else (heard, _unasked(access, ended))
                    )
        if cause != said:
            console.say(
                console.printable(
                    f"Waiting for the server on {access.address}: {(said := cause).rstrip('.')}."
                )
            )
        time.sleep(_PAUSE)
    raise ElasticError(
        f"The server on {access.address} has not taken this board for {format_duration(patience)}: "
        f"{cause.rstrip('.')}. Check the address, the keys and the server, or give more --patience."
    )


def _unasked(access: Access, ended: RelayEnded) -> str:
    """Why a server that is there may not have spoken to this board."""
    likely = "it may not have this board's .pub file" if access.keys else "it may need --keys"
    return f"{likely} ({str(ended).rstrip('.')})"


def _reply(board: "Board", relay: Relay, folder: Path, event: dict[str, str]) -> None:
    def send(fields: Fields) -> None:
        messages.write(folder / "reply", {**fields, "board": board.name})
        relay.order(file="reply")

    try:
        if "lost" in event:
            raise ElasticError(f"Could not take the server's message: {event['lost']}. Free some space.")
        if (request := Message.read(folder / event["file"])).fields.get("stage") == "refused":
            cause = console.printable(request.text("cause"))
            raise ElasticError(f"The server has refused the board {board.name}, because {cause}.")
        send(board.answer(request))
    except (ElasticError, MemoryError, OSError) as error:
        for name in ("request", "features"):  # on a full disk, that makes room for the reply
            (folder / name).unlink(missing_ok=True)
        with suppress(OSError):
            send({"error": getattr(error, "strerror", None) or brief(error)})
            time.sleep(_TO_DELIVER)
        if isinstance(error, Refusal):
            raise ElasticError(f"The server is refused, because {console.printable(error)}.") from error
        raise
