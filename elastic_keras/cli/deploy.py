"""`predict`, `export` and `report`: the commands that start from a finished run."""

import argparse
import csv
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from elastic_keras import runtime
from elastic_keras.common import console
from elastic_keras.common.units import check_positive
from elastic_keras.errors import ElasticError
from elastic_keras.runs.results import REPORT, FinishedRun

_PREDICTIONS_VERSION = 1
_RUN = "the folder that train wrote"
RUN_OR_EXPORT = f"{_RUN}, a .tflite file or a SavedModel's folder"


def add_predicting(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="MODEL", help=RUN_OR_EXPORT)
    parser.add_argument("files", nargs="+", metavar="FILES", help="images, or folders of them")
    parser.add_argument("--top", type=int, default=3, metavar="N", help="classes per image (default: 3)")
    parser.add_argument("--format", choices=("table", "csv", "json"), default="table", help="default: table")
    parser.add_argument("--unknown", action="store_true", help="add the column unknown to CSV")


def predict(flags: dict[str, Any]) -> None:
    check_positive("top", flags["top"], whole=True)
    from elastic_keras.deploy.models import open_deployed
    from elastic_keras.deploy.predict import predict

    predictions, skipped = predict(model := open_deployed(flags["run"]), flags["files"], flags["top"])
    if flags["format"] == "json":
        print(
            json.dumps(
                {"format_version": _PREDICTIONS_VERSION, "predictions": predictions, "skipped": skipped}
            )
        )
    elif flags["format"] == "csv":
        csv.writer(sys.stdout, lineterminator="\n").writerows(
            _rows(model.about.task, predictions, flags["unknown"])
        )
    else:
        console.print_table([[row["file"], *_cells(row)] for row in predictions])
    if skipped:
        reasons = (console.printable(f"{name}: {reason}") for name, reason in skipped.items())
        raise ElasticError("\n  ".join([f"{len(skipped)} file(s) could not be read:", *reasons]))


def _rows(task: str, predictions: list[dict[str, Any]], unknown: bool) -> Iterator[list[Any]]:
    titles = (
        ["value"]
        if task == "regression"
        else ["rank", "class", "probability", *["present"] * (task == "multilabel")]
    )
    yield ["file", *titles, *["unknown"] * unknown]
    for row in predictions:
        file, mark = _as_text(row["file"]), ["" if row["unknown"] is None else int(row["unknown"])] * unknown
        if "value" in row:
            yield [file, f"{row['value']:.7g}", *mark]
        for rank, guess in enumerate(row.get("top", []), 1):
            present = [int(guess["class"] in row["labels"])] if "labels" in row else []
            yield [file, rank, _as_text(guess["class"]), f"{guess['probability']:.6f}", *present, *mark]


def _cells(row: dict[str, Any]) -> list[str]:
    guesses = [f"{guess['probability']:6.1%} {guess['class']}" for guess in row.get("top", [])]
    answer = (
        [f"{row['value']:.5g}"]
        if "value" in row
        else [", ".join(row["labels"]) or "no label"]
        if "labels" in row
        else []
    )
    return [*answer, *guesses, *["unknown"] * bool(row["unknown"])]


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
    parser.add_argument("--unknown", action="store_true", help="add an output that tells unfamiliar images")


def export(flags: dict[str, Any]) -> None:
    if flags["quantize"] and flags["format"] != "litert":
        raise ElasticError("--quantize needs --format litert.")
    if flags["unknown"] and flags["quantize"] == "int8":
        raise ElasticError("int8 is too coarse for --unknown. Use --quantize float16, or none.")
    run, out = FinishedRun.open(flags["run"]), Path(flags["out"]).expanduser()
    runtime.start_quietly()
    from elastic_keras.deploy.about import about_file, labels_file
    from elastic_keras.deploy.export import export
    from elastic_keras.tasks.scores import main_metric

    found = export(run, flags["format"], out, flags["quantize"], flags["images"], flags["unknown"])
    check, side, task = found.check, run.result["settings"]["input_size"], run.result["task"]
    batch = 1 if flags["format"] == "litert" else "N"
    print(
        f"Checked  {check.agreement:.1%} of {check.images} images get Keras's answer; drift {check.drift:.4f}"
    )
    print(f"Size     {found.size / 1e6:.1f} MB")
    print(f"Latency  {1000 * found.latency:.3g} ms for one image on this device")
    if found.tested:
        score = (
            f"accuracy {found.scores['accuracy']:.1%}" if task == "multiclass" else main_metric(found.scores)
        )
        print(f"Test     {score} on {found.tested} images")
    else:
        print("Test     not measured: there are no labelled test images")
    returns = {"multiclass": "logits", "multilabel": "one logit for each label", "regression": "the value"}[
        task
    ]
    sequel = ", and a score that is 1 or more for an unknown image" * flags["unknown"]
    print(f"Takes    float32 [{batch}, {side}, {side}, 3], RGB in 0..255, and returns {returns}{sequel}")
    for kind, (black, white) in run.result["pixel_ranges"].items():
        print(
            f"         Scale deep {kind} images first, so that {black:g} becomes 0 and {white:g} becomes 255"
        )
    print(f"Saved    {out}, {labels_file(out)}, {about_file(out)}")


def add_reporting(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help=_RUN)
    parser.add_argument(
        "--out", metavar="FILE", help=f"default: {REPORT} in a lone run's folder, or else here"
    )


def report(flags: dict[str, Any]) -> None:
    from elastic_keras.reports.run_page import write_run_page

    runs = [FinishedRun.open(path) for path in flags["runs"]]
    out = page_path(flags["out"] or (runs[0].folder if len(runs) == 1 else "."), REPORT)
    write_run_page(runs, out)
    print(f"Saved {out}")


def page_path(given: str | Path, name: str) -> Path:
    """In a folder, the page gets that `name`. Only a page may be replaced."""
    out = Path(given).expanduser()
    out = out / name if out.is_dir() else out
    if out.exists() and out.suffix.lower() not in (".html", ".htm"):
        raise ElasticError(f"{out} exists, and is not a page. Give --out a name that ends in .html.")
    return out
