"""Measure the figures of the docs. It carries on where it was stopped, since a case with a row is skipped."""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks import contest, detection, inspection, paper, release, targets
from benchmarks.rows import RESULTS, Ledger, machine
from benchmarks.sets import EUROSAT, SETS, Folders
from benchmarks.workshop import Workshop
from elastic_keras.backbones.records import LARGER_MODELS, MOBILE_MODEL, RECORDS
from elastic_keras.cli.guard import guarded
from elastic_keras.errors import ElasticError

_SMOKE_PER_CLASS = 5


def prepare(shop: Workshop) -> None:
    """Download the weights, so that no timed command does, and make what later parts would wait for."""
    from huggingface_hub import hf_hub_download

    for record in RECORDS:
        if record.source == "hub" and record.model in ("resnet18", MOBILE_MODEL, *LARGER_MODELS):
            hf_hub_download(record.location, "model.safetensors", revision=record.revision)
    for data in shop.sets:
        for model in ("resnet50", "resnet18"):
            shop.pretrained(model, data.side, shop.folders.whole(data.name))
    for count in targets.PER_CLASS:
        shop.folders.turned(EUROSAT.name, count)
    if shop.release:
        targets.releases_export(shop)


def tune_mobilenet(shop: Workshop) -> None:
    from benchmarks import tuning  # it imports TensorFlow, which the timed parts keep out of this process

    tuning.mobilenet_peers(shop)


PARTS: dict[str, Callable[[Workshop], None]] = {
    "prepare": prepare,
    "ours": contest.ours,
    "resnet50": contest.resnet50,
    "frozen": contest.frozen,
    "mobilenet": contest.mobilenet,
    "paper": paper.compare,
    "importance": paper.importance,
    "export": targets.export,
    "scaling": targets.scaling,
    "budgets": targets.budgets,
    "release": release.train,
    "pet": targets.pet,
    "finetune": release.finetune,
    "inspection": inspection.ours,
    "anomalib": inspection.anomalib,
    "hardships": inspection.hardships,
    "detection": detection.one_pass,
    "detection_budget": detection.budget,
    "detection_contest": detection.contest,
    "detection_head": detection.head_alone,
    "detection_stock": detection.stock,
    "detection_service": detection.in_service,
    "detection_scaling": detection.scaling,
}
TUNING: dict[str, Callable[[Workshop], None]] = {
    "tune_mobilenet": tune_mobilenet,
    "tune_paper": paper.tune,
    "tune_detection": detection.tune,
    "tune_detection_stock": detection.tune_stock,
}


def run(given: argparse.Namespace) -> None:
    """A part that fails does not cost the later ones their turn."""
    parts = {**PARTS, **TUNING}
    if unknown := set(given.parts) - set(parts):
        raise ElasticError(f"There is no part {', '.join(unknown)}. Choose from {', '.join(parts)}.")
    if given.smoke and set(given.parts) & set(TUNING):
        raise ElasticError("Tuning stores its rates, so it has no smoke test. Leave out --smoke.")
    shop = _workshop(given)
    failed = []
    for name in given.parts or PARTS:
        start = time.perf_counter()
        try:
            parts[name](shop)
        except (ElasticError, subprocess.CalledProcessError) as error:
            print(f"The part {name} failed: {error}", file=sys.stderr, flush=True)
            failed.append(name)
        print(f"== The part {name} took {time.perf_counter() - start:.0f} s.", flush=True)
    if failed:
        raise ElasticError(f"These parts failed: {', '.join(failed)}. The output above says why.")


def _workshop(given: argparse.Namespace) -> Workshop:
    work = given.work.resolve()
    sets = [data for data in SETS if data.name in given.sets]
    if missing := [data.name for data in sets if not (given.data_dir / data.name).is_dir()]:
        raise ElasticError(f"{given.data_dir} has no {' or '.join(missing)} folder. See docs/performance.md.")
    if given.smoke:
        folders = Folders(given.data_dir.resolve(), work / "smoke-data", _SMOKE_PER_CLASS)
        ledger = Ledger(work / "smoke.jsonl")
    else:
        folders = Folders(given.data_dir.resolve(), work / "data")
        ledger = Ledger(RESULTS / f"{machine()}.jsonl")
    return Workshop(folders, sets, ledger, work, given.release, given.again, given.smoke, given.anomalib)


def main() -> None:
    names = [data.name for data in SETS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", help=f"default: {' '.join(PARTS)}. There are also {', '.join(TUNING)}")
    add("--data_dir", type=Path, required=True, help="holds a folder for each data set")
    add("--release", type=Path, help="a checkout of the release to compare with")
    add("--anomalib", type=Path, help="the full path of Python in an environment that has anomalib")
    add("--sets", nargs="+", choices=names, default=names, help="for the parts that run on several")
    add("--work", type=Path, default=Path("runs/benchmarks"), help="default: %(default)s")
    add("--again", action="store_true", help="measure cases that have a row too")
    add("--smoke", action="store_true", help="tiny runs, whose rows stay in the work folder")
    given = parser.parse_args()
    guarded(lambda: run(given))


if __name__ == "__main__":
    main()
