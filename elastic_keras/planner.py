"""Budget arithmetic on a profile: what a step costs, and which tensors fit into one."""

from dataclasses import dataclass, replace

import numpy as np

from elastic_keras import solver
from elastic_keras.profiles import Profile


@dataclass(frozen=True, eq=False)
class Costs:
    """Seconds per step. The arrays run over tensors, output-most first; `update` includes the gradient."""

    forward: float
    reach: np.ndarray
    update: np.ndarray
    head: np.ndarray

    @classmethod
    def of(cls, profile: Profile, update_kind: str) -> "Costs":
        return cls(
            forward=sum(layer.forward for layer in profile.layers),
            reach=np.array([tensor.reach for tensor in profile.tensors]),
            update=np.array([tensor.gradient + tensor.update[update_kind] for tensor in profile.tensors]),
            head=np.array([tensor.head for tensor in profile.tensors], dtype=bool),
        )

    def step(self, mask: np.ndarray) -> float:
        return self.forward + solver.cost(self.reach, self.update, mask)

    @property
    def floor(self) -> float:
        return self.step(self.head)

    @property
    def full(self) -> float:
        return self.step(np.ones_like(self.head))

    def behind(self, tensors: int, forward: float) -> "Costs":
        """The costs behind a cut, which leaves the first `tensors` and `forward` seconds of the pass."""
        return Costs(forward, self.reach[:tensors], self.update[:tensors], self.head[:tensors])

    def scaled(self, forward: float, backward: float) -> "Costs":
        return replace(
            self, forward=self.forward * forward, reach=self.reach * backward, update=self.update * backward
        )

    def reachable(self, step_seconds: float) -> np.ndarray:
        """The head, and each tensor that would fit into the step beside it."""
        spent = self.forward + self.update[self.head].sum()
        return self.head | (spent + self.reach + self.update <= step_seconds)

    def choose(self, importance: np.ndarray, step_seconds: float) -> np.ndarray:
        """The head, whatever it costs, and the most important other tensors that fit into the step."""
        left = step_seconds - self.forward - self.update[self.head].sum()
        reach = np.maximum(self.reach, self.reach[self.head].max(initial=0))
        return self.head | solver.select(reach, self.update, np.where(self.head, 0, importance), max(left, 0))
