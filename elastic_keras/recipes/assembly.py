"""The one way to train, for the API, the commands and the benchmarks: `prepare` a problem, and `train` it."""

import math
import pkgutil
from dataclasses import dataclass, replace

from elastic_keras.common import console
from elastic_keras.common.clock import PROFILING, TESTING
from elastic_keras.common.units import format_duration
from elastic_keras.data.examples import Dataset, Examples
from elastic_keras.errors import ElasticError, warn
from elastic_keras.features.classifier import Classifier
from elastic_keras.networks.network import Network
from elastic_keras.planning.schemes import find_scheme
from elastic_keras.recipes import ladder, local
from elastic_keras.recipes.leeway import Leeway
from elastic_keras.recipes.options import Options
from elastic_keras.recipes.places.method import method_of
from elastic_keras.recipes.places.site import Places
from elastic_keras.recipes.problem import EpochListener, Problem
from elastic_keras.recipes.progress import PART, Progress
from elastic_keras.records.training import Training
from elastic_keras.session.session import LATE, USABLE, Session
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.intervals import wilson
from elastic_keras.tasks.task import Task


@dataclass(frozen=True)
class Solved:
    """`problem` has the network and the size that training ended with, and what it has `learnt`."""

    problem: Problem
    classifier: Classifier
    progress: Progress


def task_for(data: Dataset, options: Options) -> Task:
    """The paper recipe is never balanced."""
    task = TASKS.of(data).for_rates(options.miss_rate, options.false_alarms)
    if task.method and options.recipe != "fast":
        raise _no_paper_recipe(task, options)
    task = task.for_labels(data.train.labels, options.balance if options.recipe == "fast" else "off")
    if task.is_balanced:
        console.say("Balancing: every class counts the same, in the head and in the accuracies of training.")
    return task


def _no_paper_recipe(task: Task, options: Options) -> ElasticError:
    if not task.has_boxes:
        return ElasticError(
            f"The task {task.name} needs the fast recipe and an elastic --train_type. Use those."
        )
    fix = "Leave out --recipe paper."
    if find_scheme(options.train_type).trains:
        fix = f"To use {options.train_type} in that, state --task {task.name}, and no --recipe."
    return ElasticError(f"The task {task.name} needs the fast recipe. {fix}")


def prepare(
    network: Network,
    data: tuple[Examples, Examples | None],
    task: Task,
    options: Options,
    session: Session,
    leeway: Leeway | None = None,
) -> Problem:
    """`data` is the training examples and any validation examples."""
    session.budget = USABLE * (options.budget or math.inf)
    problem = Problem(
        network=network,
        train=data[0],
        validation=data[1],
        task=task,
        outputs=network.outline.outputs,
        options=options,
        session=session,
        leeway=leeway,
    )
    if options.recipe == "fast":
        return problem
    from elastic_keras.recipes import paper  # it loads TensorFlow

    return paper.prepared(problem)


def train(problem: Problem, on_epoch: EpochListener = lambda _: None) -> Solved:
    """Train from wherever the session's checkpoint left off. A network in Keras is changed."""
    session = problem.session
    progress = Progress()
    session.attach(PART, progress)
    training = progress.training
    if problem.options.recipe == "paper":
        from elastic_keras.recipes import paper

        paper.attach(problem)
    places: Places | None = None
    if problem.task.method:
        places = pkgutil.resolve_name(method_of(problem.task).site)(problem, progress)
    if progress.finished:
        problem = _as_it_ended(problem, progress)
    else:
        lasting = session.attached()
        if problem.options.recipe == "paper":
            yardstick = paper.train(problem, progress, on_epoch)
        elif places:
            ladder.climb(places, places.climb, session.plan.kept)
            yardstick = places.finish()
        else:
            problem, yardstick = local.train(problem, progress)
        _conclude(problem, progress, yardstick)
        # One last checkpoint, so that a power cut while saving or testing costs no training.
        session.keep_only(lasting)
        session.save(TESTING)
    session.clock.enter(TESTING)
    training.profile_seconds = session.clock.phases().get(PROFILING, 0.0)
    training.task = problem.task.name
    training.chosen.balanced = problem.task.is_balanced
    training.pixel_ranges = problem.train.ledger.ranges
    training.candidates = session.plan.trials
    classifier = places.model() if places else _classifier(problem, progress)
    if training.rungs and problem.validation:  # no head is fitted to these
        _validate(classifier, problem, problem.validation, training)
    if places:
        problem = replace(places.problem, learnt=places.learnt)
    return Solved(problem, classifier, progress)


def _as_it_ended(problem: Problem, progress: Progress) -> Problem:
    if backbone := progress.kept_upgrade(problem.session.plan):
        problem = problem.with_backbone(backbone)
    if progress.weights.positions:
        progress.weights.put_back(problem.anatomy.tensors)
    return problem


def _classifier(problem: Problem, progress: Progress) -> Classifier:
    head = progress.head
    if head is None:
        return problem.network.in_keras.classifier
    with_its_weights = problem.in_keras() if progress.weights.positions else problem
    return with_its_weights.extractor().classifier(head.linear.then(*problem.task.units), head.tuning)


def _conclude(problem: Problem, progress: Progress, yardstick: float) -> None:
    training = progress.training
    note_time(training, problem.session.clock.training_phases(), yardstick)
    if not problem.session.is_repeating:
        warn_if_late(problem.session.waited(), problem.options.budget)
    tensors = problem.network.outline.tensors
    training.backbone_tensors_trained += sum(
        not tensors[place].is_head for place in progress.weights.positions
    )
    progress.finished = True


def note_time(training: Training, phases: dict[str, float], yardstick: float) -> None:
    """`yardstick` is the time of full training."""
    training.phases = phases
    training.train_seconds = sum(phases.values())
    training.rho_achieved = float(training.train_seconds / yardstick)


def warn_if_late(seconds: float, budget: float | None) -> None:
    if budget and seconds > LATE * budget:
        warn(f"Training took {format_duration(seconds)}, which is over its budget.")


def _validate(classify: Classifier, problem: Problem, examples: Examples, training: Training) -> None:
    with examples.ledger.lenient():
        indices, outputs = classify(examples, "Validating")
    if not len(indices):
        return
    task = problem.task
    logits = outputs if not problem.network.in_place or task.are_logits(outputs) else task.logits(outputs)
    factor, offset = task.units
    scores = task.summary((logits - offset) / factor, examples.labels[indices], training.thresholds)
    training.validation_examples = len(indices)
    training.validation_scores = scores
    training.validation_error_rates = task.error_rates(logits, examples.labels[indices], training.thresholds)
    training.validation_accuracy = scores.get("accuracy")
    if training.validation_accuracy is not None:
        training.validation_accuracy_interval = wilson(training.validation_accuracy, len(indices))
