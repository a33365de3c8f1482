"""The training schemes, one record each. `engine.policies` turns one into a selection policy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from elastic_keras.errors import ElasticError, suggestion

METRICS = ("loss_drop", "weight", "gradient")


@dataclass(frozen=True)
class Scheme:
    """An elastic scheme names its importance `metric`. A baseline's `trains` maps an anatomy to a mask."""

    label: str
    metric: str | None = None
    trains: Callable[[Any], Any] | None = None
    l1_penalty: float = 0.0

    def __post_init__(self) -> None:
        if self.metric not in ((None,) if self.trains else METRICS):
            raise ValueError(f"A scheme needs either `trains` or a `metric`, one of {', '.join(METRICS)}.")


SCHEMES = {
    "elastic_training": Scheme("Elastic", metric="loss_drop"),
    "elastic_training_weight_magnitude": Scheme("Elastic, weight magnitude", metric="weight"),
    "elastic_training_grad_magnitude": Scheme("Elastic, gradient magnitude", metric="gradient"),
    "full_training": Scheme("Full training", trains=lambda anatomy: anatomy.everything),
    "traditional_tl_training": Scheme("Head only", trains=lambda anatomy: anatomy.head),
    "bn_plus_bias_training": Scheme("BN + bias", trains=lambda a: a.head | a.biases_and_norms),
    "prunetrain": Scheme("PruneTrain (L1)", trains=lambda anatomy: anatomy.everything, l1_penalty=1e-4),
}
DEFAULT_SCHEME = "elastic_training"


def find_scheme(name: str) -> Scheme:
    if name not in SCHEMES:
        raise ElasticError(
            f"Unknown scheme '{name}'.{suggestion(name, SCHEMES)} Use one of {', '.join(SCHEMES)}."
        )
    return SCHEMES[name]
