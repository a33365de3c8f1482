"""`train` with no flag but the data, against what a user would do in stock Keras."""

from benchmarks import rates
from benchmarks.rows import Case
from benchmarks.sets import DataSet
from benchmarks.workshop import Workshop
from elastic_keras.errors import ElasticError

SEEDS = (0, 1, 2)
EPOCHS = 6


def ours(shop: Workshop) -> None:
    """A first run, with nothing stored but the weights, and then one for each seed."""
    for data in shop.sets:
        folder = shop.folders.whole(data.name)
        first = Case("contest", data.name, "ours, first run")
        later = {seed: Case("contest", data.name, "ours", str(seed)) for seed in SEEDS}
        if any(map(shop.wants, [first, *later.values()])):
            runner = shop.runner(data.name).on_new_machine()
            shop.ledger.add(first, runner.train(folder))
            for seed, case in later.items():
                shop.ledger.add(case, runner.train(folder, "--seed", seed))


def resnet50(shop: Workshop) -> None:
    for data in shop.sets:
        _peer(shop, data, "resnet50", "resnet50", data.side, data.rate, EPOCHS)


def frozen(shop: Workshop) -> None:
    for data in shop.sets:
        rate = rates.best(data.name, "frozen")
        _peer(shop, data, "frozen", rates.MOBILE, _our_side(shop, data), rate, rates.HEAD_EPOCHS, "--frozen")


def mobilenet(shop: Workshop) -> None:
    for data in shop.sets:
        rate = rates.best(data.name, "mobilenet")
        _peer(shop, data, "mobilenet", rates.MOBILE, _our_side(shop, data), rate, EPOCHS)


def _peer(
    shop: Workshop, data: DataSet, name: str, model: str, side: int, rate: float, epochs: int, *flags: str
) -> None:
    case = Case("contest", data.name, name)
    if shop.wants(case):
        folder = shop.folders.whole(data.name)
        words = [
            shop.pretrained(model, side, folder),
            folder,
            "--rate",
            rate,
            "--epochs",
            shop.epochs(epochs),
        ]
        shop.measure(case, shop.runner().script, "stock", *words, *flags)


def _our_side(shop: Workshop, data: DataSet) -> int:
    ran = shop.ledger.measured.get(Case("contest", data.name, "ours", "0"))
    if ran is None:
        raise ElasticError("The MobileNet peers take the size that ours chose. Run the part 'ours' first.")
    return ran.input_size
