"""`update`: add photos or classes to a finished run, correct its labels, or change its classes."""

import argparse
from typing import Any

from elastic_keras.cli import flags
from elastic_keras.errors import ElasticError


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the folder that train or update wrote; it is not changed")
    parser.add_argument(
        "--out", metavar="DIR", help="for the new run (default: runs/<RUN's name>-<the time>)"
    )
    flags.add_group(parser, "data", {"dataset": {"default": None}})
    flags.add_group(
        parser,
        "inspection",
        {"false_alarms": {"help": "of good parts that may raise an alarm (default: as before)"}},
    )
    classes = parser.add_argument_group(
        "classes", "Each may be given several times, with or without --dataset."
    )
    classes.add_argument("--remove", action="append", metavar="CLASS", help="forget a class and its photos")
    classes.add_argument(
        "--rename", action="append", nargs=2, metavar=("CLASS", "NAME"), help="rename a class"
    )
    classes.add_argument(
        "--merge", action="append", nargs=2, metavar=("CLASS", "INTO"), help="make a class part of another"
    )
    parser.add_argument(
        "--same_units",
        action="store_true",
        help="take numbers as they are, even if they seem to be in other units",
    )


def command(given: dict[str, Any]) -> None:
    from elastic_keras.cli.summary import summarise
    from elastic_keras.data.readers.columns import Columns
    from elastic_keras.runs.results import Run
    from elastic_keras.runs.update import update_run

    roles = {role: given[f"{role}_column"] for role in ("path", "label", "split", "group")}
    run = update_run(
        Run.open(given["run"]),
        given["dataset"],
        given["out"],
        data_dir=given["data_dir"],
        columns=Columns(**roles, normal=given["normal"]),
        remove=given["remove"] or (),
        rename=_targets(given["rename"] or []),
        merge=_targets(given["merge"] or []),
        same_units=given["same_units"],
        miss_rate=given["miss_rate"],
        false_alarms=given["false_alarms"],
    )
    summarise(run)


def _targets(pairs: list[list[str]]) -> dict[str, str]:
    targets: dict[str, str] = {}
    for name, target in pairs:
        if targets.setdefault(name, target) != target:
            raise ElasticError(f"The class '{name}' is to be changed in two ways. Choose one.")
    return targets
