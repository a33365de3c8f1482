"""`federate`: many boards train one model."""

import argparse
import socket
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from elastic_keras.backbones.records import model_names
from elastic_keras.cli import flags
from elastic_keras.common import console
from elastic_keras.common.units import check_positive, parse_duration
from elastic_keras.errors import ElasticError
from elastic_keras.runs.results import RESULT, Run
from elastic_keras.runs.settings import Settings

if TYPE_CHECKING:
    from elastic_keras.federation.access import Access
    from elastic_keras.federation.running import Link, StartBoards
    from elastic_keras.runs.folder import Outputs

Given = dict[str, Any]
"""The parsed flags, by their names."""
AddFlags = Callable[[argparse.ArgumentParser], None]

_MOST_BOARDS = 10_000
_MOST_SIMULATED = 64
_OF_THE_MODEL = ("model", "weights", "input_size")
_FOR_SIMULATED_BOARDS = (
    *("dataset", "data_dir", "path_column", "label_column", "split_column", "group_column", "max_per_class"),
    *("task", "normal", "model", "weights", "batch_size", "profile_dir", "device_name"),
    *("flower_python", "patience"),
)


def add_flags(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")

    def add_action(name: str, action: Callable[[Given], None], summary: str, *groups: AddFlags) -> None:
        subparser = actions.add_parser(name, help=summary, description=summary)
        for add in groups:
            add(subparser)
        subparser.add_argument(
            "--flower_python", metavar="PATH", help="the Python that has Flower (default: this one)"
        )
        subparser.set_defaults(action=action)

    summary = "Coordinate the boards. The server needs no photos."
    add_action("serve", _serve, summary, _serving, _training, _keyed, _common)
    summary = "Take part with this board's photos, which stay here."
    add_action("join", _join, summary, _joining, _board, _keyed, _common)
    summary = "Run a server and its boards on this machine."
    add_action("simulate", _simulate, summary, _simulating, _training, _board, _common)
    add_action("keys", _keys, "Make the keys for a server and its boards.", _making_keys)


def command(given: Given) -> None:
    given["action"](given)


def _serving(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--address",
        default="127.0.0.1",
        metavar="HOST:PORT",
        help="to listen on; 0.0.0.0 is every network (default: 127.0.0.1:9092)",
    )


def _joining(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("address", metavar="HOST:PORT", help="the server; the port is 9092 unless given")
    parser.add_argument("--name", help="this board's (default: its key's, or else its host name)")
    flags.add_setting(
        parser.add_argument, "memory_limit", help="for choosing what rounds train, such as 1.5GB"
    )
    parser.add_argument("--part", nargs=3, help=argparse.SUPPRESS)


def _simulating(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--partition",
        choices=("iid", "by_class"),
        default="iid",
        help="default: iid, an even share of each class",
    )


def _making_keys(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="+", metavar="BOARD", help="a name for each board")
    parser.add_argument(
        "--host", action="append", default=[], help="how boards reach the server; may be repeated"
    )
    parser.add_argument("--out", default="keys", metavar="DIR", help="default: keys")


def _keyed(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--keys", metavar="DIR", help="this machine's folder from 'federate keys'")
    parser.add_argument(
        "--insecure", action="store_true", help="do without keys, on a network that you trust"
    )


def _training(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("training").add_argument
    add("--boards", type=int, required=True, metavar="N", help="how many take part")
    add("--rounds", type=int, default=6, metavar="N", help="the most that share the budget (default: 6)")
    flags.add_setting(add, "budget", help="a ceiling on the time; without it only the head is solved")
    flags.add_setting(add, "learning_rate", help="of the rounds, at batch size 32 (default: by the weights)")
    flags.add_setting(add, "augment", help="in the rounds (default: auto, as for train)")
    for name in ("balance", "false_alarms", "miss_rate", "seed", "resume"):
        flags.add_setting(add, name)


def _board(parser: argparse.ArgumentParser) -> None:
    add = flags.add_data(parser)
    flags.add_setting(add, "max_per_class")
    add("--allow_few", action="store_true", help="send sums even of fewer than 20 photos")
    add = parser.add_argument_group("device").add_argument
    for name in ("batch_size", "profile_dir", "device_name"):
        flags.add_setting(add, name)


def _common(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("model", "A board takes the server's, unless those are files.")
    models = ", ".join(model_names())
    flags.add_setting(group.add_argument, "model", default=None, help=f"{models}, a .keras file or a run")
    flags.add_setting(group.add_argument, "weights", default=None)
    flags.add_setting(group.add_argument, "input_size", default=None)
    for name in ("task", "normal", "out"):
        flags.add_setting(parser.add_argument, name)
    parser.add_argument(
        "--patience",
        type=flags.parsed_by(parse_duration),
        metavar="TIME",
        default=600.0,
        help="the longest wait for the other side (default: 10m)",
    )


def _settings(given: Given, **defaults: object) -> Settings:
    if given["model"] == "auto":
        raise ElasticError("--model auto needs all the photos in one place. Name a model.")
    return Settings.from_flags(defaults | {name: value for name, value in given.items() if value is not None})


def _into_folder(settings: Settings, work: Callable[["Outputs"], Run]) -> None:
    from elastic_keras.cli.summary import summarise
    from elastic_keras.runs.folder import claimed, plan_outputs

    outputs = plan_outputs(settings, Path())
    with claimed(outputs, settings):
        if (outputs.folder / RESULT).exists():
            console.say(f"{outputs.folder} has already finished. A new run needs another --out.")
            run = Run.open(outputs.folder)
        else:
            run = work(outputs)
    summarise(run)


def _link(given: Given, access: "Access") -> "Link":
    from elastic_keras.federation.flower import Flower
    from elastic_keras.federation.running import Link

    return Link(Flower.find(given["flower_python"]), access, given["patience"])


def _serve(given: Given) -> None:
    from elastic_keras.federation.access import Access
    from elastic_keras.federation.running import real_boards

    check_positive("boards", given["boards"], whole=True, most=_MOST_BOARDS)
    _run_server(given, Access.of(given["address"], given["keys"], given["insecure"]), real_boards)


def _simulate(given: Given) -> None:
    from elastic_keras.federation.access import Access
    from elastic_keras.federation.simulation import boards_running

    check_positive("boards", given["boards"], whole=True, most=_MOST_SIMULATED)
    given = {**given, "task": _settings(given).task}  # a flag of inspection implies it
    words = [f"--{name}={given[name]}" for name in _FOR_SIMULATED_BOARDS if given[name] is not None]
    if given["allow_few"]:
        words.append("--allow_few")
    start_boards = partial(boards_running, given["boards"], given["partition"], words)
    _run_server(given, Access.of("127.0.0.1:0", None, False), start_boards)


def _run_server(given: Given, access: "Access", start_boards: "StartBoards") -> None:
    from elastic_keras.federation.running import serve

    check_positive("rounds", given["rounds"], whole=True, most=1000)
    settings = _settings(given)
    as_train = _settings(given, model=None)
    link = _link(given, access)
    boards, rounds = given["boards"], given["rounds"]
    _into_folder(
        settings, lambda outputs: serve(settings, as_train, outputs, link, boards, rounds, start_boards)
    )


def _join(given: Given) -> None:
    from elastic_keras.federation import simulation
    from elastic_keras.federation.access import Access, check_name
    from elastic_keras.federation.running import join

    settings = _settings(given)
    access = Access.of(given["address"], given["keys"], given["insecure"])
    key = access.board_key
    if key and given["name"] not in (None, key.stem):
        raise ElasticError(f"These keys are for the board {key.stem}. Leave out --name.")
    name = check_name(key.stem if key else given["name"] or socket.gethostname()[:63])
    part = None
    if given["part"]:
        simulation.end_with_parent()
        partition, number, boards = given["part"]
        part = partial(simulation.part_of, partition=partition, number=int(number), boards=int(boards))
    model_flags = {flag: given[flag] for flag in _OF_THE_MODEL if given[flag] is not None}
    link = _link(given, access)
    _into_folder(
        settings, lambda outputs: join(name, settings, model_flags, outputs, link, given["allow_few"], part)
    )


def _keys(given: Given) -> None:
    from elastic_keras.federation.access import make_keys
    from elastic_keras.federation.flower import Flower

    flower = Flower.find(given["flower_python"])
    server, *boards = make_keys(flower, Path(given["out"]).expanduser(), given["host"], given["names"])
    console.print_table([["For the server", server], *([f"For {place.name}", place] for place in boards)])
    print("Copy each folder to its own machine alone, and give it there as --keys.")
