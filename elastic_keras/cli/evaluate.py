"""`evaluate`: score a run or an export on labelled images."""

import argparse
import json
from typing import Any

from elastic_keras.cli import flags
from elastic_keras.cli.predict import RUN_OR_EXPORT
from elastic_keras.common import console
from elastic_keras.common.files import check_writable
from elastic_keras.reports import places


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="MODEL", help=RUN_OR_EXPORT)
    parser.add_argument("--format", choices=("table", "json"), default="table", help="default: table")
    parser.add_argument("--out", metavar="FILE", help=f"for the report (default: {places.EVALUATION})")
    add = flags.add_data(parser)
    flags.add_setting(
        add, "normal", help="for inspection: the data's good class, if its name does not show that"
    )


def command(given: dict[str, Any]) -> None:
    from elastic_keras.data.readers.columns import Columns
    from elastic_keras.deploy.evaluate import evaluate
    from elastic_keras.deploy.models import open_deployed
    from elastic_keras.reports import facts, tables
    from elastic_keras.reports.inspection import Inspection
    from elastic_keras.reports.scores_page import write_evaluation_page

    out = places.chosen_place(given["out"] or ".", places.EVALUATION)
    check_writable(out.parent)
    roles = {role: given[f"{role}_column"] for role in ("path", "label", "split", "group")}
    columns = Columns(**roles, normal=given["normal"])
    evaluation = evaluate(open_deployed(given["run"]), given["dataset"], given["data_dir"], columns)
    write_evaluation_page(given["run"], given["dataset"], evaluation, out)
    if given["format"] == "json":
        print(json.dumps({**evaluation.as_fields(), "report": str(out)}))
        return
    inspection = Inspection.of(evaluation)
    if outputs := tables.kinds_of_fault(inspection) if inspection else tables.outputs(evaluation.test):
        console.print_table([*outputs, []])
    console.print_table([*facts.of_evaluation(evaluation).items(), ("Saved", out)])
