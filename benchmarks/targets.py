"""The default model's other targets: its export, its pass, more images, and budgets."""

import shutil
import tempfile
from pathlib import Path

from benchmarks.commands import Runner
from benchmarks.rows import Case
from benchmarks.sets import COFFEE, EUROSAT, PET, SOLAR
from benchmarks.workshop import Workshop

EXPORTED_PER_CLASS = 40
PER_CLASS = (100, 1000)
BUDGETS = ((EUROSAT, 15), (SOLAR, 60))
FINETUNE_BUDGET = 15
PET_BUDGET = 600


def export(shop: Workshop) -> None:
    """The default model against the release's. Only the files are timed, so they learn from few images."""
    cases = Case("export", COFFEE.name, "ours"), Case("export", COFFEE.name, "release")
    if not any(map(shop.wants, cases)):
        return
    with tempfile.TemporaryDirectory() as scratch:
        files = _exported(shop, shop.runner(COFFEE.name), Path(scratch)), releases_export(shop)
        for case, file in zip(cases, files, strict=True):
            shop.ledger.add(case, shop.runner().script("bare", file))


def releases_export(shop: Workshop) -> Path:
    return _exported(shop, shop.release_runner(), shop.folders.work / "releases-export")


def _exported(shop: Workshop, runner: Runner, folder: Path) -> Path:
    file = folder / "model.tflite"
    if not file.exists():
        shutil.rmtree(folder / "run", ignore_errors=True)
        runner.train(shop.folders.thinned(COFFEE.name, EXPORTED_PER_CLASS, 4), out=folder / "run")
        runner.module("elastic_keras", "export", folder / "run", "--out", file)
    return file


def pass_rate(shop: Workshop) -> None:
    """A run's pass, and straight after it LiteRT alone on the extractor that the run used."""
    for data in shop.sets:
        cases = Case("pass", data.name, "ours"), Case("pass", data.name, "bare")
        if any(map(shop.wants, cases)):
            runner = shop.runner(data.name)
            ours = runner.train(shop.folders.whole(data.name))
            shop.ledger.add(cases[0], ours)
            [file] = runner.cache.rglob("*.tflite")
            shop.ledger.add(cases[1], runner.script("bare", file))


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
