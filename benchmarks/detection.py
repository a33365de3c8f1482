"""Finding objects: one pass, a budget, stock Keras beside it, and the contest between ways to select."""

import csv
import tempfile
from collections.abc import Iterable
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

import elastic_keras as ek
from benchmarks.rows import Case, Measures
from benchmarks.workshop import Workshop
from elastic_keras.common.geometry import Size
from elastic_keras.data import sources
from elastic_keras.data.examples import Dataset, Examples

CELLS = "blood_cells"
HEAD_ALONE = "traditional_tl_training"
SCHEMES = (HEAD_ALONE, "last_k_training", "random_training", "elastic_training_loss_drop", "full_training")
RATES = (5e-4, 1.5e-3, 4.5e-3)
_PART = "detection"
_CONTEST = "detection contest"
_TUNING = "detection tuning"
_BESIDE_STOCK = "detection beside stock"
_CONTEST_SECONDS = 90
_STOCK = "stock Keras"
_STOCK_EPOCHS = 24
_STOCK_RATES = (3e-4, 1e-3, 3e-3)
_STOCK_SEEDS = (1, 2, 3)
_SHARES_OF_STOCK = {"half": 1 / 2, "a fifth": 1 / 5}
_LEAST_BUDGET = 15  # seconds
_NEW_CLASS = "Platelets"

Photo = tuple[Path, np.ndarray]
"""A file, and its label."""


def one_pass(shop: Workshop) -> None:
    """A first run, with nothing stored but the weights, and then a later one."""
    for name in (CELLS, "raccoon"):
        cases = Case(_PART, name, "one pass, first run"), Case(_PART, name, "one pass")
        if any(map(shop.wants, cases)):
            runner = shop.runner(name).on_new_machine()
            for case in cases:
                shop.ledger.add(case, runner.train(shop.folders.data_dir / name))


def budget(shop: Workshop) -> None:
    shop.measure(Case(_PART, CELLS, "ours", "10m"), _train, shop, "--budget", "10m")


def head_alone(shop: Workshop) -> None:
    flags = "--budget", "10m", *_flags(HEAD_ALONE, _tuned_rate(shop, HEAD_ALONE))
    shop.measure(Case(_PART, CELLS, HEAD_ALONE, "10m"), _train, shop, *flags)


def tune_stock(shop: Workshop) -> None:
    for rate in _STOCK_RATES:
        shop.measure(Case(_PART, CELLS, _STOCK, str(rate)), _train_stock, shop, rate, 0)


def stock(shop: Workshop) -> None:
    """Stock Keras trains the same model whole. Straight after each seed, ours gets shares of that time."""
    tried = shop.ledger.variants(_PART, CELLS, _STOCK)
    rate = _best_rate(tried) or _STOCK_RATES[1]
    if Case(_PART, CELLS, "one pass") not in shop.ledger.measured:
        one_pass(shop)
    quickest = shop.ledger.measured[Case(_PART, CELLS, "one pass")]
    outside_training = quickest.command_seconds - quickest.train_seconds
    for seed in _STOCK_SEEDS:
        theirs = Case(_BESIDE_STOCK, CELLS, _STOCK, f"seed {seed}")
        shop.measure(theirs, _train_stock, shop, rate, seed)
        for name, share in _SHARES_OF_STOCK.items():
            seconds = int(share * shop.ledger.measured[theirs].command_seconds - outside_training)
            ours = Case(_BESIDE_STOCK, CELLS, f"ours in {name} of the time", f"seed {seed}")
            shop.measure(ours, _train, shop, "--budget", max(seconds, _LEAST_BUDGET), "--seed", seed)


def _train_stock(shop: Workshop, rate: object, seed: int) -> Measures:
    flags = "--epochs", shop.epochs(_STOCK_EPOCHS), "--rate", rate, "--seed", seed
    return shop.runner(CELLS).script("stock_finder", shop.folders.data_dir / CELLS, *flags)


def _best_rate(tried: dict[str, Measures]) -> str | None:
    """On the validation images. None where nothing has been tuned."""
    return max(tried, key=lambda rate: tried[rate].validation_map50 or 0, default=None)


def tune(shop: Workshop) -> None:
    """Each scheme tries the same rates. Only their scores on the validation images are used."""
    for scheme, rate in product(SCHEMES, RATES):
        shop.measure(Case(_TUNING, CELLS, scheme, str(rate)), _contend, shop, scheme, rate)


def contest(shop: Workshop) -> None:
    """A new seed keeps the luck of tuning out of it."""
    for scheme in SCHEMES:
        rate = _tuned_rate(shop, scheme)
        shop.measure(Case(_CONTEST, CELLS, scheme, rate or "default rate"), _contend, shop, scheme, rate, 1)


def _tuned_rate(shop: Workshop, scheme: str) -> str | None:
    return _best_rate(shop.ledger.variants(_TUNING, CELLS, scheme))


def _contend(shop: Workshop, scheme: str, rate: object, seed: int = 0) -> Measures:
    if not any(shop.runner(CELLS).cache.glob("**/profiles/*/*_finder-*.json")):
        _train(shop, "--num_epochs", 1)  # so that every scheme plans on a measured profile
    return _train(shop, "--budget", _CONTEST_SECONDS, "--seed", seed, *_flags(scheme, rate))


def _flags(scheme: str, rate: object) -> list[object]:
    return ["--task", "detection", "--train_type", scheme, *(["--learning_rate", rate] if rate else [])]


def _train(shop: Workshop, *flags: object) -> Measures:
    return shop.runner(CELLS).train(shop.folders.data_dir / CELLS, *flags)


def in_service(shop: Workshop) -> None:
    """An int8 export, and an update that adds a class. Each is scored by `evaluate`, beside one pass."""
    cases = [Case(_PART, CELLS, name, "evaluated") for name in ("one pass", "int8", "updated")]
    if not any(map(shop.wants, cases)):
        return
    runner = shop.runner(CELLS)
    data = cells(shop.folders.data_dir / CELLS)
    train, validation, test = map(_photos, data.splits.values())
    new = data.class_names.index(_NEW_CLASS)

    def showing(photos: list[Photo], is_shown: bool) -> list[Photo]:
        return [(file, label) for file, label in photos if (new in label[:, 0]) == is_shown]

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        tested = _table(folder / "test.csv", data, test=test)
        _, export, updated = models = [folder / name for name in ("whole", "int8.tflite", "updated")]
        runner.train(shop.folders.data_dir / CELLS, out=models[0])
        runner.module("elastic_keras", "export", models[0], "--out", export, "--quantize", "int8", "--force")
        old, more = (
            _table(
                folder / f"{shown}.csv", data, train=showing(train, shown), test=showing(validation, shown)
            )
            for shown in (False, True)
        )
        runner.train(old, out=folder / "old")
        runner.module("elastic_keras", "update", folder / "old", "--dataset", more, "--out", updated)
        for case, model in zip(cases, models, strict=True):
            scores = ek.load(model).evaluate(tested)
            shop.ledger.add(case, Measures(test_f1=scores["f1"], test_map50=scores["map50"]))


def scaling(shop: Workshop) -> None:
    """The training images, and ten times as many. The copies differ in their brightness."""
    data = cells(shop.folders.data_dir / CELLS)
    train, _, test = map(_photos, data.splits.values())
    for times in (1, 10):
        case = Case(_PART, CELLS, "scaling", f"{times}x")
        if not shop.wants(case):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            copies = []
            for (file, label), number in product(train, range(times)):
                copies.append((Path(scratch, f"{number}-{file.name}"), label))
                ImageEnhance.Brightness(Image.open(file)).enhance(1 - number / 50).save(copies[-1][0])
            table = _table(Path(scratch, "boxes.csv"), data, train=copies, test=test)
            shop.measure(case, shop.runner(CELLS).train, table)


def cells(folder: Path, size: Size | int = 64) -> Dataset:
    return sources.load(str(folder), None, size, None)


def _photos(examples: Examples) -> list[Photo]:
    return list(zip(map(Path, examples.names), examples.labels, strict=True))


def _table(path: Path, data: Dataset, **splits: Iterable[Photo]) -> Path:
    rows: list[list[object]] = [["filename", "class", "xmin", "ymin", "xmax", "ymax", "split"]]
    for split, photos in splits.items():
        for file, label in photos:
            sides = np.tile(Image.open(file).size, 2)
            for number, *edges in label[label[:, 0] >= 0].tolist():
                rows.append([file, data.class_names[int(number)], *(edges * sides).round(1), split])
    with path.open("w", newline="") as table:
        csv.writer(table).writerows(rows)
    return path
