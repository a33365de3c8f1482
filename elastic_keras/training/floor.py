"""The least time that the fast recipe needs, and the refusal of a budget below it."""

import math
import statistics
from dataclasses import dataclass
from functools import partial

from elastic_keras.data.examples import Examples
from elastic_keras.errors import ElasticError
from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.options import PAPER_BATCH_SIZE, Options
from elastic_keras.profiles import Profile
from elastic_keras.profiling.profiler import Profiler
from elastic_keras.profiling.steps import inference
from elastic_keras.profiling.timing import interleaved, made_up_batch
from elastic_keras.training import head as heads
from elastic_keras.units import format_duration

USABLE = 0.97  # of a ceiling; the rest absorbs what cannot be interrupted


@dataclass(frozen=True)
class Floor:
    """Seconds for the least that the recipe can do: one pass over the examples, and fitting the head."""

    examples: int
    first_pass: float
    head_fit: float

    @classmethod
    def of(cls, anatomy: Anatomy, count: int, inference_seconds: float, read_seconds: float) -> "Floor":
        forward = math.ceil(count / anatomy.batch_size) * inference_seconds
        head_fit = heads.seconds_to_fit(count, *heads.head_layer(anatomy).kernel.shape[-2:])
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

    def check_energy(self, watt_hours: float | None, seconds_it_lasts: float) -> None:
        if watt_hours is not None and seconds_it_lasts < USABLE * self.seconds:
            raise ElasticError(
                f"An energy budget of {watt_hours:.3g} Wh lasts {format_duration(max(seconds_it_lasts, 0))} "
                f"here, and one pass over {self.examples} images takes {format_duration(self.seconds)}. "
                "Allow more energy, or use fewer images."
            )


def obtain_profile(
    profiler: Profiler, anatomy: Anatomy, options: Options, train: Examples, validation: Examples | None
) -> Profile:
    """The profile that the recipe needs. A hopeless budget is refused before any time is spent on one."""

    def check_budget() -> None:
        if options.budget is not None:
            forward = partial(inference(anatomy.model, None, profiler.xla), made_up_batch(anatomy.inputs))
            seconds = statistics.median(interleaved([forward], rounds=3)[0])
            Floor.of(anatomy, len(train) + len(validation or ()), seconds, train.reading_seconds.first).check(
                options.budget
            )

    return profiler.obtain(anatomy, options.batch_size or PAPER_BATCH_SIZE, check_budget)
