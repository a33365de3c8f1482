"""`federate`: many boards train one model."""

import argparse
import socket
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from elastic_keras.backbones.records import model_names
from elastic_keras.cli import commands, flags
from elastic_keras.common import console
from elastic_keras.common.units import check_positive, parse_duration, parse_size
from elastic_keras.errors import ElasticError
from elastic_keras.recipes.options import AUGMENTS, BALANCES, TASK_NAMES
from elastic_keras.runs.results import REPORT, RESULT, FinishedRun
from elastic_keras.runs.settings import Settings

_MOST_BOARDS, _MOST_SIMULATED = 10_000, 64
_OF_THE_MODEL = ("model", "weights", "input_size")
_FOR_SIMULATED_BOARDS = (
    *("dataset", "data_dir", "path_column", "label_column", "split_column", "group_column", "max_per_class"),
    *("task", "model", "weights", "batch_size", "profile_dir", "device_name", "flower_python", "patience"),
)
_DURATION: dict[str, Any] = {"type": flags.parsed_by(parse_duration), "metavar": "TIME"}


def add_flags(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name, summary, groups, action in (
        (
            "serve",
            "Coordinate the boards. The server needs no photos.",
            (_serving, _training, _keyed),
            _serve,
        ),
        ("join", "Take part with this board's photos, which stay here.", (_joining, _board, _keyed), _join),
        (
            "simulate",
            "Run a server and its boards on this machine.",
            (_simulating, _training, _board),
            _simulate,
        ),
        ("keys", "Make the keys for a server and its boards.", (_making_keys,), _keys),
    ):
        subparser = actions.add_parser(name, help=summary, description=summary)
        for add in (*groups, *[_common] * (name != "keys")):
            add(subparser)
        subparser.add_argument(
            "--flower_python", metavar="PATH", help="the Python that has Flower (default: this one)"
        )
        subparser.set_defaults(action=action)


def command(given: dict[str, Any]) -> None:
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
    parser.add_argument(
        "--memory_limit",
        type=flags.parsed_by(parse_size),
        metavar="SIZE",
        help="for choosing what rounds train, such as 1.5GB",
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
    add("--budget", **_DURATION, help="a ceiling on the time; without it only the head is solved")
    add("--rounds", type=int, default=6, metavar="N", help="the most that share the budget (default: 6)")
    add(
        "--learning_rate",
        type=float,
        metavar="RATE",
        help="of the rounds, at batch size 32 (default: by the weights)",
    )
    add(
        "--augment", choices=AUGMENTS, default="auto", help="in the rounds (default: auto, which only shifts)"
    )
    add("--balance", choices=BALANCES, default="auto", help="as for train, over all the boards' photos")
    add("--seed", type=int, default=0, metavar="N", help="default: 0")
    add("--resume", action="store_true", help="carry on from the last checkpoint in --out")


def _board(parser: argparse.ArgumentParser) -> None:
    add = flags.add_data(parser)
    add("--max_per_class", type=int, metavar="N", help="thin every split, for a quick run")
    add("--allow_few", action="store_true", help="send sums even of fewer than 20 photos")
    add = parser.add_argument_group("device").add_argument
    add("--batch_size", type=int, metavar="N", help="default: 4 to 32, by the input size")
    add("--profile_dir", metavar="DIR", help="as for train")
    add("--device_name", metavar="NAME", help="as for train")


def _common(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group(
        "model", "A board takes the server's, unless those are files."
    ).add_argument
    add(
        "--model",
        metavar="NAME",
        help=f"{', '.join(model_names())}, a .keras file or a run (default: resnet50)",
    )
    add(
        "--weights",
        metavar="SOURCE",
        help="hub, keras, none or a file (default: hub, where the model has it)",
    )
    add("--input_size", type=int, metavar="N", help="in pixels (default: 224, or a model file's own)")
    parser.add_argument("--task", choices=TASK_NAMES, help="default: read from the data; numbers are classes")
    parser.add_argument(
        "--patience", **_DURATION, default=600.0, help="the longest wait for the other side (default: 10m)"
    )
    parser.add_argument("--out", metavar="DIR", help="for the run (default: runs/<the model>-<the time>)")


def _settings(given: dict[str, Any]) -> Settings:
    if given["model"] == "auto":
        raise ElasticError("--model auto needs all the photos in one place. Name a model.")
    return Settings.from_flags({name: value for name, value in given.items() if value is not None})


def _into_folder(settings: Settings, work: Callable[[Any], dict[str, Any]]) -> None:
    from elastic_keras.reports import boards_page
    from elastic_keras.reports.run_page import write_run_page
    from elastic_keras.runs.folder import claimed, plan_outputs

    outputs = plan_outputs(settings, Path())
    with claimed(outputs, settings):
        if (outputs.folder / RESULT).exists():
            console.say(f"{outputs.folder} has already finished. A new run needs another --out.")
        else:
            work(outputs)
        write_run_page([run := FinishedRun.open(outputs.folder)], outputs.folder / REPORT)
    console.print_table(boards_page.boards(run.result))
    written = [outputs.folder / name for name in commands.WRITTEN]
    commands.summarise(run.result, [*outputs.models, *filter(Path.exists, written)])


def _serve(given: dict[str, Any], most: int = _MOST_BOARDS, with_boards: Any = None) -> None:
    from elastic_keras.federation import running
    from elastic_keras.federation.access import Access
    from elastic_keras.federation.flower import Flower

    check_positive("boards", given["boards"], whole=True, most=most)
    check_positive("rounds", given["rounds"], whole=True, most=1000)
    settings, access = _settings(given), Access.of(given["address"], given["keys"], given["insecure"])
    flower, rest = Flower.find(given["flower_python"]), (given["boards"], given["rounds"], given["patience"])
    _into_folder(
        settings, lambda outputs: running.serve(settings, outputs, flower, access, *rest, with_boards)
    )


def _simulate(given: dict[str, Any]) -> None:
    from elastic_keras.federation.simulation import boards_running

    words = [f"--{name}={given[name]}" for name in _FOR_SIMULATED_BOARDS if given[name] is not None]
    start = partial(
        boards_running, given["boards"], given["partition"], words + ["--allow_few"] * given["allow_few"]
    )
    on_loopback = {**given, "address": "127.0.0.1:0", "keys": None, "insecure": False}
    _serve(on_loopback, _MOST_SIMULATED, start)


def _join(given: dict[str, Any]) -> None:
    from elastic_keras.federation import running, simulation
    from elastic_keras.federation.access import Access, check_name
    from elastic_keras.federation.flower import Flower

    settings, access = _settings(given), Access.of(given["address"], given["keys"], given["insecure"])
    key, part = access.board_key, None
    if key and given["name"] not in (None, key.stem):
        raise ElasticError(f"These keys are for the board {key.stem}. Leave out --name.")
    name = check_name(key.stem if key else given["name"] or socket.gethostname()[:63])
    if given["part"]:
        simulation.end_with_parent()
        partition, number, boards = given["part"]
        part = partial(simulation.part_of, partition=partition, number=int(number), boards=int(boards))
    stated = {flag: given[flag] for flag in _OF_THE_MODEL if given[flag] is not None}
    rest = Flower.find(given["flower_python"]), access, given["patience"], given["allow_few"]
    _into_folder(settings, lambda outputs: running.join(name, settings, stated, outputs, *rest, part))


def _keys(given: dict[str, Any]) -> None:
    from elastic_keras.federation.access import make_keys
    from elastic_keras.federation.flower import Flower

    flower, folder = Flower.find(given["flower_python"]), Path(given["out"]).expanduser()
    server, *boards = make_keys(flower, folder, given["host"], given["names"])
    console.print_table([["For the server", server], *([f"For {place.name}", place] for place in boards)])
    print("Copy each folder to its own machine alone, and give it there as --keys.")
