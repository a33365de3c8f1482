"""A short error path: train the middle of a model through a head on its own taps, and drop the layers above.

A backward pass mostly pays for carrying the error down through the last layers. On data unlike the
pretraining's those add nothing, and without them the same time reaches the layers that matter.
"""

from dataclasses import replace
from functools import cache
from itertools import takewhile

import keras
import numpy as np
import tensorflow as tf

from elastic_keras.common import console
from elastic_keras.data.splits import balanced_order
from elastic_keras.features.reader import Reader
from elastic_keras.features.tapped import TappedPass
from elastic_keras.graph.anatomy import Anatomy, dissect
from elastic_keras.graph.head import head_layer
from elastic_keras.graph.taps import Taps
from elastic_keras.heads.leave_out import clearly_better
from elastic_keras.heads.logistic import one_thread
from elastic_keras.heads.ridge import Sample, Search, Tuning
from elastic_keras.heads.scaling import Scaling, columns
from elastic_keras.planning.profiles import LayerCost, Profile
from elastic_keras.recipes.problem import Problem

EXIT_NORM = 11.0  # of an exit's inputs, so that it learns at about the backbone's rate
_PILOT, _PER_CLASS, _FOR_SCALE = 256, 4, 48  # examples


def with_exit(taps: Taps, depth: int, mean: np.ndarray, factor: np.ndarray, outputs: int) -> keras.Model:
    """The model's own layers up to that depth, and a head of zeros on `(features - mean) * factor`."""
    scale = keras.layers.Rescaling(factor.tolist(), (-mean * factor).tolist(), name=taps.unused("exit-scale"))
    head = keras.layers.Dense(outputs, kernel_initializer="zeros", name=taps.unused("head"), dtype="float32")
    return keras.Model(taps.input, head(scale(taps.features([depth]))), name=taps.name)


def exit_for(taps: Taps, needed: int) -> int | None:
    """The depth to end at, where a one-pass head needs that many. None if that is the model's own end.

    Training makes use of the rest of a stage, which is the depths whose taps have the same shape.
    """
    shape = taps.depths[needed - 1][-1].shape
    stage = takewhile(lambda depth: depth[-1].shape == shape, taps.depths[needed:-1])
    return needed - 1 + len(list(stage)) if needed < len(taps.depths) else None


def _pilot(problem: Problem, taps: Taps, count: int, depths: int) -> Sample:
    anatomy, train, outputs = problem.anatomy, problem.train, head_layer(problem.anatomy).kernel.shape[-1]
    order = balanced_order(train.strata, problem.options.seed)
    inputs = tf.TensorSpec([anatomy.batch_size, *anatomy.example.shape], anatomy.example.dtype)
    reader = Reader(TappedPass(taps, problem.profiler.xla), train, order, inputs, 0)
    batches = reader.batches(np.arange(len(order))[:count], depths, lambda _: False)
    positions, x = map(np.concatenate, zip(*batches, strict=True))
    labels = train.labels[order[positions]]
    return Sample(x, np.arange(len(x)), labels, taps.widths[:depths], problem.task, outputs, len(x))


def ending_at(problem: Problem, depth: int, pilot: Sample | None = None) -> Problem:
    """The `pilot` sets the exit's scale. The yardstick stays the whole model's."""
    whole = problem.anatomy
    taps = Taps(whole.model, whole.example)
    places = columns(taps.widths)[depth]
    x = (pilot or _pilot(problem, taps, _FOR_SCALE, depth + 1)).x[:, places[0].start : places[-1].stop]
    scaling = Scaling.of(x, np.arange(len(x)), [taps.widths[depth]])
    model = with_exit(
        taps, depth, scaling.mean, EXIT_NORM * scaling.factor, head_layer(whole).kernel.shape[-1]
    )
    short = dissect(model, whole.inputs)
    console.say(
        f"Training ends the model after {taps.names[depth]}, which leaves {(~short.head).sum()} of its "
        f"backbone's {(~whole.head).sum()} tensors."
    )
    profile = cache(lambda: _profile_of(short, whole, problem.profile()))
    return replace(problem, anatomy=short, profile=profile, head_examples=0)


def where_it_pays(problem: Problem) -> Problem:
    """Ending where a one-pass head on a few hundred examples shows that it can."""
    anatomy, train, outputs = problem.anatomy, problem.train, head_layer(problem.anatomy).kernel.shape[-1]
    taps, count = Taps(anatomy.model, anatomy.example), max(_PILOT, _PER_CLASS * outputs)
    if len(taps.depths) == 1 or len(train) < _PER_CLASS * outputs or count > 8 * _PILOT:
        console.say("There is no way to tell where this model could end, so it keeps all its layers.")
        return problem
    problem.task.check_outputs(train.labels, outputs)
    with problem.session.clock.during("one pass"), one_thread():
        pilot = _pilot(problem, taps, count, len(taps.depths))
        depth = problem.session.choices.decide("exit", lambda: _best_exit(taps, pilot))
        keeps_head = problem.head_examples and depth == len(taps.depths) - 1
        return problem if keeps_head else ending_at(problem, depth, pilot)


def _best_exit(taps: Taps, pilot: Sample) -> int:
    """The exit is to be the only head, so its depth alone must clearly beat the last one alone."""
    search, depths = Search(pilot), len(taps.depths)
    if (depth := exit_for(taps, search.depths_needed())) is None:
        return depths - 1
    new, old = (search.solve(Tuning.window(d, d + 1, depths)).left_out for d in (depth, depths - 1))
    return depth if clearly_better(new, old, pilot.labels, pilot.task) else depths - 1


def positions_in(whole: Anatomy, short: Anatomy) -> list[int]:
    """Where each of the short model's tensors is in the whole one. Its exit stands for the head."""
    known, first_of_head = {id(t): p for p, t in enumerate(whole.tensors)}, int(whole.head.argmax())
    return [known.get(id(tensor), first_of_head + p) for p, tensor in enumerate(short.tensors)]


def _profile_of(short: Anatomy, whole: Anatomy, profile: Profile) -> Profile:
    """Worked out from the whole model's. Pooling and the exit cost next to nothing."""
    timed = dict(zip(map(id, whole.layers), profile.layers, strict=True))
    layers = [timed.get(id(layer)) or LayerCost(layer.name, 0, 0) for layer in short.layers]
    share = sum(layer.forward for layer in layers) / sum(layer.forward for layer in profile.layers)
    tensors = [profile.tensors[position] for position in positions_in(whole, short)]
    above = min((tensor.reach for tensor in tensors if not tensor.head), default=0)
    return replace(
        profile,
        layers=layers,
        tensors=[replace(tensor, reach=max(tensor.reach - above, 0)) for tensor in tensors],
        steps=[
            replace(step, seconds=[share * t for t in step.seconds]) if step.kind == "inference" else step
            for step in profile.steps
        ],
    )
