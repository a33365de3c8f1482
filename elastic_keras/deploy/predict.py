"""A model's answers for image files, with the preprocessing of training."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from elastic_keras.deploy.models import Deployed


def predict(model: Deployed, paths: Sequence[str], top: int) -> tuple[list[dict[str, Any]], dict[str, str]]:
    """For each readable file, the answer; and for each of the others, why it is not readable."""
    examples = model.unlabelled(paths)
    indices, logits, unknown = model(examples, "Predicting")
    scores = [None] * len(indices) if unknown is None else unknown.tolist()
    predictions = [
        {
            "file": examples.names[index],
            **_answer(model, row, top),
            "unknown": score and score >= 1,
            "unknown_score": score,
        }
        for index, row, score in zip(indices, logits, scores, strict=True)
    ]
    return predictions, examples.ledger.skipped


def _answer(model: Deployed, logits: np.ndarray, top: int) -> dict[str, Any]:
    task, names = model.task, model.about.class_names
    if task.name == "regression":
        return {"value": float(logits[0])}
    [probabilities], ranked, found = task.probabilities(logits[None]), np.argsort(-logits), {}
    if task.name == "multilabel":
        [present] = task.answers(logits[None], model.about.thresholds)
        found["labels"] = [names[number] for number in ranked if present[number]]
        ranked = np.array([number for rank, number in enumerate(ranked) if rank < top or present[number]])
    else:
        ranked = ranked[:top]
    return {"top": [{"class": names[n], "probability": float(probabilities[n])} for n in ranked], **found}
