"""The model that a run starts from, and the one that a finished run has."""

from dataclasses import dataclass, replace
from pathlib import Path

import keras
import tensorflow as tf

from elastic_keras.backbones.build import build_classifier
from elastic_keras.backbones.own import OwnModel, load_model
from elastic_keras.backbones.records import RACED, UNKNOWN_WEIGHTS, Record, find_record
from elastic_keras.data.examples import Dataset
from elastic_keras.errors import ElasticError
from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.migrations.models import with_recorded_taps
from elastic_keras.profiling.profiler import Profiler
from elastic_keras.recipes import assembly
from elastic_keras.recipes.options import Options
from elastic_keras.recipes.problem import Problem
from elastic_keras.recipes.race import SIZES, Race
from elastic_keras.runs.head_file import read_widths
from elastic_keras.runs.results import Run, parent_of
from elastic_keras.runs.settings import Settings
from elastic_keras.session.session import Session
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.task import Task


@dataclass(frozen=True)
class Start:
    """A model with one output for each class, ready to be trained. `example` describes one input of it.

    `record` and `head_examples` are as in a `Problem`.
    """

    model: keras.Model
    example: tf.TensorSpec
    record: Record = UNKNOWN_WEIGHTS
    head_examples: float = 0

    def problem(
        self, data: Dataset, task: Task, options: Options, session: Session, *, in_place: bool = False
    ) -> Problem:
        return assembly.prepare(
            self.model,
            self.example,
            (data.train, data.validation),
            task,
            options,
            session,
            record=self.record,
            head_examples=self.head_examples,
            in_place=in_place,
        )


@dataclass(frozen=True, kw_only=True)
class Pretrained:
    """What --model and --weights name, for images of `side` pixels.

    A model from a file or from a `parent` run is `own`. A named one is built only when it is needed.
    """

    name: str
    record: Record
    weights: str | None
    side: int
    seed: int
    own: OwnModel | None = None
    parent: Run | None = None

    @classmethod
    def open(cls, settings: Settings) -> "Pretrained":
        parent = parent_of(settings)
        own = _own_model(settings, parent) if settings.record is UNKNOWN_WEIGHTS else None
        return cls(
            name=settings.model,
            record=settings.record,
            weights=settings.weights,
            side=own.input_size(settings.input_size) if own else settings.side,
            seed=settings.seed,
            own=own,
            parent=parent,
        )

    def with_head(self, class_names: list[str], may_keep_head: bool = False) -> Start:
        """With `may_keep_head`, a model's own last layer goes on serving the classes that it knows."""
        keras.utils.set_random_seed(self.seed)
        example = tf.TensorSpec([self.side, self.side, 3])
        if self.own is None:
            model = build_classifier(self.record, self.weights, self.side, len(class_names))
            return Start(model, example, self.record)
        model, head_is_kept = self.own.classifier(self.side, class_names, may_keep_head)
        return Start(model, example, self.record, self.own.examples if head_is_kept else 0)


def _own_model(settings: Settings, parent: Run | None) -> OwnModel:
    keras.utils.set_random_seed(settings.seed)  # dropout layers draw their seeds as they load
    if parent is None:
        path = Path(settings.model).expanduser()
        return OwnModel(path, with_recorded_taps(load_model(path)), None)
    result = parent.result
    # No output has the empty name, so a head for another kind of label is never carried over.
    names = result.class_names if TASKS[result.task].can_keep_columns else [""] * len(result.class_names)
    examples = result.train_examples + result.validation_examples
    return OwnModel(parent.model_file, _model_of(parent), names, examples)


def raced(usual: Pretrained, settings: Settings, data: Dataset, task: Task, session: Session) -> Pretrained:
    """The winner, if the settings leave the model or the input size to a race. Otherwise the `usual` one."""
    if not (settings.auto_model or settings.auto_size):
        return usual
    records = [find_record(name, None) for name in RACED] if settings.auto_model else [usual.record]
    sides = SIZES if settings.auto_size else (usual.side,)
    race = Race(data.train, task, len(data.class_names), usual.weights, settings, session)
    winner = race.run(records, sides)
    record = find_record(winner.model, None) if settings.auto_model else usual.record
    return replace(usual, name=winner.model, record=record, side=winner.input_size)


def load_classifier(run: Run) -> keras.Model:
    model = _model_of(run)
    side = run.settings.side
    expected = ((None, side, side, 3), (None, len(run.result.class_names)))
    if (model.input_shape, model.output_shape) != expected:
        raise ElasticError(f"{run.model_file} is not the model that {run.folder} trained. Put that one back.")
    return model


def _model_of(run: Run) -> keras.Model:
    return with_recorded_taps(load_model(run.model_file), read_widths(run.folder))


def examine_alone(settings: Settings, classes: int, weights: str | None) -> tuple[Anatomy, Profiler]:
    """For a profile or an estimate, which need no data."""
    pretrained = replace(Pretrained.open(settings), weights=weights)
    start = pretrained.with_head([str(number) for number in range(classes)])
    return assembly.examine(start.model, start.example, settings)
