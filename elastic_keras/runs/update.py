"""A new run from an earlier one and more photos: the ladder, started from the earlier run's statistics."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from elastic_keras import runtime
from elastic_keras.common.clock import Clock
from elastic_keras.data import sources
from elastic_keras.data.classes import ClassChanges
from elastic_keras.data.examples import Dataset
from elastic_keras.data.good_class import in_classes_of
from elastic_keras.data.known import TRAIN
from elastic_keras.data.readers.columns import Columns
from elastic_keras.errors import ElasticError
from elastic_keras.recipes.options import check_one_rate
from elastic_keras.runs import data as run_data
from elastic_keras.runs.folder import claimed, plan_outputs
from elastic_keras.runs.images import known_images
from elastic_keras.runs.recording import recording
from elastic_keras.runs.results import HEAD, PLACES, Run
from elastic_keras.runs.settings import Settings
from elastic_keras.tasks import TASKS


def update_run(
    parent: Run,
    dataset: str | Dataset | None,
    out: str | None = None,
    *,
    data_dir: str | None = None,
    columns: Columns | None = None,
    remove: Sequence[str] = (),
    rename: Mapping[str, str] | None = None,
    merge: Mapping[str, str] | None = None,
    same_units: bool = False,
    miss_rate: float | None = None,
    false_alarms: float | None = None,
) -> Run:
    """The `parent`'s folder is only read. Without a `dataset`, only classes or the threshold change."""
    changes = ClassChanges(remove, rename or {}, merge or {})
    has_wish = bool(miss_rate or false_alarms)
    if dataset is None and not changes and not has_wish:
        raise ElasticError(
            "An update needs photos, or a class to change. Give --dataset, --remove, --rename or --merge. "
            "To move an inspection's threshold, give --false_alarms or --miss_rate."
        )
    _check_updatable(parent)
    task = TASKS[parent.result.task]
    if (has_wish or (columns and columns.normal)) and not task.has_good_class:
        raise ElasticError(
            f"{parent.folder} is not an inspection model, so it has no threshold for faults. "
            "Train one with --normal CLASS."
        )
    check_one_rate(miss_rate, false_alarms)
    settings = _settings(
        parent, dataset if isinstance(dataset, str) else "", out, data_dir, columns or Columns()
    )
    if has_wish:
        settings = replace(settings, miss_rate=miss_rate, false_alarms=false_alarms)
    outputs = plan_outputs(replace(settings, model=str(parent.folder.resolve())), Path())
    if outputs.folder.resolve().is_relative_to(parent.folder.resolve()):
        raise ElasticError(f"An update leaves {parent.folder} as it is. Give --out a folder outside it.")
    with claimed(outputs, settings):
        from elastic_keras.runs.saving import save_run

        if task.method:
            from elastic_keras.runs.updating.places import updated
        else:
            runtime.start_quietly()
            from elastic_keras.runs.updating import training

            updated = partial(training.updated, same_units=same_units)
        with recording(outputs.cache) as record:
            given = _opened(settings, parent, record.clock) if isinstance(dataset, str) else dataset
            if given and task.has_good_class:
                knows_faults = len(set(known_images(parent).having(TRAIN).labels)) > 1
                given = in_classes_of(parent.result, given, settings.normal, knows_faults)
            if given and isinstance(dataset, str):
                run_data.describe(given)
            outcome = updated(parent, given, changes, settings, outputs, record.clock)
        return save_run(outcome, record, outputs)


def _check_updatable(parent: Run) -> None:
    if (parent.folder / HEAD).exists() or (parent.folder / PLACES).exists():
        return
    if TASKS[parent.result.task].method:
        raise ElasticError(
            f"{parent.folder} has no {PLACES}, so it cannot be updated. Put it back, or train again."
        )
    if parent.result.depths:
        cause = f"its {HEAD} is missing, or an earlier release made it"
    else:
        cause = "it is from an earlier release, or has no one-pass head"
    raise ElasticError(
        f"{parent.folder} keeps no record of its photos: {cause}. So the old photos are needed. Put them "
        f"together with the new ones, and run: elastic-keras train --model {parent.folder} --dataset ALL"
    )


def _settings(parent: Run, dataset: str, out: str | None, data_dir: str | None, columns: Columns) -> Settings:
    """The parent's model and way of learning, without its data, its ceilings and its places."""
    then = parent.settings
    return type(then)(
        dataset=dataset,
        data_dir=data_dir,
        path_column=columns.path,
        label_column=columns.label,
        split_column=columns.split,
        group_column=columns.group,
        out=out,
        model=then.model,
        weights=then.weights,
        input_size=then.input_size,
        input_shape=then.input_shape,
        strides=then.strides,
        tiles=then.tiles,
        crop=then.crop,
        task=parent.result.task,
        normal=columns.normal,
        miss_rate=then.miss_rate,
        false_alarms=then.false_alarms,
        balance=then.balance,
        kernels=then.kernels,
        seed=then.seed,
    )


def _opened(settings: Settings, parent: Run, clock: Clock) -> Dataset:
    data = sources.load(
        settings.dataset,
        settings.data_dir,
        settings.size,
        columns=replace(run_data.columns_of(settings), normal=settings.normal or parent.result.normal),
        split="as given",
        ranges=parent.result.pixel_ranges or None,
        crop=settings.crop,
        needs_classes=False,
        clock=clock,
    )
    if not data.splits:
        raise ElasticError(f"'{settings.dataset}' has no labelled images. Give it some.")
    return data
