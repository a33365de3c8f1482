"""Scores of a classifier from its counts of right and wrong answers, each with a 95% interval."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from elastic_keras.tasks.intervals import interval_of_mean, wilson

METRICS = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "mean_average_precision": "Mean average precision",
    "macro_f1": "Macro F1",
    "mean_absolute_error": "Mean absolute error",
    "root_mean_square_error": "Root mean square error",
    "r_squared": "R²",
    "calibration_error": "Calibration error",
}
"""Those of all the tasks, with their titles."""


def scores_from(confusion: Sequence[Sequence[int]], class_names: Sequence[str]) -> dict[str, Any]:
    """The result's fields that follow from its `confusion`."""
    true, named, right = Counter[int](), Counter[int](), Counter[int]()
    for label, predicted, count in confusion:
        true[label] += count
        named[predicted] += count
        right[label] += count * (label == predicted)
    recalls = {label: (right[label] / count, count) for label, count in true.items() if count}
    classes = [
        {
            "name": name,
            "examples": true[label],
            "recall": recalls[label][0] if label in recalls else None,
            "recall_interval": wilson(*recalls[label]) if label in recalls else None,
            "precision": right[label] / named[label] if named[label] else None,
        }
        for label, name in enumerate(class_names if recalls else [])
    ]
    return {
        "test_accuracy_interval": wilson(right.total() / true.total(), true.total()) if recalls else None,
        "test_balanced_accuracy": sum(r for r, _ in recalls.values()) / len(recalls) if recalls else None,
        "test_balanced_accuracy_interval": interval_of_mean(list(recalls.values())) if recalls else None,
        "test_classes": classes,
    }


def no_better_than_largest_class(result: dict[str, Any]) -> str | None:
    """Words that say so, if that is true of a result's test accuracy."""
    tested = [row for row in result["test_classes"] if row["examples"]]
    if len(tested) < 2:
        return None
    largest = max(tested, key=lambda row: row["examples"])
    if result["test_accuracy"] > (share := largest["examples"] / result["test_examples"]) + 1e-9:
        return None
    finds_rare = all(row["recall_interval"][0] > 1 / len(tested) for row in tested)
    return f"no better than always naming the largest class, '{largest['name']}', which gets {share:.1%}" + (
        "; but the balanced accuracy shows that the model finds the others too" * finds_rare
    )


def estimated_how(result: dict[str, Any]) -> str:
    return (
        "on the boards' held-out images"
        if result["federation"]
        else "by cross-validation on the training images"
    )


def with_interval(result: dict[str, Any], field: str) -> str:
    """One of a result's accuracies, as text."""
    interval = result[f"{field}_interval"]
    return f"{result[field]:.1%}" + (" (95% interval {:.1%} to {:.1%})".format(*interval) if interval else "")


def metrics_as_text(result: dict[str, Any]) -> dict[str, str]:
    """The titles and the values of the metrics that a result has."""
    found = {name: value for name in METRICS if (value := result.get(f"test_{name}")) is not None}
    texts = {
        METRICS[name]: with_interval(result, f"test_{name}") if name.endswith("accuracy") else f"{value:.3g}"
        for name, value in found.items()
    }
    if result["task"] == "multilabel" and "Accuracy" in texts:
        texts["Every label right"] = texts.pop("Accuracy")
    return texts


def main_metric(scores: dict[str, Any]) -> str:
    """As text, for a task other than one class per image."""
    name = "mean_absolute_error" if "mean_absolute_error" in scores else "mean_average_precision"
    return f"{METRICS[name].lower()} {scores[name] or 0:.3g}"
