"""`finetune`: train a user's own model in place."""

from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import keras

from elastic_keras.api import steps
from elastic_keras.data.arrays import labelled
from elastic_keras.data.examples import Dataset
from elastic_keras.errors import ElasticError
from elastic_keras.graph.head import final_activation
from elastic_keras.networks.in_keras import KerasNetwork
from elastic_keras.recipes import assembly
from elastic_keras.recipes.examining import examine
from elastic_keras.recipes.options import Options
from elastic_keras.tasks.choice import suited_to
from elastic_keras.tasks.task import Task


class Finetuned(SimpleNamespace):
    """What `finetune` did. Its attributes are the training fields of result.json, as plain lists and dicts.

    `class_names` name the classes, labels or targets, in the model's order.
    """

    class_names: list[str]


def finetune(
    model: keras.Model,
    train: Any,
    validation: Any = None,
    *,
    budget: str | float | timedelta | None = None,
    rho: float | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    task: str | None = None,
    balance: str = "auto",
    augment: str = "auto",
    seed: int = 0,
    profile_dir: str | Path | None = None,
    device_name: str | None = None,
    cache_dir: str | Path | None = None,
    memory_limit: str | float | None = None,
    verbose: bool = True,
) -> Finetuned:
    """Fine-tune a model in place, within a time budget, and leave it at its best on validation data.

    Args:
        model: A model with one input that ends in a Dense layer, with no activation, a softmax or a sigmoid.
        train: `(inputs, labels)` arrays, a finite `tf.data.Dataset` of such pairs (batched or not), a
            folder with one subfolder of images per class, or a CSV file of paths and labels. Labels are
            classes' names or numbers, one-hot, rows of 0 and 1, or numeric targets. The data is read once,
            so random augmentation in it is drawn once. Image files reach the model as RGB in 0..255. Named
            classes are numbered in sorted order, unless a data set has its own `class_names`.
        validation: The same. It is only scored. Without it, the scores are cross-validated on `train`.
        budget: A ceiling on training time: seconds, or a duration such as "90s", "10m" or "2h".
        rho: A ceiling as a share of the time of full training, for `epochs` (12) epochs. The tighter wins.
            With neither, rho is 0.25 and training goes past the head only if a cheap trial favours it.
        epochs: The most epochs to train for behind the cache. By default they are planned.
        batch_size: By default from 4 to 32, by the size of the input.
        learning_rate: Adam's peak rate.
        task: "multiclass", "multilabel" or "regression". By default the model and the labels decide.
        balance: As for `adapt`. It needs a last layer with one output for each class, and no sigmoid.
        augment: "none" to train only on the images as they are, "mirror" to mirror and shift them, or "auto"
            to mirror them only if the data shows that this keeps their labels.
        seed: Seeds the order of examples, the views and the rounds.
        profile_dir: As for `ElasticModel`.
        device_name: As for `ElasticModel`.
        cache_dir: Where a cache goes that is too large for memory. By default the user's cache folder.
        memory_limit: What the whole process should stay within: bytes, or a size such as "1.5GB". By
            default, what is available.
        verbose: Whether to print the plan and the progress.

    Returns:
        A record with `train_seconds`, `rho_achieved`, `validation_accuracy`, `history` and more.
    """
    if not isinstance(model, keras.Model):
        raise ElasticError(f"model must be a Keras 3 model; got a {type(model).__name__}.")
    options = steps.options_of(
        budget=budget,
        rho=rho,
        num_epochs=epochs,
        batch_size=batch_size,
        learning_rate=learning_rate,
        task=task,
        balance=balance,
        augment=augment,
        seed=seed,
        profile_dir=profile_dir,
        device_name=device_name,
        cache_dir=cache_dir,
        memory_limit=memory_limit,
    )
    declared = steps.declared_input(model)
    with steps.session_for(options, verbose) as (session, record):
        data, example = steps.read(train, validation, declared, options, session)
        network = replace(examine(model, example, options), in_place=True)
        task_of_both, data = _with_its_task(network, data, options)
        problem = assembly.prepare(network, (data.train, data.validation), task_of_both, options, session)
        trained = steps.solve(problem, data)
    fields = steps.fields_of(trained, record)
    fields["validation_scores"] = fields["validation_scores"] or fields["estimated_scores"]
    return Finetuned(**fields)


def _with_its_task(network: KerasNetwork, data: Dataset, options: Options) -> tuple[Task, Dataset]:
    """The one that the model's last layer and the labels make up together, and the labels in its form."""
    outputs = network.outline.outputs
    stated = options.task or (data.task if data.class_names else None)
    activation = final_activation(network.anatomy)
    task = suited_to(outputs, activation, network.head_has_bias, data.train.labels, stated)
    names = data.class_names or task.numbered_names(outputs)
    data = replace(labelled(data, task), class_names=names, task=task.name)
    if task.is_one_class:
        task = assembly.task_for(replace(data, task=task.name), options)
    elif options.balance == "on":
        raise ElasticError(
            "Balancing needs one class per example, and a last layer with one output for each class and no "
            "sigmoid. Leave out balance."
        )
    return task, data
