"""What a page shows of a model's scores on labelled images, and the page of an evaluation."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from elastic_keras.reports import score_plots
from elastic_keras.reports.pages import drawn, shown, write_page
from elastic_keras.tasks.choice import TASKS
from elastic_keras.tasks.scores import metrics_as_text

_LARGEST_TABLE = 40  # classes
BY_OUTPUT = {"multiclass": "accuracy", "multilabel": "average precision", "regression": "mean absolute error"}

Result = dict[str, Any]


def write_evaluation_page(model: str, dataset: str, result: Result, path: Path) -> None:
    run = {**column(model, result), "facts": evaluation_facts(result)}
    write_page(path, "evaluation.html", title=f"{model} on {dataset}", runs=[run])


def evaluation_facts(result: Result) -> dict[str, str]:
    return {
        **metrics_as_text(result),
        "Marked unknown": shown(result["unknown_share"], "{:.1%}"),
        "Images": f"{result['test_examples']}: {result['split']}",
    }


def outputs(result: Result) -> str:
    names = result["class_names"]
    return {"multiclass": f"{len(names)} classes", "multilabel": f"{len(names)} labels"}.get(
        result["task"], names[0]
    )


def changes(result: Result) -> list[list[str]]:
    """An update's table, with its titles."""
    pattern = "{:.1%}" if result["task"] == "multiclass" else "{:.3g}"

    def pair(row: dict[str, Any], kind: str, pattern: str) -> str:
        before, after = (row[f"{kind}_{when}"] for when in ("before", "after"))
        return (
            ""
            if after is None
            else f"{'new' if before is None else pattern.format(before)} -> {pattern.format(after)}"
        )

    return [["", "Training images", "Cross-validated", "On test images"]] + [
        [
            row["name"],
            pair(row, "examples", "{}"),
            pair(row, "estimated", pattern),
            pair(row, "test", pattern),
        ]
        for row in result["update"]["classes"]
    ]


def column(name: str, result: Result) -> dict[str, Any]:
    class_names, task = result["class_names"], result["task"]
    counts = np.zeros((len(class_names),) * 2 if result["confusion"] else (0, 0), int)
    for label, predicted, count in result["confusion"]:
        counts[label, predicted] = count
    classes = [
        {
            **result["test_classes"][i],
            "number": i + 1,
            "right": int(row[i]),
            "total": int(row.sum()),
            "row": row.tolist(),
        }
        for i, row in enumerate(counts)
    ]

    def named(label: Any) -> str:
        if task == "multilabel":
            return ", ".join(class_names[number] for number in label) or "no label"
        return class_names[label] if task == "multiclass" else f"{label:.4g}"

    def captioned(images: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [
            {**image, "label": named(image["label"]), "predicted": named(image["predicted"])}
            for image in images
        ]

    return {
        "name": name,
        "result": result,
        "score": TASKS[task].shown,
        "heatmap": drawn(score_plots.confusion, counts) if len(counts) > _LARGEST_TABLE else None,
        "classes": classes,
        "worst_first": sorted(classes, key=lambda c: c["right"] / c["total"] if c["total"] else math.inf),
        "reliability": result["reliability"] and drawn(score_plots.reliability, result["reliability"]),
        "curves": result["test_labels"] and drawn(score_plots.precision_and_recall, result["test_labels"]),
        "points": result["test_points"] and drawn(score_plots.values, result["test_points"], class_names[0]),
        "mistakes": captioned(result["mistakes"]),
        "doubted": captioned(result.get("doubted", [])),
        "changes": result.get("update") and changes(result),
        "change_name": BY_OUTPUT[task],
    }
