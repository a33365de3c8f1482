"""`predict`, `export` and `report`: the commands that start from a finished run."""

import argparse
import csv
import json
import sys
from pathlib import Path
from typing import Any

from elastic_keras import runtime
from elastic_keras.common import console
from elastic_keras.common.units import check_positive
from elastic_keras.errors import ElasticError
from elastic_keras.runs.results import REPORT, FinishedRun

_PREDICTIONS_VERSION = 1
_RUN = "the folder that train wrote"


def add_predicting(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=_RUN)
    parser.add_argument("files", nargs="+", metavar="FILES", help="images, or folders of them")
    parser.add_argument("--top", type=int, default=3, metavar="N", help="classes per image (default: 3)")
    parser.add_argument("--format", choices=("table", "csv", "json"), default="table", help="default: table")


def predict(flags: dict[str, Any]) -> None:
    check_positive("top", flags["top"], whole=True)
    run = FinishedRun.open(flags["run"])
    runtime.start_quietly()
    from elastic_keras.deploy.predict import predict

    predictions, skipped = predict(run, flags["files"], flags["top"])
    if flags["format"] == "json":
        print(
            json.dumps(
                {"format_version": _PREDICTIONS_VERSION, "predictions": predictions, "skipped": skipped}
            )
        )
    elif flags["format"] == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(["file", "rank", "class", "probability"])
        writer.writerows(
            [_as_text(row["file"]), rank, _as_text(guess["class"]), f"{guess['probability']:.6f}"]
            for row in predictions
            for rank, guess in enumerate(row["top"], 1)
        )
    else:
        console.print_table(
            [
                [row["file"], *(f"{g['probability']:6.1%} {g['class']}" for g in row["top"])]
                for row in predictions
            ]
        )
    if skipped:
        reasons = (console.printable(f"{name}: {reason}") for name, reason in skipped.items())
        raise ElasticError("\n  ".join([f"{len(skipped)} file(s) could not be read:", *reasons]))


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    cell = console.printable(cell)
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def add_exporting(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help=_RUN)
    parser.add_argument(
        "--format", choices=("litert", "savedmodel"), default="litert", help="default: litert"
    )
    parser.add_argument(
        "--out", required=True, metavar="PATH", help="a .tflite file, or a SavedModel's folder"
    )
    parser.add_argument("--quantize", choices=("float16", "int8"), help="for litert (default: float32)")
    parser.add_argument("--images", metavar="DIR", help="to calibrate and check on (default: the run's data)")


def export(flags: dict[str, Any]) -> None:
    if flags["quantize"] and flags["format"] != "litert":
        raise ElasticError("--quantize needs --format litert.")
    run, out = FinishedRun.open(flags["run"]), Path(flags["out"]).expanduser()
    runtime.start_quietly()
    from elastic_keras.deploy.export import export, labels_file

    check = export(run, flags["format"], out, flags["quantize"], flags["images"])
    side = run.result["settings"]["input_size"]
    batch = 1 if flags["format"] == "litert" else "N"
    print(
        f"Checked  {check.agreement:.1%} of {check.images} images get Keras's class; drift {check.drift:.4f}"
    )
    print(f"Takes    float32 [{batch}, {side}, {side}, 3], RGB in 0..255, and returns logits")
    for kind, (black, white) in run.result["pixel_ranges"].items():
        print(
            f"         Scale deep {kind} images first, so that {black:g} becomes 0 and {white:g} becomes 255"
        )
    print(f"Saved    {out}, {labels_file(out)}")


def add_reporting(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help=_RUN)
    parser.add_argument(
        "--out", metavar="FILE", help=f"default: {REPORT} in a lone run's folder, or else here"
    )


def report(flags: dict[str, Any]) -> None:
    from elastic_keras.reports.run_page import write_run_page

    runs = [FinishedRun.open(path) for path in flags["runs"]]
    out = Path(flags["out"] or (runs[0].folder if len(runs) == 1 else ".")).expanduser()
    out = out / REPORT if out.is_dir() else out
    if out.exists() and out.suffix.lower() not in (".html", ".htm"):
        raise ElasticError(f"{out} exists, and is not a page. Give --out a name that ends in .html.")
    write_run_page(runs, out)
    print(f"Saved {out}")
