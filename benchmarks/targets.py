"""The default model's other targets: its export, its pass, more images, and budgets."""

import shutil
import tempfile
from pathlib import Path

from benchmarks.rows import Case
from benchmarks.sets import COFFEE, EUROSAT, PET, SOLAR
from benchmarks.workshop import Workshop

EXPORTED_PER_CLASS = 52
PER_CLASS = (100, 1000)
BUDGETS = ((EUROSAT, 15), (SOLAR, 60))
FINETUNE_BUDGET = 15
PET_BUDGET = 600


def export(shop: Workshop) -> None:
    """The default model's file against the release's, and the default run's pass against LiteRT alone."""
    cases = {name: Case("export", COFFEE.name, name) for name in ("run", "apart", "ours", "release")}
    if not any(map(shop.wants, cases.values())):
        return
    runner = shop.runner(COFFEE.name)
    earlier = releases_export(shop)
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        file = Path(scratch, "model.tflite")
        shop.ledger.add(cases["run"], runner.train(shop.folders.whole(COFFEE.name), out=run))
        runner.module("elastic_keras", "export", run, "--out", file)
        shop.ledger.add(cases["apart"], runner.script("bare", file, "--apart"))
        shop.ledger.add(cases["ours"], runner.script("bare", file))
        shop.ledger.add(cases["release"], runner.script("bare", earlier))


def releases_export(shop: Workshop) -> Path:
    """Only the file is timed, so it learns from just enough images to choose its depths."""
    folder = shop.folders.work / "releases-export"
    file = folder / "model.tflite"
    if not file.exists():
        runner = shop.release_runner()
        shutil.rmtree(folder / "run", ignore_errors=True)
        runner.train(shop.folders.thinned(COFFEE.name, EXPORTED_PER_CLASS, 4), out=folder / "run")
        runner.module("elastic_keras", "export", folder / "run", "--out", file)
    return file


def scaling(shop: Workshop) -> None:
    cases = {count: Case("scaling", EUROSAT.name, "ours", str(count)) for count in PER_CLASS}
    if any(map(shop.wants, cases.values())):
        runner = shop.runner(EUROSAT.name)
        folders = {count: shop.folders.turned(EUROSAT.name, count) for count in PER_CLASS}
        runner.train(folders[min(PER_CLASS)])  # so that whatever a first run stores is there
        for count, case in cases.items():
            shop.ledger.add(case, runner.train(folders[count]))


def budgets(shop: Workshop) -> None:
    """Each on a new machine, with nothing stored but the weights."""
    for data, budget in BUDGETS:
        _train_within(shop, data.name, budget)
    case = Case("budget", EUROSAT.name, "finetune", str(FINETUNE_BUDGET))
    if shop.wants(case):
        folder = shop.folders.whole(EUROSAT.name)
        words = [shop.pretrained("resnet18", EUROSAT.side, folder), folder, "--budget", FINETUNE_BUDGET]
        shop.measure(case, shop.runner("new").on_new_machine().script, "in_place", *words)


def pet(shop: Workshop) -> None:
    _train_within(shop, PET, PET_BUDGET)


def _train_within(shop: Workshop, data: str, budget: int) -> None:
    runner = shop.runner("new").on_new_machine()
    seconds = min(budget, 15) if shop.smoke else budget
    case = Case("budget", data, "train", str(budget))
    shop.measure(case, runner.train, shop.folders.whole(data), "--budget", seconds)
