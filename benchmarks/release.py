"""Today's code and an earlier release, in turns, with the same model and flags."""

from itertools import product

from benchmarks.rows import Case
from benchmarks.sets import SOLAR, DataSet
from benchmarks.workshop import Workshop

_SEEDS = 2


def train(shop: Workshop) -> None:
    for data in _sets(shop):
        flags = "--model", "resnet50", "--input_size", data.side
        for name, runner in (("release", shop.release_runner()), ("ours", shop.runner())):
            case = Case("release", data.name, name)
            if shop.wants(case) and name == "ours":
                runner.train(shop.folders.thinned(data.name, 4, 1), *flags)  # it stores the extractor
            shop.measure(case, runner.train, shop.folders.whole(data.name), *flags)


def finetune(shop: Workshop) -> None:
    for data in _sets(shop):
        folder = shop.folders.whole(data.name)
        model = shop.pretrained("resnet18", data.side, folder)
        runners = {"release": shop.release_runner(), "ours": shop.runner()}
        for seed, (name, runner) in product(range(_SEEDS), runners.items()):
            case = Case("finetune", data.name, name, f"seed {seed}")
            shop.measure(case, runner.script, "in_place", model, folder, "--seed", seed)


def _sets(shop: Workshop) -> list[DataSet]:
    return [data for data in shop.sets if data != SOLAR]
