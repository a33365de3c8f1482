"""The paper's experiments, as data: which runs each needs, and which figures it draws from them."""

from dataclasses import dataclass, field
from typing import Any

CUB = "caltech_birds2011"
PET = "oxford_iiit_pet"
DOGS = "stanford_dogs"
ELASTIC = "elastic_training"
BASELINES = ("full_training", "traditional_tl_training", "bn_plus_bias_training")
METRICS = (ELASTIC, "elastic_training_weight_magnitude", "elastic_training_grad_magnitude")


@dataclass(frozen=True)
class Entry:
    """One run of an experiment. The user's flags replace `defaults`, but not `fixed`, which it varies."""

    train_type: str
    defaults: dict[str, Any] = field(default_factory=dict)
    fixed: dict[str, Any] = field(default_factory=dict)
    epochs_factor: int = 1


@dataclass(frozen=True)
class Figure:
    """`kind` names a drawing in `figures`."""

    name: str
    kind: str
    runs: tuple[Entry, ...]


def _contest(defaults: dict[str, Any], **fixed: Any) -> tuple[Entry, ...]:
    return tuple(
        Entry(
            scheme,
            defaults,
            fixed,
            2 if (scheme, fixed.get("model")) == ("full_training", "mobilenetv2") else 1,
        )
        for scheme in (ELASTIC, *BASELINES)
    )


def _curves(number: int, accuracy: str, loss: str, datasets: list[str]) -> list[Figure]:
    return [
        Figure(f"Figure_{number}_{letter}", kind, _contest({"dataset": dataset}))
        for kind, letters in (("accuracy_curves", accuracy), ("loss_curves", loss))
        for letter, dataset in zip(letters, datasets, strict=True)
    ]


_ON_CUB = {"dataset": CUB}
_RHO_SWEEP = (
    *(Entry(ELASTIC, _ON_CUB, {"rho": rho}) for rho in (0.367, 0.4, 0.533, 0.6, 0.7)),
    *(Entry(scheme, _ON_CUB) for scheme in (*BASELINES, "prunetrain")),
)
_MODEL_SWEEP = tuple(
    run
    for model in ("resnet50", "vgg16", "mobilenetv2")
    for run in _contest({**_ON_CUB, "rho": 0.4}, model=model)
)

EXPERIMENTS = {
    "15ad": _curves(15, "a", "d", [CUB]),
    "15": _curves(15, "abc", "def", [CUB, PET, DOGS]),
    "16": _curves(16, "ab", "cd", [CUB, PET]),
    "17ac": [Figure("Figure_17_ac", "accuracy_and_time_bars", _RHO_SWEEP)],
    "19": [
        Figure("Figure_19_accuracy", "accuracy_by_model", _MODEL_SWEEP),
        Figure("Figure_19_time", "time_by_model", _MODEL_SWEEP),
    ],
    "views": [
        Figure("Selected_tensors", "selection_map", (Entry(ELASTIC, _ON_CUB),)),
        Figure("Tensor_timings", "tensor_timings", (Entry(ELASTIC, _ON_CUB),)),
        Figure(
            "Importance_metrics", "importance_metrics", tuple(Entry(scheme, _ON_CUB) for scheme in METRICS)
        ),
    ],
}


def figures_of(experiment: str, ego: bool) -> list[Figure]:
    """An `ego` twin runs only elastic training."""
    if not ego:
        return EXPERIMENTS[experiment]
    return [
        Figure(
            f"{figure.name}_ego", figure.kind, tuple(run for run in figure.runs if run.train_type == ELASTIC)
        )
        for figure in EXPERIMENTS[experiment]
    ]
