"""ElasticTrainer's own comparison on Pet, at a scale that two cores manage in minutes."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product

from benchmarks import rates
from benchmarks.rows import Case, Measures
from benchmarks.sets import EUROSAT, PET
from benchmarks.workshop import Workshop

ELASTIC = "elastic_training"
FULL = "full_training"
_HEAD_ALONE = "traditional_tl_training"
_BN_AND_BIAS = "bn_plus_bias_training"
FIRST_RATES = {ELASTIC: 1e-3, FULL: 5e-4, _HEAD_ALONE: 1e-2, _BN_AND_BIAS: 1e-2}
_TURN_SECONDS = {ELASTIC: 2.7, FULL: 4.0, _HEAD_ALONE: 2.1, _BN_AND_BIAS: 2.9}  # so that they end together
# Adam and mirroring alone suit so few steps better than the paper's SGD and turns. Under a budget, the rate
# warms up and decays.
_ADAM = "--recipe paper --model resnet18 --optimizer adam --augment mirror --budget 1h"
_EPOCHS = 4
_SIDE = 128
_TUNING_SIDE = 64
_SHORT_RUN = f"{_ADAM} --input_size 64 --batch_size 32 --rho 0.55 --num_epochs 3"
_SHORT_RATES = (1e-3, 4e-3)


def compare(shop: Workshop) -> None:
    """The schemes take turns, each with a new profile of its own."""
    cases = [Case("paper", PET, scheme) for scheme in FIRST_RATES]
    if not any(map(shop.wants, cases)):
        return
    folder = shop.folders.thinned(PET, 100, 100)  # all of it, in folders

    def run(scheme: str) -> Measures:
        runner = shop.runner(f"paper-{scheme}").on_new_machine()
        kernels = "stock" if scheme == FULL else "measured"
        flags = *_flags(shop, _SIDE, scheme, rates.best(PET, scheme)), "--test_every", 1, "--kernels", kernels
        return runner.train_in_turns(shop.work / "baton", _TURN_SECONDS[scheme], folder, *flags)

    with ThreadPoolExecutor(len(cases)) as pool:
        for case, measures in zip(cases, pool.map(run, FIRST_RATES), strict=True):
            shop.ledger.add(case, measures)


def tune(shop: Workshop) -> None:
    folder = shop.folders.held_out(PET, 10, 15)

    def trial(scheme: str, rate: float) -> Measures:
        return shop.runner().train(folder, *_flags(shop, _TUNING_SIDE, scheme, rate))

    for scheme, rate in FIRST_RATES.items():
        rates.search(PET, scheme, rate, partial(trial, scheme))


def importance(shop: Workshop) -> None:
    """The paper's importance, today and in the release, against the last tensors that fit, at equal steps."""
    folder = shop.folders.held_out(EUROSAT.name, 50, 50)
    contestants = {
        "importance": (shop.runner(), ELASTIC),
        "last k": (shop.runner(), "last_k_training"),
        "release's importance": (shop.release_runner(), ELASTIC),
    }
    for (name, (runner, scheme)), rate in product(contestants.items(), _SHORT_RATES):
        flags = *_SHORT_RUN.split(), "--train_type", scheme, "--learning_rate", rate
        shop.measure(Case("importance", EUROSAT.name, name, f"{rate:g}"), runner.train, folder, *flags)


def _flags(shop: Workshop, side: int, scheme: str, rate: float) -> list[object]:
    own = f"--rho 0.5 --interval {_EPOCHS // 2}" if scheme == ELASTIC else ""
    words = f"{_ADAM} --input_size {side} --batch_size 16 --num_epochs {shop.epochs(_EPOCHS)} {own}"
    return [*words.split(), "--train_type", scheme, "--learning_rate", rate]
