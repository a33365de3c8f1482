"""ElasticTrainer's own comparison on Pet, at a scale that two cores manage in minutes."""

from functools import partial
from itertools import product
from pathlib import Path

from benchmarks import rates
from benchmarks.commands import Runner
from benchmarks.rows import Case, Measures
from benchmarks.sets import EUROSAT, PET
from benchmarks.workshop import Workshop

ELASTIC = "elastic_training"
FULL = "full_training"
FIRST_RATES = {ELASTIC: 1e-3, FULL: 5e-4, "traditional_tl_training": 1e-2, "bn_plus_bias_training": 1e-2}
# Adam and mirroring alone suit so few steps better than the paper's SGD and turns. Under a budget, the rate
# warms up and decays.
_ADAM = "--recipe paper --model resnet18 --optimizer adam --augment mirror --budget 1h"
_EPOCHS = 4
_SIDE = 128
_TUNING_SIDE = 64
_SHORT_RUN = f"{_ADAM} --input_size 64 --batch_size 32 --rho 0.55 --num_epochs 3"
_SHORT_RATES = (1e-3, 4e-3)


def compare(shop: Workshop) -> None:
    cases = {scheme: Case("paper", PET, scheme) for scheme in FIRST_RATES}
    runner = shop.runner("paper").on_new_machine()  # a profile that was made under load would mislead
    folder = shop.folders.thinned(PET, 100, 100)  # all of it, in folders
    for scheme, case in cases.items():
        shop.measure(case, _run, shop, runner, folder, _SIDE, scheme, rates.best(PET, scheme))


def tune(shop: Workshop) -> None:
    folder = shop.folders.held_out(PET, 10, 15)
    for scheme, rate in FIRST_RATES.items():
        rates.search(PET, scheme, rate, partial(_run, shop, shop.runner(), folder, _TUNING_SIDE, scheme))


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


def _run(shop: Workshop, runner: Runner, folder: Path, side: int, scheme: str, rate: float) -> Measures:
    is_timed = side == _SIDE
    kernels = "--kernels stock" if is_timed else ""
    own = {ELASTIC: f"--rho 0.5 --interval {_EPOCHS // 2}", FULL: kernels}.get(scheme, "")
    tests = "--test_every 1" if is_timed else ""
    words = f"{_ADAM} --input_size {side} --batch_size 16 --num_epochs {shop.epochs(_EPOCHS)} {own} {tests}"
    return runner.train(folder, *words.split(), "--train_type", scheme, "--learning_rate", rate)
