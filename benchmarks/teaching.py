"""Fix a report's mistakes and update, round after round. Does the score still say what fresh photos get?

    python -m benchmarks.teaching EUROSAT

The data needs a train and a test folder. Runs are given only the first, so the second stays fresh.
"""

import argparse
import csv
import tempfile
from pathlib import Path

import elastic_keras as ek
from elastic_keras import cli
from elastic_keras.common import console
from elastic_keras.runs.results import Run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--input_size", default="32")
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()

    rows = [["Round", "Taught", "Test images", "Reported", "Interval", "Fresh photos", "Within"]]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "0")
        flags = "--model", given.model, "--input_size", given.input_size, "--out", str(folder)
        cli.main(["train", "--dataset", str(given.dataset.resolve() / "train"), *flags])
        rows.append(_row(0, folder, given.dataset / "test"))
        taught: set[str] = set()
        for number in range(1, given.rounds + 1):
            fixes = _fixes(Run.open(folder), taught, Path(scratch, f"{number}.csv"))
            if fixes is None:
                print(f"After round {number - 1}, every mistake on the test images has been taught.")
                break
            ek.load(folder).update(fixes, Path(scratch, str(number)), verbose=False)
            folder = Path(scratch, str(number))
            rows.append(_row(number, folder, given.dataset / "test"))
    console.print_table(rows)


def _fixes(run: Run, taught: set[str], table: Path) -> Path | None:
    """The report shows only the worst mistakes. Once those are all taught, a user would look for the next."""
    mistakes = {mistake.file for mistake in run.result.test.mistakes} - taught
    if not mistakes:
        with (run.folder / "splits.csv").open(encoding="utf-8-sig") as file:
            tested = [row["path"] for row in csv.DictReader(file) if row["split"] == "test"]
        answers = ek.load(run.folder).predict(tested)
        wrong = [row["file"] for row in answers if row["top"][0]["class"] != Path(row["file"]).parent.name]
        mistakes = set(wrong) - taught
    if not mistakes:
        return None
    taught |= mistakes
    with table.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(
            [("path", "label"), *((path, Path(path).parent.name) for path in sorted(mistakes))]
        )
    return table


def _row(number: int, folder: Path, fresh: Path) -> list[str]:
    result = Run.open(folder).result
    low, high = result.test.intervals["accuracy"]
    accuracy = ek.load(folder).evaluate(fresh)["accuracy"]
    return [
        str(number),
        str(result.update.taught_examples if result.update else 0),
        str(result.test.examples),
        f"{result.test.metrics['accuracy']:.1%}",
        f"{low:.1%} to {high:.1%}",
        f"{accuracy:.1%}",
        "yes" if low <= accuracy <= high else "no",
    ]


if __name__ == "__main__":
    main()
