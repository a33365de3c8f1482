"""The least time that training in place needs, and the refusal of a budget below it."""

import math
import statistics
from dataclasses import dataclass
from functools import partial

from elastic_keras.common.units import format_duration
from elastic_keras.data.examples import Examples
from elastic_keras.errors import ElasticError
from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.graph.head import head_layer
from elastic_keras.heads.logistic import seconds_to_fit
from elastic_keras.profiling.steps import inference
from elastic_keras.profiling.timing import interleaved, made_up_batch
from elastic_keras.session.session import USABLE


@dataclass(frozen=True)
class MinimumTime:
    """Seconds for the least that the recipe can do: one pass over the examples, and fitting the head."""

    examples: int
    first_pass: float
    head_fit: float

    @classmethod
    def of(cls, anatomy: Anatomy, count: int, inference_seconds: float, read_seconds: float) -> "MinimumTime":
        forward = math.ceil(count / anatomy.batch_size) * inference_seconds
        head_fit = seconds_to_fit(count, *head_layer(anatomy).kernel.shape[-2:])
        return cls(count, 3 * anatomy.trace_seconds + forward + count * read_seconds, head_fit)

    @property
    def seconds(self) -> float:
        return (self.first_pass + 2 * self.head_fit) / USABLE

    def check(self, budget: float | None) -> None:
        if budget is not None and budget < self.seconds:
            shortest = math.ceil(1.2 * self.seconds + 1)  # a little more, as the estimate varies between runs
            raise ElasticError(
                f"A budget of {format_duration(budget)} is too short for one pass over {self.examples} "
                f"images on this device. The shortest that works is {shortest}s; or use fewer images."
            )


def refuse_hopeless_budget(
    anatomy: Anatomy, budget: float | None, train: Examples, validation: Examples | None, xla: bool
) -> None:
    """From a few timed batches, so that no time is spent on a profile first."""
    if budget is not None:
        forward = partial(inference(anatomy.model, None, xla), made_up_batch(anatomy.inputs))
        seconds, count = (
            statistics.median(interleaved([forward], rounds=3)[0]),
            len(train) + len(validation or ()),
        )
        MinimumTime.of(anatomy, count, seconds, train.reading_seconds.first).check(budget)
