"""The first stage of training in place: fit the model's head on the features of the first pass."""

import numpy as np

from elastic_keras.common import console
from elastic_keras.data.splits import balanced_order
from elastic_keras.features.passes import Features
from elastic_keras.graph.head import install, installed
from elastic_keras.heads.logistic import DEFAULT_PENALTY, Linear
from elastic_keras.recipes.in_place.job import Job, Split
from elastic_keras.recipes.state import State
from elastic_keras.tasks.calibration import LOGIT_SCALES

_TRIAL_EXAMPLES, _LEAST_TO_CALIBRATE = 1500, 10
_ROOM_TO_IMPROVE = 0.15


def fit(job: Job, state: State, features: Features, split: Split) -> Linear:
    """The best head on validation data. Its scores go into the state."""
    x, y, score = features.final, job.examples.labels, job.problem.task.score
    if len(split.validation) and len(split.train):
        held_x, held_y = x[split.validation], y[split.validation]
        head, best = job.regression().tune(x[split.train], y[split.train], held_x, held_y)
        if (
            job.problem.head_examples
            and (own := score(job.own_head(held_x), held_y)).accuracy > best.accuracy
        ):
            head, best = job.own_head, own
        state.best, state.validation_logits = best, head(held_x)
        state.result.head_validation_accuracy = state.result.validation_accuracy = best.accuracy
        origin = "The model's own head" if head is job.own_head else "Fitted head"
        console.say(
            f"{origin}: {job.problem.task.shown(best.accuracy)} on {len(split.validation)} validation images."
        )
    else:
        head = job.regression().fit(x[features.seen], y[features.seen], DEFAULT_PENALTY)
    fitted = split.train if len(split.train) else split.validation
    on_train, now = score(head(x[fitted]), y[fitted]), job.session.clock()
    row = {"round": 0, "seconds": now, "train_loss": on_train.loss, "train_accuracy": on_train.accuracy}
    if state.best:
        row.update(validation_accuracy=state.best.accuracy, validation_loss=state.best.loss)
    state.result.history.append(row)
    state.head_is_fitted = head is not job.own_head
    return head


def refit(job: Job, head: Linear, features: Features) -> Linear:
    """The images that were held out from the head have done their job, and can now improve it."""
    x, y = features.final[features.seen], job.examples.labels[features.seen]
    return job.regression().fit(x, y, head.penalty, head)


def calibrate(job: Job, state: State, split: Split) -> None:
    """On the validation examples. Smoothed labels leave a trained model too unsure of itself."""
    task, result, logits = job.problem.task, state.result, state.validation_logits
    if logits is None or len(logits) != len(labels := job.examples.labels[split.validation]):
        return
    scale, offset = task.calibration(logits, labels, LOGIT_SCALES)
    if len(labels) >= _LEAST_TO_CALIBRATE and (job.layer.use_bias or not np.any(offset)):
        install(installed(job.layer).then(scale, offset), job.layer)
        logits = scale * logits + offset
    result.thresholds, result.validation_scores = (
        task.thresholds(logits, labels),
        task.summary(logits, labels),
    )
    result.validation_accuracy = task.main_score(logits, labels)


def deeper_may_pay(job: Job, state: State, features: Features, split: Split) -> bool:
    """The cheap trial: on a subset, fit one head on the final features and one on earlier features.

    Where the last layers suit the data, they cut the errors by far. Where they do not, or where the head
    leaves many errors anyway, training them has something to gain.
    """
    assert state.head and state.best
    if state.best.accuracy == 1:
        return False
    if features.earlier is None or 1 - state.best.accuracy > _ROOM_TO_IMPROVE:
        return True
    labels, penalty = job.examples.labels, state.head.penalty
    subset = split.train[balanced_order(job.examples.strata[split.train], job.options.seed)[:_TRIAL_EXAMPLES]]

    def errors(x: np.ndarray) -> float:
        fitted = job.regression().fit(x[subset], labels[subset], penalty)
        return 1 - job.problem.task.score(fitted(x[split.validation]), labels[split.validation]).accuracy

    return errors(features.earlier) <= 1.5 * errors(features.final) + 0.03
