"""`update`: add photos or classes to a finished run."""

import argparse
from pathlib import Path
from typing import Any

from elastic_keras import runtime
from elastic_keras.cli import commands, flags
from elastic_keras.common import console
from elastic_keras.errors import ElasticError
from elastic_keras.runs.results import HEAD, REPORT, FinishedRun
from elastic_keras.runs.settings import Settings


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the folder that train or update wrote; it is not changed")
    parser.add_argument(
        "--out", metavar="DIR", help="for the new run (default: runs/<RUN's name>-<the time>)"
    )
    flags.add_data(parser)


def command(given: dict[str, Any]) -> None:
    from elastic_keras.runs.folder import claimed, plan_outputs

    parent = FinishedRun.open(given["run"])
    if not (parent.folder / HEAD).exists():
        cause = (
            f"its {HEAD} is missing, or an earlier release made it"
            if parent.result["depths"]
            else "it is from an earlier release, or has no one-pass head"
        )
        raise ElasticError(
            f"{parent.folder} keeps no record of its photos: {cause}. So the old photos are needed. Put them "
            f"together with the new ones, and run: elastic-keras train --model {parent.folder} --dataset ALL"
        )
    then = parent.result["settings"]
    inherited = {
        "model": str(parent.folder.resolve()),
        "input_size": then["input_size"],
        "seed": then["seed"],
    }
    settings = Settings.from_flags({**given, **inherited})
    outputs = plan_outputs(settings, Path())
    if outputs.folder.resolve().is_relative_to(parent.folder.resolve()):
        raise ElasticError(f"An update leaves {parent.folder} as it is. Give --out a folder outside it.")
    with claimed(outputs, settings):
        runtime.start_quietly()
        from elastic_keras.reports import run_page, scores_page
        from elastic_keras.runs.update import update

        result = update(parent, settings, outputs)
        run_page.write_run_page([FinishedRun.open(outputs.folder)], outputs.folder / REPORT)
    print(f"Each class's {scores_page.BY_OUTPUT[result['task']]}, before and after:")
    console.print_table(scores_page.changes(result))
    written = [outputs.folder / name for name in commands.WRITTEN]
    commands.summarise(result, [*outputs.models, *filter(Path.exists, written)])
