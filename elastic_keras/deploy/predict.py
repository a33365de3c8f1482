"""A model's answers for images, with the preprocessing of training."""

from dataclasses import dataclass
from typing import Any

import msgspec

from elastic_keras.data.examples import Examples
from elastic_keras.deploy.models import Deployed
from elastic_keras.tasks.forms import Answer


@dataclass(frozen=True)
class Prediction:
    """`unknown_score` is None for a model that cannot tell unfamiliar images."""

    file: str
    answer: Answer
    unknown_score: float | None

    @property
    def unknown(self) -> bool | None:
        return None if self.unknown_score is None else self.unknown_score >= 1

    def as_fields(self) -> dict[str, Any]:
        """As `--format json` prints it."""
        answer = msgspec.to_builtins(self.answer)
        return {"file": self.file, **answer, "unknown": self.unknown, "unknown_score": self.unknown_score}


def predict(model: Deployed, examples: Examples, top: int) -> list[Prediction]:
    """For the readable examples. Their ledger says why any others were skipped."""
    indices, logits, unknown = model(examples, "Predicting")
    return [
        Prediction(
            file=examples.names[index],
            answer=model.task.answer(logits[row], model.about.class_names, model.about.thresholds, top),
            unknown_score=None if unknown is None else float(unknown[row]),
        )
        for row, index in enumerate(indices)
    ]
