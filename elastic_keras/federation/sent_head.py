"""A head as it travels to the boards, and the checks on its parts."""

from dataclasses import replace

import numpy as np
from msgspec import Struct
from scipy.linalg import lapack

from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.wire import ANY_FINITE, Refusal, at_most, checked
from elastic_keras.heads import unknown
from elastic_keras.heads.equations import HASHED_WIDTH, NormalEquations, Projection
from elastic_keras.heads.head import Head
from elastic_keras.heads.leave_out import Calibration
from elastic_keras.heads.linear import Linear
from elastic_keras.heads.scaling import Widths, width_of
from elastic_keras.heads.statistics import Pooled, Statistics
from elastic_keras.heads.tuning import Tuning
from elastic_keras.heads.unknown import Novelty
from elastic_keras.runs.head_file import HeadFile
from elastic_keras.tasks.task import Task


class SentHead(Struct, frozen=True, eq=False, kw_only=True):
    """It has no single photo's scores. The `equations` have their squares packed, which halves them."""

    linear: Linear
    tuning: Tuning
    projection: Projection
    equations: NormalEquations
    calibration: Calibration
    novelty: Novelty | None
    counts: list[int]
    cross_validated: list[float | None]

    @classmethod
    def of(cls, head: Head, task: Task, counts: np.ndarray) -> "SentHead":
        statistics = head.statistics
        assert statistics and statistics.projection and statistics.pooled and statistics.pooled.calibration
        equations = statistics.pooled.equations
        return cls(
            linear=head.linear,
            tuning=head.tuning,
            projection=statistics.projection,
            equations=replace(equations, squares=lapack.strttp(equations.squares)[0]),
            calibration=statistics.pooled.calibration,
            novelty=statistics.novelty,
            counts=counts.tolist(),
            cross_validated=task.by_output(head.held_out.logits, head.held_out.labels),
        )

    def as_file(self, widths: Widths, agreement: Agreement) -> HeadFile:
        """For a backbone with these `widths`. `update` starts from it."""
        check_tuning(self.tuning, len(widths))
        used = widths[self.tuning.used.start : self.tuning.used.stop]
        _check_projection(self.projection, used)
        if self.novelty:
            check_novelty(self.novelty, width_of(used), width_of(widths))
        size = self.projection.width + 1
        triangle = checked(self.equations.squares, "sums", (size * (size + 1) // 2,), ANY_FINITE)
        checked(self.equations.products, "sums", (size, agreement.outputs), ANY_FINITE)
        for part in (self.calibration.scale, self.calibration.offset):
            checked(part, "calibration", (agreement.outputs,))
        equations = replace(self.equations, squares=lapack.stpttr(size, triangle)[0])
        statistics = pooled_statistics(
            self.projection, self.tuning, equations, self.calibration, self.novelty, agreement
        )
        return HeadFile(statistics, self.counts, self.cross_validated)


def pooled_statistics(
    projection: Projection,
    tuning: Tuning,
    equations: NormalEquations,
    calibration: Calibration,
    novelty: Novelty | None,
    agreement: Agreement,
) -> Statistics:
    """`tuning` is for every depth. The other parts are for those that it uses."""
    pooled = Pooled(equations, agreement.class_weights, np.array(agreement.task.units, float), calibration)
    return Statistics.of_pooled(projection, tuning.of_used(), pooled, novelty, agreement.no_labels())


def check_linear(head: Linear, width: int, outputs: int) -> None:
    checked(head.kernel, "kernel", (width, outputs), ANY_FINITE)
    checked(head.bias, "bias", (outputs,), ANY_FINITE)


def check_tuning(tuning: Tuning, depths: int) -> None:
    weights = checked(np.array(tuning.weights), "list of weights", (depths,), 1)
    if (weights < 0).any() or not weights.any() or not 0 < tuning.penalty < ANY_FINITE:
        raise Refusal("its weights or its penalty are not positive")


def check_novelty(novelty: Novelty, width: int, whole_width: int) -> None:
    """It is for `width` features, and its directions were found among `whole_width`."""
    checked(novelty.mean, "mean", (width,), ANY_FINITE)
    checked(novelty.factor, "factor", (width,), ANY_FINITE)
    checked(novelty.directions, "directions", (width, min(whole_width, unknown.DIRECTIONS)))
    checked(np.array(novelty.least_probability), "least probability", (), 1)


def _check_projection(projection: Projection, widths: Widths) -> None:
    shape = (width_of(widths),)
    if projection.scaling.widths != widths or (projection.places < 0).any():
        raise Refusal("its projection is not one of the model's features")
    at_most(projection.width, "number of hashed features", HASHED_WIDTH)
    checked(projection.scaling.mean, "mean", shape, ANY_FINITE)
    checked(projection.scaling.factor, "factor", shape, ANY_FINITE)
    checked(projection.places, "places", shape, projection.width - 1)
    checked(projection.signs, "signs", shape, 1)
