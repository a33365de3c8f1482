"""`report`: one page about one or more runs."""

import argparse
from typing import Any

from elastic_keras.reports import places


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="the folder that train wrote")
    parser.add_argument(
        "--out", metavar="FILE", help=f"default: {places.REPORT} in a lone run's folder, or else here"
    )


def command(given: dict[str, Any]) -> None:
    from elastic_keras.reports.run_page import write_run_page
    from elastic_keras.runs.results import Run

    runs = [Run.open(path) for path in given["runs"]]
    folder = runs[0].folder if len(runs) == 1 else "."
    out = places.chosen_place(given["out"] or folder, places.REPORT)
    write_run_page({run.folder: run.result for run in runs}, out)
    print(f"Saved {out}")
