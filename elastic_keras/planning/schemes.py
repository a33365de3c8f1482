"""The training schemes, one record each. `engine.policies` turns one into a selection policy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from elastic_keras.errors import ElasticError, suggestion

METRICS = ("loss_drop", "weight", "gradient")
RULES = ("last_k", "random")  # they stand in for a metric, and need no probe


@dataclass(frozen=True)
class Scheme:
    """An elastic scheme names its importance `metric`. A baseline's `trains` maps an anatomy to a mask.

    With `short_path`, training may end the model at an earlier depth, where it is free to change its shape.
    """

    label: str
    metric: str | None = None
    trains: Callable[[Any], Any] | None = None
    l1_penalty: float = 0.0
    short_path: bool = False

    @property
    def rule(self) -> str | None:
        return self.metric if self.metric in RULES else None

    def __post_init__(self) -> None:
        if self.metric not in ((None,) if self.trains else METRICS + RULES):
            raise ValueError(f"A scheme needs either `trains` or a `metric`, one of {', '.join(METRICS)}.")


SCHEMES = {
    "elastic_training": Scheme("Elastic", metric="loss_drop"),
    "elastic_training_weight_magnitude": Scheme("Elastic, weight magnitude", metric="weight"),
    "elastic_training_grad_magnitude": Scheme("Elastic, gradient magnitude", metric="gradient"),
    "full_training": Scheme("Full training", trains=lambda anatomy: anatomy.everything),
    "traditional_tl_training": Scheme("Head only", trains=lambda anatomy: anatomy.head),
    "bn_plus_bias_training": Scheme("BN + bias", trains=lambda a: a.head | a.biases_and_norms),
    "prunetrain": Scheme("PruneTrain (L1)", trains=lambda anatomy: anatomy.everything, l1_penalty=1e-4),
    "elastic_training_auto": Scheme("Elastic, short path", metric="last_k", short_path=True),
    "last_k_training": Scheme("Last k tensors", metric="last_k"),
    "random_training": Scheme("Random tensors", metric="random"),
    "elastic_training_loss_drop": Scheme("Elastic, drop in loss", metric="loss_drop"),
}
DEFAULT_SCHEME = "elastic_training"


def find_scheme(name: str) -> Scheme:
    if name not in SCHEMES:
        raise ElasticError(
            f"Unknown scheme '{name}'.{suggestion(name, SCHEMES)} Use one of {', '.join(SCHEMES)}."
        )
    return SCHEMES[name]


def in_fast_recipe(name: str) -> Scheme:
    """There the default stands for our best scheme, and `elastic_training_loss_drop` for the paper's."""
    return find_scheme("elastic_training_auto" if name == DEFAULT_SCHEME else name)
