"""`predict`: a model's answers for images, as a table, CSV or JSON."""

import argparse
import csv
import json
import sys
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from elastic_keras.common import console
from elastic_keras.common.units import check_positive
from elastic_keras.errors import ElasticError

if TYPE_CHECKING:
    from elastic_keras.deploy.predict import Prediction

_FORMAT_VERSION = 1
RUN_OR_EXPORT = "the folder that train wrote, or what export made of it"


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="MODEL", help=RUN_OR_EXPORT)
    parser.add_argument("files", nargs="+", metavar="FILES", help="images, or folders of them")
    parser.add_argument("--top", type=int, default=3, metavar="N", help="classes per image (default: 3)")
    parser.add_argument("--format", choices=("table", "csv", "json"), default="table", help="default: table")
    parser.add_argument("--unknown", action="store_true", help="add the column unknown to CSV")
    parser.add_argument(
        "--maps", metavar="FOLDER", help="for a picture of each image, with its heat map or its boxes"
    )


def command(given: dict[str, Any]) -> None:
    check_positive("top", given["top"], whole=True)
    from elastic_keras.deploy.models import open_deployed
    from elastic_keras.deploy.pictures import Pictures
    from elastic_keras.deploy.predict import predict

    model = open_deployed(given["run"])
    examples = model.unlabelled(given["files"])
    pictures = None if given["maps"] is None else Pictures(given["maps"], model, examples)
    predictions = predict(model, examples, given["top"], pictures=pictures)
    if pictures:
        console.say(console.printable(f"Saved {len(predictions)} picture(s) in {given['maps']}."))
    skipped = examples.ledger.skipped
    if given["format"] == "json":
        fields = [prediction.as_fields() for prediction in predictions]
        print(json.dumps({"format_version": _FORMAT_VERSION, "predictions": fields, "skipped": skipped}))
    elif given["format"] == "csv":
        _print_csv(predictions, model.task.answer_columns, given["unknown"])
    else:
        console.print_table([_line(prediction) for prediction in predictions])
    if skipped:
        reasons = (console.printable(f"{name}: {reason}") for name, reason in skipped.items())
        raise ElasticError("\n  ".join([f"{len(skipped)} file(s) could not be read:", *reasons]))


def _print_csv(predictions: list["Prediction"], columns: Sequence[str], with_unknown: bool) -> None:
    titles = ["file", *columns]
    if with_unknown:
        titles.append("unknown")
    writer = csv.DictWriter(sys.stdout, titles, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for prediction in predictions:
        writer.writerows(_rows(prediction))


def _rows(prediction: "Prediction") -> Iterator[dict[str, object]]:
    """One for each guess or object, or just one for an answer that has none."""
    answer = prediction.answer
    shared: dict[str, object] = {"file": _as_cell(prediction.file)}
    if prediction.unknown is not None:
        shared["unknown"] = int(prediction.unknown)
    if answer.value is not None:
        shared["value"] = f"{answer.value:.15g}"
    guesses = answer.top or []
    if answer.fault is not None:
        shared |= {"fault": int(answer.fault), "fault_score": f"{answer.fault_score:.4f}"}
        guesses = guesses[:1]
    if not guesses and not answer.objects:
        yield shared
    for found in answer.objects or []:
        edges = dict(zip(("left", "top", "right", "bottom"), found.box, strict=True))
        yield {**shared, "class": _as_cell(found.name), "probability": f"{found.probability:.6f}", **edges}
    for rank, guess in enumerate(guesses, 1):
        yield {
            **shared,
            "rank": rank,
            "class": _as_cell(guess.name),
            "probability": f"{guess.probability:.6f}",
            "present": int(guess.name in (answer.labels or [])),
        }


def _as_cell(text: str) -> str:
    from elastic_keras.data.readers.names import as_cell

    text = console.printable(text)
    is_padded_formula = text != text.lstrip() and text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if is_padded_formula else as_cell(text)


def _line(prediction: "Prediction") -> list[str]:
    answer = prediction.answer
    cells = [prediction.file]
    if answer.value is not None:
        cells.append(f"{answer.value:.15g}")
    if answer.fault is not None:
        cells += ["FAULT" if answer.fault else "good", f"score {answer.fault_score:.2f}"]
    if answer.labels is not None:
        cells.append(", ".join(answer.labels) or "no label")
    if answer.counts is not None:
        counts = [f"{count} {name}" for name, count in answer.counts.items() if count]
        cells.append(", ".join(counts) or "nothing")
    cells += [f"{guess.probability:6.1%} {guess.name}" for guess in answer.top or []]
    if prediction.unknown:
        cells.append("unknown")
    return cells
