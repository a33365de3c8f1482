"""`adapt`: a new model from a pretrained backbone."""

import os
from dataclasses import asdict, replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from elastic_keras.api import steps
from elastic_keras.api.adapted import Adapted
from elastic_keras.backbones.records import DEFAULT_INPUT_SIZE, MIN_INPUT_SIZE, UNKNOWN_WEIGHTS, model_names
from elastic_keras.common.geometry import Size
from elastic_keras.common.units import check_positive
from elastic_keras.data.arrays import check_pixel_range, labelled
from elastic_keras.data.examples import Dataset
from elastic_keras.data.good_class import with_good_class, with_unnamed_fault
from elastic_keras.data.sizes import at_size, usual_aspect
from elastic_keras.errors import ElasticError, warn
from elastic_keras.graph.surgery import copied, with_new_head
from elastic_keras.networks.network import Network
from elastic_keras.recipes import assembly
from elastic_keras.recipes.examining import examine
from elastic_keras.recipes.options import MAX_INPUT_SIZE, Options
from elastic_keras.recipes.places.method import method_of
from elastic_keras.runs.images import known_images
from elastic_keras.runs.places import for_places, noting
from elastic_keras.runs.pretrained import Pretrained
from elastic_keras.runs.results import Run
from elastic_keras.runs.settings import RecordedSettings, Settings
from elastic_keras.session.session import Session
from elastic_keras.tasks import INSPECTION_TASK, TASKS
from elastic_keras.tasks.choice import suggested_by
from elastic_keras.tasks.task import Task

_MOST_UNSEEN_CLASSES = 1000
_IN_MEMORY = "arrays in memory"


def adapt(
    backbone: keras.Model | str | os.PathLike[str],
    train: Any,
    validation: Any = None,
    *,
    budget: str | float | timedelta | None = None,
    rho: float | None = None,
    task: str | None = None,
    normal: str | int | None = None,
    false_alarms: str | float | None = None,
    miss_rate: str | float | None = None,
    balance: str = "auto",
    augment: str = "auto",
    input_size: int | None = None,
    seed: int = 0,
    profile_dir: str | Path | None = None,
    device_name: str | None = None,
    cache_dir: str | Path | None = None,
    memory_limit: str | float | None = None,
    verbose: bool = True,
) -> Adapted:
    """Make a new model from a pretrained backbone, in one pass over the data or within a budget.

    Args:
        backbone: A Keras model with one input and one output, with or without a head; a name such as
            "resnet50"; or the path of a run's folder or a .keras file. All but the first take RGB in 0..255.
            It is not changed.
        train: As for `finetune`. With task="anomaly" it may also be an array of good parts' images alone.
        validation: The same. It is only scored, as `validation_accuracy`.
        budget: A ceiling on training time: seconds, or a duration such as "90s", "10m" or "2h".
        rho: A ceiling as a share of the time of 12 epochs of full training. With neither ceiling, training
            ends after one pass.
        task: "multiclass", "multilabel", "regression", "anomaly" or "detection". By default the labels
            decide: whole numbers are classes, and a single named class is that of good parts.
        normal: The class of good parts, by its name or number. Every other class is then a fault.
        false_alarms: The share of good parts that may raise an alarm. By default it is "5%".
        miss_rate: Or else the share of faults that may be missed, which needs faults to train on.
        balance: Whether every class counts the same, however rare: "on", "off", or "auto" for when one has
            five times the examples of another.
        augment: As for `finetune`.
        input_size: The side in pixels that image files are resized to. By default the backbone's, or 224.
            For "anomaly" and "detection" they keep their shape, and a named backbone's size suits them.
        seed: Seeds the order of examples, the views and the rounds.
        profile_dir: As for `ElasticModel`.
        device_name: As for `ElasticModel`.
        cache_dir: As for `finetune`.
        memory_limit: As for `finetune`.
        verbose: Whether to print the plan and the progress.

    Returns:
        A record with the `model`, its `class_names`, `estimated_accuracy`, `train_seconds` and more.
        Its `save` writes a run's folder.
    """
    options = steps.options_of(
        budget=budget,
        rho=rho,
        task=task,
        normal=None if normal is None else str(normal),
        false_alarms=false_alarms,
        miss_rate=miss_rate,
        balance=balance,
        augment=augment,
        seed=seed,
        profile_dir=profile_dir,
        device_name=device_name,
        cache_dir=cache_dir,
        memory_limit=memory_limit,
    )
    check_positive("input_size", input_size, whole=True, most=MAX_INPUT_SIZE)
    from_files = isinstance(train, str | os.PathLike)
    with steps.session_for(options, verbose) as (session, record):
        source = backbone if isinstance(backbone, keras.Model) else _open(backbone, seed)
        declared = _input_for_files(source, input_size) if from_files else _input_of(source)
        data, example = steps.read(train, validation, declared, options, session)
        side = example.shape[0] if example.shape.rank else None
        if input_size not in (None, side):
            raise ElasticError(
                f"input_size is for files; these arrays have shape {example.shape}. Leave out input_size."
            )
        data = with_good_class(_with_task(data, options.task), options.normal)
        its_task = assembly.task_for(data, options)
        if isinstance(source, Pretrained):
            source = _for_input(source, data, example, its_task)
        if its_task.method and from_files and isinstance(validation, str | os.PathLike | None):
            source, size = _in_own_shape(source, data, its_task, options, session, any_size=not input_size)
            data = data.map(partial(at_size, size=size))
            example = tf.TensorSpec([*size, 3], example.dtype)
        parent = source.parent if isinstance(source, Pretrained) else None
        if parent:
            data = _without_met_validation(data, parent)
        network = _network(source, data, example, options)
        if its_task.method and not network.places:
            network.places = method_of(its_task).taps_for(data.train, Size(*example.shape[:2]), its_task)
        problem = assembly.prepare(network, (data.train, data.validation), its_task, options, session)
        trained = steps.solve(problem, data)
    settings = RecordedSettings(
        **asdict(options),
        dataset=os.fspath(Path(train).expanduser().absolute()) if from_files else _IN_MEMORY,
        model=source.name,
        weights=network.record.source,
        input_size=side,
    )
    if isinstance(source, Pretrained):
        settings = settings.for_input(source.side, source.image_size)
    elif its_task.method:
        settings = settings.for_input(max(example.shape[:2]), Size(*example.shape[:2]))
    return Adapted(trained, record, noting(network.places, settings), parent)


def _open(backbone: object, seed: int) -> Pretrained:
    name = os.fspath(backbone) if isinstance(backbone, str | os.PathLike) else ""
    if not name or not (name in model_names() or Path(name).expanduser().exists()):
        raise ElasticError(
            f"backbone must be a Keras 3 model or one of {', '.join(model_names())}, or the path of a run or "
            f"a .keras file; got {backbone!r:.60}."
        )
    return Pretrained.open(Settings(model=name, seed=seed))


def _input_of(source: keras.Model | Pretrained) -> tf.TensorSpec | None:
    if isinstance(source, keras.Model):
        return steps.declared_input(source)
    size = source.own.size if source.own else None
    side = source.side if size and size.is_square else None  # any other is resized to the model's own
    return tf.TensorSpec([None, side, side, 3])


def _input_for_files(source: keras.Model | Pretrained, side: int | None) -> tf.TensorSpec:
    """Arrays bring their own size. Files are given one, where the backbone may take any."""
    declared = _input_of(source)
    if declared and not side and declared.shape[1:].is_fully_defined():
        return declared
    if isinstance(source, Pretrained) and source.own and source.own.size and not source.own.size.is_square:
        side = source.own.input_size(side)
    side = side or DEFAULT_INPUT_SIZE
    square = tf.TensorShape([None, side, side, 3])
    if declared and not declared.shape.is_compatible_with(square):
        raise ElasticError(
            f"The backbone takes inputs of shape {declared.shape[1:]}, not {square[1:]}. "
            "Leave out input_size, or pass arrays."
        )
    return tf.TensorSpec(square, declared.dtype if declared else "float32")


def _with_task(data: Dataset, stated: str | None) -> Dataset:
    """With the labels in the task's form, and a name for each output."""
    found = data.task if data.class_names else suggested_by(data.train.labels)
    task = TASKS[stated or found]
    data = replace(labelled(data, task), task=task.name)
    labels = data.train.labels
    if task.has_good_class:
        labels = data.whole().labels  # validation may have faults that training lacks
        if data.class_names:
            data = replace(data, class_names=with_unnamed_fault(data.class_names, task.outputs_of(labels)))
            task.check_outputs(labels, len(data.class_names))
    elif (labels == labels[0]).all():
        raise ElasticError(
            "train has examples of only one class or value. Add some that differ. For good parts alone, "
            f"state task='{INSPECTION_TASK}'."
        )
    if data.class_names:
        return data
    if labels.ndim == 1 and labels.max() >= max(len(labels), _MOST_UNSEEN_CLASSES):
        raise ElasticError(
            f"The labels of {len(labels)} examples go up to {labels.max()}. Number the classes from 0."
        )
    return replace(data, class_names=task.numbered_names(task.outputs_of(labels)))


def _without_met_validation(data: Dataset, parent: Run) -> Dataset:
    if not data.validation:
        return data
    is_met = known_images(parent).has_met(data.validation)
    if is_met.any():
        warn(f"Left {is_met.sum()} image(s) out of validation, because {parent.folder} has learnt from them.")
    return replace(data, validation=data.validation.where(~is_met) or None)


def _for_input(source: Pretrained, data: Dataset, example: tf.TensorSpec, task: Task) -> Pretrained:
    """Refuses inputs that it cannot take."""
    shape = example.shape
    is_rgb = shape.rank == 3 and shape[2] == 3
    needs_square = source.record.needs_square or not task.method
    is_small = is_rgb and source.record is not UNKNOWN_WEIGHTS and min(shape[:2]) < MIN_INPUT_SIZE
    if not is_rgb or is_small or (needs_square and shape[0] != shape[1]):
        images = "square RGB images" if needs_square else "RGB images"
        raise ElasticError(f"{source.name} needs {images} of {MIN_INPUT_SIZE} pixels or more; got {shape}.")
    check_pixel_range(data, source.name)
    size = Size(*shape[:2])
    places = method_of(task).taps_for(data.train, size, task) if task.method else None
    return replace(source, side=max(size), shape=size, places=places)


def _in_own_shape(
    source: keras.Model | Pretrained,
    data: Dataset,
    task: Task,
    options: Options,
    session: Session,
    any_size: bool,
) -> tuple[keras.Model | Pretrained, Size]:
    """Also the size to read the image files at. It has their shape, unless the model has one of its own."""
    if isinstance(source, Pretrained):
        source = for_places(source, task, data.train, options, session, any_size and not source.own)
        return source, source.image_size
    size = Size(*data.train.loaders[0]().shape[:2])
    declared = steps.declared_input(source)
    is_free = declared is None or declared.shape[1:3].as_list() == [None, None]
    return source, Size.shaped(size.height, usual_aspect(data.train)) if is_free else size


def _network(
    source: keras.Model | Pretrained, data: Dataset, example: tf.TensorSpec, options: Options
) -> Network:
    if isinstance(source, keras.Model):
        inputs = keras.Input(example.shape, dtype=example.dtype.name, name="pixels")
        outputs = len(data.class_names)
        model, _ = with_new_head(copied(source, inputs), inputs, inputs, outputs, "The backbone")
        return examine(model, example, options)
    return source.network(data.class_names, options, TASKS[data.task].can_keep_columns)
