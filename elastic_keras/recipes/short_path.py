"""A short error path: train the middle of a model through a head on its own taps, and drop the layers above.

A backward pass mostly pays for carrying the error down through the last layers. On data unlike the
pretraining's those add nothing, and without them the same time reaches the layers that matter.
"""

from dataclasses import replace
from itertools import takewhile

import keras
import numpy as np

from elastic_keras.common import console
from elastic_keras.data.splits import balanced_order
from elastic_keras.graph.anatomy import Anatomy, dissect
from elastic_keras.graph.replay import graph_of
from elastic_keras.graph.surgery import with_new_head
from elastic_keras.graph.taps import Taps
from elastic_keras.heads.leave_out import clearly_better
from elastic_keras.heads.linear import one_thread
from elastic_keras.heads.ridge import Search
from elastic_keras.heads.sample import Sample
from elastic_keras.heads.scaling import Scaling
from elastic_keras.heads.tuning import Tuning
from elastic_keras.planning.profiles import LayerCost, Profile
from elastic_keras.recipes.problem import PER_CLASS, PILOT, Problem

_EXIT_NORM = 11.0  # of an exit's inputs, so that it learns at about the backbone's rate
_ROOM_TO_IMPROVE = 0.15  # of the score; a head that falls further short always has something to gain
_TRIAL_DEPTH = 0.75  # of the forward pass


def exit_scaling(scaling: Scaling) -> Scaling:
    """From the head's scaling of one depth."""
    return Scaling(scaling.widths, scaling.mean, _EXIT_NORM * scaling.factor)


def with_exit(taps: Taps, depth: int, scaling: Scaling, outputs: int) -> keras.Model:
    """The model's own layers up to that depth, and a head of zeros on its scaled features."""
    offset = -scaling.mean * scaling.factor
    scale = keras.layers.Rescaling(scaling.factor.tolist(), offset.tolist(), name=taps.unused("exit-scale"))
    head = keras.layers.Dense(outputs, kernel_initializer="zeros", name=taps.unused("head"), dtype="float32")
    return keras.Model(taps.input, head(scale(taps.features([depth]))), name=taps.name)


def exit_for(taps: Taps, needed: int) -> int | None:
    """The depth to end at, where a one-pass head needs that many. None if that is the model's own end.

    Training makes use of the rest of a stage: the depths whose taps have the same size, and are no narrower.
    """
    if needed >= len(taps.depths):
        return None
    *size, width = taps.depths[needed - 1][-1].shape
    later = [depth[-1].shape for depth in taps.depths[needed:-1]]
    stage = takewhile(lambda shape: list(shape[:-1]) == size and shape[-1] >= width, later)
    return needed - 1 + len(list(stage))


def ending_at(problem: Problem, taps: Taps, depth: int, scaling: Scaling) -> Problem:
    """The yardstick stays the whole model's."""
    whole = problem.anatomy
    short = dissect(with_exit(taps, depth, scaling, problem.outputs), whole.inputs)
    if len(short.tensors) < len(whole.tensors):
        console.say(
            f"Training ends the model after {taps.names[depth]}, which leaves {(~short.head).sum()} of its "
            f"backbone's {(~whole.head).sum()} tensors."
        )
    profile = _profile_of(short, whole, problem.profile())
    network = replace(problem.network.in_keras, anatomy=short, profile=profile, head_examples=0)
    return replace(problem, network=network)


def _pilot(problem: Problem, taps: Taps) -> Sample | None:
    """A few hundred examples at every depth. None where those cannot tell the depths apart."""
    least = PER_CLASS * problem.outputs
    if len(taps.depths) == 1 or len(problem.train) < least or least > 8 * PILOT:
        return None
    order = balanced_order(problem.train.strata, problem.options.seed)[: max(PILOT, least)]
    extractor = problem.network.in_keras.extractor(problem.pass_batch_size(), problem.options.seed, taps)
    indices, x = extractor.through().read(problem.train, order, "Features")
    return problem.sample(x, indices, taps.widths)


def where_it_pays(problem: Problem) -> Problem:
    """For the paper's recipe: ending where a one-pass head on a few hundred examples shows that it can."""
    plan = problem.session.plan
    problem.task.check_outputs(problem.train.labels, problem.outputs)
    with problem.session.clock.during("one pass"), one_thread():
        taps = problem.network.in_keras.taps()
        pilot = _pilot(problem, taps)
        if pilot is None:
            console.say("There is no way to tell where this model could end, so it keeps all its layers.")
            return problem
        if plan.exit is None:
            plan.exit = _best_exit(taps, pilot)
        if problem.network.head_examples and plan.exit == len(taps.depths) - 1:
            return problem
        scaling = pilot.scaling.of_depths(range(plan.exit, plan.exit + 1))
        return ending_at(problem, taps, plan.exit, exit_scaling(scaling))


def _best_exit(taps: Taps, pilot: Sample) -> int:
    """The exit is to be the only head, so its depth alone must clearly beat the last one alone."""
    search = Search(pilot)
    last = len(taps.depths) - 1
    depth = exit_for(taps, search.depths_needed())
    if depth is None:
        return last
    new, old = (search.solve(Tuning.window(d, d + 1, last + 1)).left_out for d in (depth, last))
    return depth if clearly_better(new, old, pilot.labels, pilot.task) else last


def last_layers_suit(problem: Problem, score: float) -> bool:
    """A cheap trial for a model that keeps its shape, and whose head has that `score`.

    Where the last layers suit the data, a head on them makes far fewer errors than one on earlier features.
    Training them then has little to gain.
    """
    anatomy = problem.anatomy
    if 1 - score > _ROOM_TO_IMPROVE or graph_of(anatomy.model) is None:
        return False
    inputs = keras.Input(anatomy.example.shape, dtype=anatomy.example.dtype.name)
    names = [(layer, layer.name) for layer in anatomy.layers]
    try:
        taps = Taps(
            with_new_head(anatomy.model, inputs, inputs, problem.outputs, "The model")[0], anatomy.example
        )
        with one_thread():
            pilot = _pilot(problem, taps)
            scores = Search(pilot).scores_alone() if pilot else []
    finally:
        for layer, name in names:  # nested layers of one name were told apart
            layer.name = name
    if not scores:
        return False
    work = np.cumsum(taps.work)
    earlier = int(np.abs(work[:-1] - _TRIAL_DEPTH * work[-1]).argmin())
    return 1 - scores[earlier] > 1.5 * (1 - scores[-1]) + 0.03


def positions_in(whole: Anatomy, short: Anatomy) -> list[int]:
    """Where each of the short model's tensors is in the whole one. Its exit stands for the head."""
    known = {id(tensor): position for position, tensor in enumerate(whole.tensors)}
    first_of_head = int(whole.head.argmax())
    return [known.get(id(tensor), first_of_head + place) for place, tensor in enumerate(short.tensors)]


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
