"""Inspection: `train` with no flag but the data, beside anomalib, and on fewer, spoilt or halved data."""

import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from benchmarks.rows import Case
from benchmarks.workshop import Workshop
from elastic_keras.errors import ElasticError

SETS = ("bottle", "transistor", "kolektor")
PEERS = ("Padim", "Patchcore")
_PART = "inspection"
_FEW = 16
_SPOILT_SHARE = 0.03


def ours(shop: Workshop) -> None:
    """A first run, with nothing stored but the weights, and then a later one."""
    for name in SETS:
        first = Case(_PART, name, "ours, first run")
        later = Case(_PART, name, "ours")
        if shop.wants(first) or shop.wants(later):
            runner = shop.runner(name).on_new_machine()
            for case in (first, later):
                shop.ledger.add(case, runner.train(shop.folders.data_dir / name))
    flags = "--normal", "sound", "--miss_rate", "10%"
    case = Case(_PART, "solar_cells", "ours", " ".join(flags))
    shop.measure(case, shop.runner().train, shop.folders.data_dir / "solar_cells", *flags)


def anomalib(shop: Workshop) -> None:
    if shop.anomalib is None:
        raise ElasticError("This part needs --anomalib, the Python of an environment that has anomalib.")
    for peer in PEERS:
        for name in SETS:
            words = shop.anomalib, "anomalib_peer", peer, shop.folders.data_dir / name
            shop.measure(Case(_PART, name, peer), shop.runner().script_in, *words)


def hardships(shop: Workshop) -> None:
    for name in SETS:
        data = shop.folders.data_dir / name
        rng = np.random.default_rng(0)
        good = sorted((data / "train" / "good").iterdir())
        good = [good[place] for place in rng.permutation(len(good))]
        test = sorted((data / "test").glob("*/*"))
        faults = [file for file in test if file.parent.name != "good"]
        count = round(len(good) * _SPOILT_SHARE / (1 - _SPOILT_SHARE))
        moved = [faults[place] for place in rng.permutation(len(faults))[:count]]
        rest = [file for file in test if file not in moved]
        runner = shop.runner(name)
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            shop.measure(Case(_PART, name, "few"), runner.train, _laid_out(folder / "few", good[:_FEW], test))
            spoilt = _laid_out(folder / "spoilt", good + moved, rest)
            shop.measure(Case(_PART, name, "spoilt"), runner.train, spoilt)
            if shop.wants(case := Case(_PART, name, "updated")):
                runner.train(_laid_out(folder / "half", good[::2], test), out=folder / "run")
                more = _laid_out(folder / "more", good[1::2], [])
                shop.measure(case, runner.update, folder / "run", more)


def _laid_out(folder: Path, train: Iterable[Path], test: Iterable[Path]) -> Path:
    """All the `train` images count as good."""
    places = [(file, f"train/good/{file.stem}-{file.parent.name}{file.suffix}") for file in train]
    places += [(file, f"test/{file.parent.name}/{file.name}") for file in test]
    for file, place in places:
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, folder / place)
    return folder
