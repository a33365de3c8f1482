"""Learning rates, chosen on held-out training images. One file of trials serves every machine."""

from collections.abc import Callable

from benchmarks.rows import RESULTS, Case, Ledger, Measures
from elastic_keras.errors import ElasticError

TRIALS = RESULTS / "tuning.jsonl"
MOBILE = "mobilenetv3_large"
HEAD_EPOCHS = 50
_FACTOR = 3
_MOST_RATES = 5


def best(data: str, contestant: str) -> float:
    trials = Ledger(TRIALS).variants("tuning", data, contestant)
    if not trials:
        raise ElasticError(f"{contestant} has no rate for {data}. Run its tuning part first.")
    return float(max(trials, key=lambda rate: _merit(trials[rate])))


def search(data: str, contestant: str, middle: float, trial: Callable[[float], Measures]) -> None:
    """Three rates around `middle`, and further ones for as long as the best is at an edge."""
    ledger = Ledger(TRIALS)
    merits: dict[int, tuple[float, float]] = {}
    steps = [0, 1, -1]
    while steps and len(merits) < _MOST_RATES:
        step = steps.pop(0)
        case = Case("tuning", data, contestant, f"{middle * _FACTOR**step:.2g}")
        if case not in ledger.measured:
            ledger.add(case, trial(float(case.variant)))
        merits[step] = _merit(ledger.measured[case])
        print(f"{data}, {contestant}, rate {case.variant}: {merits[step][0]:.1%}", flush=True)
        leader = max(merits, key=merits.__getitem__)
        steps = steps or [near for near in (leader - 1, leader + 1) if near not in merits]


def _merit(trial: Measures) -> tuple[float, float]:
    return trial.test_accuracy, -trial.test_loss
