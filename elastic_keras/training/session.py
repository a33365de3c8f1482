"""What a recipe runs within: a clock, a deadline, a plan, and the means to stop and carry on."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict

import keras

from elastic_keras import memory
from elastic_keras.checkpoints import Checkpoints, State
from elastic_keras.clock import Clock
from elastic_keras.errors import Stopped, warn
from elastic_keras.graph.anatomy import Anatomy
from elastic_keras.graph.modes import random_state
from elastic_keras.options import Result
from elastic_keras.training.plan import Plan
from elastic_keras.training.policies import depth_within
from elastic_keras.units import format_size


class Session:
    """Whatever has state registers it as a named part, and calls `safe_point` between units of work.

    `found` is the checkpoint to carry on from. Without `checkpoints`, nothing is ever written.
    """

    def __init__(
        self,
        clock: Clock,
        plan: Plan | None = None,
        checkpoints: Checkpoints | None = None,
        every: float = math.inf,
        found: dict[str, State] | None = None,
    ) -> None:
        self.clock, self.plan, self.checkpoints = clock, plan or Plan(), checkpoints
        self.ceiling = math.inf
        self.limit = memory.Limit()
        self.seconds_of_energy: Callable[[], float] = lambda: math.inf
        self.stop_signal: int | None = None
        self._every, self._found = every, found or {}
        self._parts: dict[str, Callable[[], State]] = {}
        if earlier := self.hold("session", lambda: {"phases": clock.phases(), "plan": self.plan.choices}):
            clock.add(earlier["phases"])
            self.plan.choices = earlier["plan"]
        self._saved_at, self._saving_seconds = clock(), 0.0
        self._over_limit = False

    def deadline(self) -> float:
        """On the clock. Under an energy budget it moves with the power drawn."""
        return math.inf if self.plan.fixed else min(self.ceiling, self.clock() + self.seconds_of_energy())

    def seconds_left(self) -> float:
        return self.deadline() - self.clock()

    def depth(self, anatomy: Anatomy, reserved: int = 0) -> int | None:
        """How many tensors there is memory to train, with `reserved` bytes set aside."""
        return self.plan.optional("depth", lambda: depth_within(anatomy, self.limit.room() - reserved))

    def hold(self, part: str, state: Callable[[], State]) -> State | None:
        """Put `state()` into every checkpoint from now on. Returns what the checkpoint found had for it."""
        self._parts[part] = state
        return self._found.pop(part, None)

    def release(self, part: str) -> None:
        self._parts.pop(part, None)

    @contextmanager
    def holding(self, part: str, state: Callable[[], State]) -> Iterator[State | None]:
        try:
            yield self.hold(part, state)
        finally:
            self.release(part)

    def has(self, part: str) -> bool:
        """Whether the checkpoint found has this part, and nobody has claimed it yet."""
        return part in self._found

    def begin(self, model: keras.Model) -> Result:
        """The result so far, for the recipe to add to. The model's dropout seeds are kept along with it."""
        seeds = {str(number): variable for number, variable in enumerate(random_state(model))}
        for name, value in (self.hold("seeds", lambda: seeds) or {}).items():
            seeds[name].assign(value)
        result: Result = Result(**self.hold("result", lambda: asdict(result)) or {})
        return result

    def keep_only(self, *parts: str) -> None:
        """Beside what is the session's own."""
        kept = {"session", "seeds", "result", *parts}
        self._parts, self._found = {name: self._parts[name] for name in kept}, {}

    def safe_point(self) -> None:
        """Write a checkpoint if one is due, and stop if a signal asked for that."""
        if (stated := self.limit.stated) and not self._over_limit and memory.used() > stated:
            self._over_limit = True
            warn(f"The run needs more memory than was estimated, and is over {format_size(stated)}.")
        due = self.clock() - self._saved_at >= self._every and self.seconds_left() > 2 * self._saving_seconds
        if due or self.stop_signal:
            self.save()

    def save(self, phase: str = "checkpoints") -> None:
        if self.checkpoints is None:
            return
        started = self.clock()
        with self.clock.during(phase):
            # Parts that nobody has claimed yet belong to work further on, and are carried over.
            self.checkpoints.write({**self._found, **{name: part() for name, part in self._parts.items()}})
        self._saved_at = self.clock()
        self._saving_seconds = self._saved_at - started
        if self.stop_signal:
            raise Stopped(
                f"Interrupted, with a checkpoint in {self.checkpoints.folder}. "
                "To carry on, run the same command with --resume.",
                self.stop_signal,
            )
