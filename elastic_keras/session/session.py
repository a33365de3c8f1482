"""What a recipe runs within: a clock, a deadline, a plan, and the means to stop and carry on."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import elastic_keras
from elastic_keras.common.clock import PROFILING, Clock
from elastic_keras.common.packing import as_tree, from_tree
from elastic_keras.common.units import format_size
from elastic_keras.device import memory
from elastic_keras.errors import Stopped, warn
from elastic_keras.records.plan import Plan
from elastic_keras.records.training import Selection
from elastic_keras.session.checkpoints import Checkpoints, Saved

USABLE = 0.97  # of a ceiling; the rest absorbs what cannot be interrupted
LATE = 1.02  # of a budget; beyond it, the user is warned


class Resumable(Protocol):
    def state(self) -> Saved: ...

    def restore(self, state: Saved) -> None: ...


class Variables:
    """Makes a list of Keras variables resumable."""

    def __init__(self, variables: Sequence[Any]) -> None:
        self._variables = variables

    def state(self) -> Saved:
        return {str(number): variable for number, variable in enumerate(self._variables)}

    def restore(self, state: Saved) -> None:
        for number, value in state.items():
            self._variables[int(number)].assign(value)


class Session:
    """Whatever has state is attached as a named part, and calls `safe_point` between units of work.

    `found` is the checkpoint to carry on from. Without `checkpoints`, nothing is ever written.
    """

    def __init__(
        self,
        clock: Clock,
        checkpoints: Checkpoints | None = None,
        every: float = math.inf,
        found: dict[str, Saved] | None = None,
    ) -> None:
        self.clock = clock
        self.checkpoints = checkpoints
        self.plan = Plan(version=elastic_keras.__version__)
        self.earlier_selections: list[Selection] | None = None
        self.ceiling = math.inf
        """On the seconds of training."""
        self.budget = math.inf
        """On the user's wait, which is the seconds of training and of profiling."""
        self._reserve = 0.0
        self.limit = memory.Limit()
        self.seconds_of_energy: Callable[[], float] = lambda: math.inf
        self.stop_signal: int | None = None
        self._every = every
        self._found = found or {}
        self._parts: dict[str, Resumable] = {}
        self.attach("session", self)
        self._saved_at = clock()
        self._saving_seconds = 0.0
        self._over_limit = False

    def repeat(self, plan: Plan, selections: list[Selection]) -> None:
        """Follow a finished run, whatever the clock says. A checkpoint has that run's plan already."""
        self.earlier_selections = selections
        if self.plan.made_for is None:
            self.plan = plan

    @property
    def is_repeating(self) -> bool:
        return self.earlier_selections is not None

    def state(self) -> Saved:
        return {"phases": self.clock.phases(), "plan": as_tree(self.plan)}

    def restore(self, state: Saved) -> None:
        self.clock.add(state["phases"])
        self.plan = from_tree(state["plan"], Plan)

    def deadline(self) -> float:
        """On the clock. Under an energy budget it moves with the power drawn."""
        end = min(self.ceiling, self.end_of_budget(), self.clock() + self.seconds_of_energy())
        return math.inf if self.is_repeating else end - self._reserve

    def waited(self) -> float:
        """The seconds that count against the budget so far."""
        return self.clock() + self.clock.phases().get(PROFILING, 0.0)

    def end_of_budget(self) -> float:
        """On the clock."""
        return self.budget - self.clock.phases().get(PROFILING, 0.0)

    @contextmanager
    def reserving(self, seconds: float) -> Iterator[None]:
        """Bring the deadline forward, to leave time for what follows."""
        self._reserve = seconds
        try:
            yield
        finally:
            self._reserve = 0.0

    def seconds_left(self) -> float:
        return self.deadline() - self.clock()

    def attach(self, name: str, part: Resumable) -> None:
        """Restore `part` if the checkpoint found has it, and put it into every checkpoint from now on."""
        self._parts[name] = part
        if name in self._found:
            part.restore(self._found.pop(name))

    def detach(self, name: str) -> None:
        self._parts.pop(name, None)

    def attached(self) -> set[str]:
        return set(self._parts)

    def keep_only(self, names: set[str]) -> None:
        self._parts = {name: self._parts[name] for name in names}
        self._found = {}

    def take(self, name: str) -> Saved | None:
        """A part of the checkpoint found, which no later checkpoint will have."""
        return self._found.pop(name, None)

    def put(self, name: str, state: Saved) -> None:
        """As if the checkpoint found had this part."""
        self._found[name] = state

    def check_memory(self) -> None:
        most = self.limit.ceiling
        if most and not self._over_limit and memory.used() > most:
            self._over_limit = True
            warn(f"The run needs more memory than was estimated, and is over {format_size(most)}.")

    def safe_point(self) -> None:
        """Write a checkpoint if one is due, and stop if a signal asked for that."""
        self.check_memory()
        due = self.clock() - self._saved_at >= self._every and self.seconds_left() > 2 * self._saving_seconds
        if due or self.stop_signal:
            self.save()

    def save(self, phase: str = "checkpoints") -> None:
        if self.checkpoints is None:
            return
        started = self.clock()
        with self.clock.during(phase):
            # Parts that nobody has claimed yet belong to work further on, and are carried over.
            self.checkpoints.write(self._found | {name: part.state() for name, part in self._parts.items()})
        self._saved_at = self.clock()
        self._saving_seconds = self._saved_at - started
        if self.stop_signal:
            raise Stopped(
                f"Interrupted, with a checkpoint in {self.checkpoints.folder}. "
                "To carry on, run the same command with --resume.",
                self.stop_signal,
            )
