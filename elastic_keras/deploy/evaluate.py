"""Score a run's model or an export on labelled images."""

from dataclasses import replace
from typing import Any

import numpy as np

from elastic_keras.common import console
from elastic_keras.data import sources
from elastic_keras.data.readers.columns import Columns
from elastic_keras.data.targets import renumbered, spelled_like, warn_of_other_targets
from elastic_keras.deploy.models import Deployed
from elastic_keras.errors import ElasticError, recording_warnings, some, warn
from elastic_keras.runs import scoring


def evaluate(model: Deployed, dataset: str, data_dir: str | None, columns: Columns) -> dict[str, Any]:
    """A result's fields about its test, and a few more."""
    with recording_warnings() as warnings:
        return {
            **_evaluate(model, dataset, data_dir, replace(columns, task=model.about.task)),
            "warnings": warnings,
        }


def _evaluate(model: Deployed, dataset: str, data_dir: str | None, columns: Columns) -> dict[str, Any]:
    about, task, known = model.about, model.task, model.about.class_names
    split, data = sources.open_to_score(dataset, data_dir, model.side, about.pixel_ranges or None, columns)
    for line in [f"Scoring {len(data.train)} images: {split}.", *data.train.ledger.notes]:
        console.say(console.printable(line))
    names = [
        n
        for n, count in zip(spelled_like(data.class_names, known), data.counts(data.train), strict=True)
        if count
    ]
    odd = [] if task.name == "regression" else sorted(set(names) - set(known))
    if odd and len(odd) == len(names):
        raise ElasticError(
            f"The model knows none of the classes in '{dataset}': {some(odd)}. It knows {some(known, 6)}. "
            "Name them alike, or name the right column with --label_column."
        )
    warn_of_other_targets(data, known)
    examples = replace(data.train, labels=renumbered(data.train.labels, task.name, data.class_names, known))
    with examples.ledger.lenient():
        indices, logits, unknown = model(examples, "Evaluating")
    examples.ledger.warn_of_skipped()
    examples = examples.subset(indices)
    is_known = examples.labels >= 0 if task.name == "multiclass" else np.ones(len(examples), bool)
    if not is_known.any():
        raise ElasticError(f"'{dataset}' has no readable, labelled image to score. Check the files.")
    if odd:
        marked = (
            ""
            if unknown is None or is_known.all()
            else f" It marks {np.mean(unknown[~is_known] >= 1):.0%} of them as unknown."
        )
        left_out = f"Their {(~is_known).sum()} image(s) are left out of the scores.{marked}"
        warn(f"The model does not know {some(odd)}. {'They are not scored.' if is_known.all() else left_out}")
    scored, logits = examples.subset(np.flatnonzero(is_known)), logits[is_known]
    trained_on = set((about.trained_on or "").split())
    if seen := sum(digest in trained_on for digest in scored.digests):
        warn(
            f"The model was trained or validated on {seen} of these {len(scored)} images, which flatters its "
            "scores. Give it new images, or the run's splits.csv for its test images."
        )
    return {
        **scoring.scores(task, known, about.thresholds, scored, logits),
        "task": task.name,
        "class_names": known,
        "thresholds": about.thresholds,
        "split": split,
        "unknown_share": None if unknown is None else float(np.mean(unknown[is_known] >= 1)),
        "seen_examples": None if about.trained_on is None else seen,
        "unscored_examples": int((~is_known).sum()),
        "skipped": examples.ledger.skipped,
    }
