"""`evaluate`: score a run or an export on labelled images."""

import argparse
import json
from typing import Any

from elastic_keras.cli import deploy, flags
from elastic_keras.common import console
from elastic_keras.common.files import check_writable

FORMAT_VERSION = 1
_PAGE = "evaluation.html"


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="MODEL", help=deploy.RUN_OR_EXPORT)
    parser.add_argument("--format", choices=("table", "json"), default="table", help="default: table")
    parser.add_argument("--out", metavar="FILE", help=f"for the report (default: {_PAGE})")
    flags.add_data(parser)


def command(given: dict[str, Any]) -> None:
    from elastic_keras.data.readers.columns import Columns
    from elastic_keras.deploy.evaluate import evaluate
    from elastic_keras.deploy.models import open_deployed
    from elastic_keras.reports.scores_page import evaluation_facts, write_evaluation_page

    out = deploy.page_path(given["out"] or ".", _PAGE)
    check_writable(out.parent)
    columns = Columns(*(given[f"{role}_column"] for role in ("path", "label", "split", "group")))
    result = evaluate(open_deployed(given["run"]), given["dataset"], given["data_dir"], columns)
    write_evaluation_page(given["run"], given["dataset"], result, out)
    if given["format"] == "json":
        result["mistakes"] = [
            {k: v for k, v in row.items() if k != "thumbnail"} for row in result["mistakes"]
        ]
        fields = {name.removeprefix("test_"): value for name, value in result.items()}
        print(json.dumps({"format_version": FORMAT_VERSION, **fields, "report": str(out)}))
    else:
        console.print_table([*evaluation_facts(result).items(), ("Saved", out)])
