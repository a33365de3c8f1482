"""How well exports agree with `predict` in each runtime, and what integers cost in accuracy.

The runtimes run the code of docs/export.md, in an environment of their own. Each cell is appended
to a file as one line of JSON. With --documented, each runtime gets only the flags that the page gives it, and
an export that disagrees makes this fail.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks import runtimes
from elastic_keras import cli
from elastic_keras.backbones.records import MOBILE_MODEL
from elastic_keras.deploy.models import Deployed, open_deployed

SETS = "eurosat", "sign_digits", "coffee_leaf"
MODELS = MOBILE_MODEL, "resnet18"
STAGES = "trained", "updated", "old_photos_gone"
_MICRO = "TFLite Micro"
_RUNTIMES = "LiteRT", "MediaPipe", _MICRO, "ONNX Runtime"
_FLAGS = {
    "float32": "--out model.tflite --probabilities",
    "uint8": "--out model.tflite --probabilities --quantize uint8",
    "int8": "--out model.tflite --quantize int8",
    "onnx": "--out model.onnx",
}
_LEAST_AGREEMENT = {"float": 0.995, "integer": 0.9}


@dataclass(frozen=True)
class Row:
    """`agreement` is with the run's own answers, and `run_accuracy` is theirs, on the same test images."""

    model: str
    data: str
    input_size: int
    train_images: int
    stage: str
    flags: str
    runtime: str
    images: int
    agreement: float
    accuracy: float
    run_accuracy: float


def make_run(data: Path, model: str, stage: str, given: argparse.Namespace, work: Path) -> Path:
    """An update adds the second half of the classes. The first half's photos may then be taken away."""
    classes = sorted(folder.name for folder in (data / "train").iterdir())
    count = len(classes) if stage == "trained" else len(classes) // 2
    size = ["--input_size", given.input_size or "auto"]
    first = _copied(data, classes[:count], given.max_per_class, work / "first")
    _command("train", "--dataset", first, "--model", model, *size, "--out", work / "run")
    if stage == "trained":
        return work / "run"
    later = _copied(data, classes[count:], given.max_per_class, work / "later")
    _command("update", work / "run", "--dataset", later, "--out", work / "updated")
    if stage == "old_photos_gone":
        shutil.rmtree(first)
    return work / "updated"


def _copied(data: Path, classes: list[str], most: int | None, folder: Path) -> Path:
    """With a few of the test images, which the export is checked on."""
    for (split, count), name in product([("train", most), ("test", 12)], classes):
        (folder / split / name).mkdir(parents=True)
        for file in sorted((data / split / name).iterdir())[:count]:
            shutil.copy(file, folder / split / name)
    return folder


def _command(*words: object) -> None:
    cli.main(list(map(str, words)))


def _predicted(model: Deployed, files: list[Path]) -> np.ndarray:
    logits = model(model.unlabelled(list(map(str, files))), "Predicting").logits
    return np.array(model.about.class_names)[logits.argmax(axis=1)]


def _classified(python: Path, runtime: str, folder: Path, side: int, files: list[Path]) -> np.ndarray:
    command = [str(python.absolute()), runtimes.__file__, runtime, str(side)]
    subprocess.run(command, input=json.dumps(list(map(str, files))), text=True, cwd=folder, check=True)
    return np.array(json.loads((folder / "answers.json").read_text()))


def _pairs(given: argparse.Namespace) -> list[tuple[list[str], str]]:
    """The flags of an export, and a runtime that takes it."""
    if given.documented:
        return [(runtimes.documented_flags()[runtime], runtime) for runtime in given.runtimes]
    pairs = product(given.exports, given.runtimes)
    return [(_FLAGS[kind].split(), name) for kind, name in pairs if (kind == "onnx") == ("ONNX" in name)]


def measure(name: str, model: str, stage: str, given: argparse.Namespace, work: Path) -> Iterator[Row]:
    data = given.data_dir.resolve() / name
    run = make_run(data, model, stage, given, work)
    original = open_deployed(run)
    files = sorted((data / "test").glob("*/*"))
    files = [files[number] for number in np.random.default_rng(0).permutation(len(files))[: given.images]]
    truth = np.array([file.parent.name for file in files])
    expected = _predicted(original, files)
    for flags, runtime in _pairs(given):
        _, file, *others = flags
        folder = work / "".join([file, *others])
        if not folder.exists():
            _command("export", run, "--out", folder / file, *others)
        count = given.micro_images if runtime == _MICRO else None
        found = _classified(given.python, runtime, folder, original.size.width, files[:count])
        yield Row(
            model=model,
            data=name,
            input_size=original.size.width,
            train_images=len((original.about.trained_on or "").split()),
            stage=stage,
            flags=" ".join(flags),
            runtime=runtime,
            images=len(found),
            agreement=float(np.mean(found == expected[:count])),
            accuracy=float(np.mean(found == truth[:count])),
            run_accuracy=float(np.mean(expected[:count] == truth[:count])),
        )


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.exports", description=__doc__)
    add = parser.add_argument
    add("--data_dir", type=Path, required=True, help="holds a folder for each data set")
    add("--python", type=Path, required=True, help="one that has the packages of the page's table")
    add("--out", type=Path, default=Path(__file__).with_name("results") / "exports.jsonl")
    add("--sets", nargs="+", default=SETS)
    add("--models", nargs="+", default=MODELS)
    add("--stages", nargs="+", choices=STAGES, default=STAGES)
    add("--exports", nargs="+", choices=list(_FLAGS), default=list(_FLAGS))
    add("--runtimes", nargs="+", choices=_RUNTIMES, default=_RUNTIMES)
    add("--input_size", type=int, help="default: auto")
    add("--max_per_class", type=int, help="training images (default: all)")
    add("--images", type=int, help="test images (default: all)")
    add("--micro_images", type=int, default=200, help="of those, for TFLite Micro, whose kernels are slow")
    add("--documented", action="store_true")
    return parser


def main() -> None:
    given = _parser().parse_args()
    for name, model, stage in product(given.sets, given.models, given.stages):
        with tempfile.TemporaryDirectory() as work:
            for row in measure(name, model, stage, given, Path(work)):
                print(row)
                with given.out.open("a") as file:
                    print(json.dumps(asdict(row)), file=file)
                least = _LEAST_AGREEMENT["integer" if "int8" in row.flags else "float"]
                if given.documented and row.agreement < least:
                    sys.exit(f"{row.runtime} agrees with predict on only {row.agreement:.1%} of the images.")


if __name__ == "__main__":
    main()
