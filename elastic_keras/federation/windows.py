"""Which depths a board trains in a round, after FedEL (arXiv 2509.16902).

It trains a *window* of depths through the exit of the last one. The window is as long as the board can
afford, and slides on between rounds, so that a slow board trains the early layers too.
"""

import math
from dataclasses import dataclass, replace

import keras
import numpy as np

from elastic_keras.device.memory import Limit
from elastic_keras.engine.policies import depth_within
from elastic_keras.federation.backbone import Backbone
from elastic_keras.graph.modes import all_layers
from elastic_keras.planning.planner import Costs
from elastic_keras.planning.profiles import Profile

_LEAST_STEP = 1.2  # times its forward pass


@dataclass(frozen=True, eq=False)
class Window:
    """`mask` marks the tensors to train. `costs` are those of a step that ends at the `last` depth's exit."""

    last: int
    mask: np.ndarray
    costs: Costs

    @property
    def step_seconds(self) -> float:
        return self.costs.step(self.mask)


class Windows:
    """`costs` are those of the whole model, by this `profile`."""

    def __init__(self, backbone: Backbone, profile: Profile, costs: Costs) -> None:
        anatomy = backbone.anatomy
        taps = backbone.taps
        self._costs = costs
        self._footprint = anatomy.footprint
        reachable = depth_within(anatomy, Limit(backbone.settings.memory_limit).room())
        self._most_bytes = anatomy.footprint.by_depth[max(reachable, 1) - 1]
        depth_of = {
            id(layer): depth
            for depth in range(len(taps.depths))
            for call in taps.stretch(depth)[1]
            if isinstance(call.operation, keras.Layer)
            for layer in all_layers(call.operation)
        }
        self._tensor_depths = np.array([depth_of.get(id(owner), math.inf) for owner in anatomy.owners])
        layer_depths = [depth_of.get(id(layer), len(taps.depths)) for layer in anatomy.layers]
        forward = [cost.forward for cost in profile.layers]
        self._forward_through = np.bincount(layer_depths, forward, len(taps.depths)).cumsum()
        self._first = 0

    def between(self, first: int, last: int) -> Window:
        ahead = self._tensor_depths <= last
        reach = np.maximum(self._costs.reach - self._costs.reach[ahead].min(initial=math.inf), 0)
        costs = replace(
            self._costs, forward=self._forward_through[last], reach=reach, head=np.zeros_like(ahead)
        )
        return Window(last, ahead & (first <= self._tensor_depths), costs)

    def _fits_memory(self, first: int, last: int) -> bool:
        positions = np.flatnonzero((first <= self._tensor_depths) & (self._tensor_depths <= last))
        if not len(positions):
            return True
        return self._footprint.between(positions[0], positions[-1] + 1).by_depth[-1] <= self._most_bytes

    def slide(self, exits: int, seconds: float) -> Window:
        """The next window. It is the shortest whose step takes `seconds` or more."""
        if self._first >= exits or _LEAST_STEP * self._forward_through[self._first] > seconds:
            self._first = 0
        for last in range(self._first, exits):
            window = self.between(self._first, last)
            if window.step_seconds >= seconds or not self._fits_memory(self._first, last + 1):
                break
        self._first = window.last + 1
        return window
