"""`watch`: a model's answers for a camera, a stream, a video or a folder, as they come."""

import argparse
import json
import socket
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from elastic_keras.cli.flags import parsed_by
from elastic_keras.cli.guard import ending_on_sigterm
from elastic_keras.cli.predict import RUN_OR_EXPORT
from elastic_keras.common import console
from elastic_keras.common.crop import Crop
from elastic_keras.common.units import check_positive, parse_size
from elastic_keras.errors import ElasticError
from elastic_keras.live.addresses import is_address

if TYPE_CHECKING:
    from elastic_keras.live.watching import Sighting

_MOST_STEADY = 1000


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="MODEL", help=f"{RUN_OR_EXPORT}; it is loaded again when it changes")
    add(
        "--source",
        required=True,
        help="a camera's number or device, picamera, a video, an rtsp:// or http:// address, or a folder",
    )
    add(
        "--crop",
        type=parsed_by(Crop.parse),
        metavar="L,T,R,B",
        help="the part of each frame to look at, in pixels or shares (default: the model's own crop)",
    )
    add("--every", default="1", metavar="N|TIME", help="see one frame in 5, or in 500ms or 2s (default: all)")
    add(
        "--steady",
        type=int,
        default=3,
        metavar="N",
        help="frames in a row that change the state (default: 3)",
    )
    add("--format", choices=("text", "json"), default="text", help="a line per change, or JSON per frame")
    add("--top", type=int, default=3, metavar="N", help="classes per frame in JSON (default: 3)")
    add = parser.add_argument_group("frames for teaching").add_argument
    add("--keep", metavar="DIR", help="save doubtful and new-looking frames there")
    add("--keep_limit", type=parsed_by(parse_size), default="500MB", metavar="SIZE", help="default: 500MB")
    add = parser.add_argument_group("MQTT and Home Assistant").add_argument
    add(
        "--mqtt",
        metavar="URL",
        help="mqtt://[USER@]HOST[:PORT][/TOPIC] or mqtts://. "
        "A password may be in ELASTIC_KERAS_MQTT_PASSWORD",
    )
    add("--name", help="of the device, which must be its own (default: this computer's and the model's)")
    add("--discovery_prefix", default="homeassistant", metavar="TOPIC", help="default: homeassistant")


def command(given: dict[str, Any]) -> None:
    check_positive("steady", given["steady"], whole=True, most=_MOST_STEADY)
    check_positive("top", given["top"], whole=True)
    if is_address(given["run"]):
        raise ElasticError("MODEL must be a run or an export. Give the address as --source or --mqtt.")
    with ending_on_sigterm(), ExitStack() as stack:
        _watch(given, stack)


def _watch(given: dict[str, Any], stack: ExitStack) -> None:
    from elastic_keras.live.following import FollowedModel
    from elastic_keras.live.frames import Every
    from elastic_keras.live.home_assistant import Announcer, Topics
    from elastic_keras.live.keeping import Keeper
    from elastic_keras.live.mqtt import Broker, broker_address
    from elastic_keras.live.sources import open_source
    from elastic_keras.live.watching import Watcher, callers_for

    # Whatever is wrong with the flags is said before the model loads, which can take long.
    source = open_source(given["source"], Every.parse(given["every"], "--every"))
    folder = _keeping_folder(given)
    broker = announcer = keeper = None
    if given["mqtt"] is not None:
        address = broker_address(given["mqtt"])
        topics = Topics.of(address, given["name"] or _default_name(given["run"]), given["discovery_prefix"])
        broker = Broker(address, topics.availability, topics.birth)
        announcer = Announcer(broker, topics)

    model = stack.enter_context(FollowedModel(given["run"], callers_for(source)))
    if folder:
        about = model.current.about
        keeper = Keeper(folder, given["keep_limit"], about.pixel_ranges, given["crop"] or about.crop)
    stack.enter_context(source)
    if broker:
        stack.enter_context(broker)
    if source.kind != "file":
        console.say(f"Watching {source.name}. Ctrl-C ends that.")

    watcher = Watcher(model, source, given["crop"], given["steady"], given["top"])
    sightings = watcher.sightings(on_loss=announcer.show_loss if announcer else lambda: None)
    shown = None
    for sighting, steady in stack.enter_context(closing(sightings)):
        if announcer:
            announcer.show(steady)
        kept = keeper.consider(sighting) if keeper else None
        if given["format"] == "json":
            _print(json.dumps(sighting.as_fields(steady.state, kept)))
        elif steady.state != shown:
            shown = steady.state
            _print(_line(sighting, shown, source.kind == "file"))


def _print(line: str) -> None:
    """In one piece, so that a signal leaves no half of a line."""
    print(f"{line}\n", end="", flush=True)


def _line(sighting: "Sighting", state: str, is_recording: bool) -> str:
    minutes, seconds = divmod(round(sighting.frame.seconds, 2), 60)
    when = f"{minutes:.0f}:{seconds:05.2f}" if is_recording else f"{sighting.time:%Y-%m-%d %H:%M:%S}"
    return console.printable("  ".join(filter(None, [when, state, sighting.prediction.file])))


def _default_name(model: str) -> str:
    return f"{socket.gethostname().partition('.')[0]}-{Path(model).expanduser().absolute().stem}"


def _keeping_folder(given: dict[str, Any]) -> Path | None:
    if given["keep"] is None:
        return None
    folder = Path(given["keep"]).expanduser()
    watched = Path(given["source"]).expanduser()
    if not is_address(given["source"]) and folder.resolve().is_relative_to(watched.resolve()):
        raise ElasticError("--keep lies in the folder that is watched. Choose one outside it.")
    return folder
