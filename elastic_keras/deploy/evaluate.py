"""Score a run's model or an export on labelled images that it has not met."""

from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from elastic_keras.common import console
from elastic_keras.data import sources
from elastic_keras.data.examples import Dataset, Examples
from elastic_keras.data.good_class import in_classes_of
from elastic_keras.data.known import KnownImages, by_digest
from elastic_keras.data.readers.columns import Columns
from elastic_keras.data.targets import check_labels, warn_of_other_targets
from elastic_keras.deploy.about import About
from elastic_keras.deploy.models import Deployed
from elastic_keras.errors import ElasticError, recording_warnings, some, warn
from elastic_keras.records.evaluation import Evaluation
from elastic_keras.runs import scoring
from elastic_keras.runs.images import known_images
from elastic_keras.runs.results import RESULT, Run
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.names import spelled_like


def evaluate(
    model: Deployed, dataset: str | Dataset, data_dir: str | None = None, columns: Columns | None = None
) -> Evaluation:
    """Of data with several splits, the one that is furthest from training is scored."""
    columns = columns or Columns()
    if columns.normal and not model.task.has_good_class:
        raise ElasticError("This is not an inspection model, so it has no good class. Leave out --normal.")
    with recording_warnings() as warnings:
        if isinstance(dataset, str):
            dataset = sources.load(
                dataset,
                data_dir,
                model.size,
                columns=replace(columns, task=model.about.task, normal=columns.normal or model.about.normal),
                split="furthest",
                ranges=model.about.pixel_ranges or None,
                crop=model.about.crop,
            )
        evaluation = _evaluate(model, dataset, columns.normal)
    evaluation.warnings = warnings
    return evaluation


def _evaluate(model: Deployed, data: Dataset, normal: str | None) -> Evaluation:
    about = model.about
    if model.task.has_good_class:  # any kind of fault can be scored
        data = in_classes_of(about, data, normal)
        about = msgspec.structs.replace(
            about, class_names=list(dict.fromkeys(about.class_names + data.class_names))
        )
    task = TASKS.of(about)
    if not data.splits:
        raise _nothing_to_score()
    split, examples = [*data.splits.items()][-1]
    words = "all of them, since the data has no test split" if split == "train" else f"the {split} split"
    for line in [f"Scoring {len(examples)} images: {words}.", *examples.ledger.notes]:
        console.say(console.printable(line))
    check_labels(data)
    warn_of_other_targets(data, about.class_names)
    known = _known_images(model.about)
    names = known.present_names(data.class_names, about.class_names) if known else data.class_names
    strangers = _unknown_classes(replace(data, class_names=names), examples, about.class_names)
    examples = replace(examples, labels=task.renumbered(examples.labels, names, about.class_names))

    with examples.ledger.lenient():
        indices, logits, unknown, maps = model(examples, "Evaluating", with_maps=True)
    examples.ledger.warn_of_skipped()
    examples = examples.subset(indices)
    has_output = task.has_output(examples.labels)
    if not has_output.any():
        raise _nothing_to_score()
    if strangers:
        _warn_of_unknown_classes(strangers, has_output, unknown)

    is_met = np.zeros(len(examples), bool)
    is_left_out = np.zeros(len(examples), bool)
    if known:
        is_met[has_output] = known.has_met(examples.where(has_output))
        for row, digest in enumerate(examples.digests):
            if is_met[row] and digest in known.left_out:
                is_left_out[row] = True
                logits[row] = known.left_out[digest]
    is_fresh = has_output & ~is_met
    is_scored = is_fresh | is_left_out
    _warn_of_met(is_met, is_left_out, is_scored)
    if split == "train" and not is_scored.all():
        words = f"those of the {len(examples)} that can be scored"
    scored_rows = enumerate(np.flatnonzero(is_scored).tolist())
    fresh_maps = {place: maps[row] for place, row in scored_rows if maps and is_fresh[row]}
    return Evaluation(
        task=task.name,
        class_names=about.class_names,
        normal=about.normal,
        split=words,
        test=scoring.scorecard(
            task,
            about.class_names,
            about.thresholds,
            examples.where(is_scored),
            logits[is_scored],
            fresh_maps,
        ),
        thresholds=about.thresholds,
        unknown_share=float(np.mean(unknown[is_fresh] >= 1))
        if unknown is not None and is_fresh.any()
        else None,
        seen_examples=int(is_met.sum()) if known else None,
        unscored_examples=int((~has_output).sum()),
        skipped=examples.ledger.skipped,
    )


def _known_images(about: About) -> KnownImages | None:
    """An export carries no picture of a training image, so it finds near-copies only through its run."""
    if about.trained_on is None:
        return None
    if about.run and Path(about.run, RESULT).is_file():
        run = Run.open(about.run)
        if (run.result.trained_on, run.result.class_names) == (about.trained_on, about.class_names):
            return known_images(run)
    console.say("The export's run is not at hand, so only exact copies of its images can be recognised.")
    return KnownImages.of_earlier(by_digest(about.trained_on.split()))


def _unknown_classes(data: Dataset, examples: Examples, known: list[str]) -> list[str]:
    if not TASKS[data.task].has_classes:
        return []
    counts = zip(spelled_like(data.class_names, known), data.counts(examples), strict=True)
    present = {name for name, count in counts if count}
    strangers = sorted(present - set(known))
    if strangers and len(strangers) == len(present):
        raise ElasticError(
            f"The model knows none of the classes in this data: {some(strangers)}. "
            f"It knows {some(known, 6)}. Name them alike, or name the right column with --label_column."
        )
    return strangers


def _nothing_to_score() -> ElasticError:
    return ElasticError("The data has no readable, labelled image to score. Check the files.")


def _warn_of_unknown_classes(names: list[str], has_output: np.ndarray, unknown: np.ndarray | None) -> None:
    sentences = [f"The model does not know {some(names)}."]
    if has_output.all():
        sentences.append("They are not scored.")
    else:
        sentences.append(f"Their {(~has_output).sum()} image(s) are left out of the scores.")
        if unknown is not None:
            sentences.append(f"It marks {np.mean(unknown[~has_output] >= 1):.0%} of them as unknown.")
    warn(" ".join(sentences))


def _warn_of_met(is_met: np.ndarray, is_left_out: np.ndarray, is_scored: np.ndarray) -> None:
    if not is_met.any():
        return
    sentences = [
        f"The model has met {is_met.sum()} of these {len(is_met)} images, their near-copies or their groups, "
        "which flatters any score on them."
    ]
    if is_left_out.any():
        sentences.append(
            f"The {is_left_out.sum()} that updates taught it are scored by predictions made without them."
        )
    if not is_scored.any():
        sentences.append("So there is no score. Give it new images.")
    elif dropped := (is_met & ~is_left_out).sum():
        sentences.append(f"{dropped} are left out of the scores.")
    warn(" ".join(sentences))
