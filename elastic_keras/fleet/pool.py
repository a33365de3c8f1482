"""One profile from many boards, for a sibling that has none of its own."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from elastic_keras.errors import warn
from elastic_keras.fleet.members import Devices
from elastic_keras.planning.profiles import PASSES, POOLED, UPDATE_KINDS, Forms, Pool, Profile, typical


def pool(devices: Devices, quantile: float) -> Profile:
    """The mean board's times, slowed to those of the board at `quantile`. Each board counts once."""
    members = [profile for profiles in devices.values() for profile in profiles]
    first = members[0]
    siblings = [member.conditions.of_any_sibling() for member in members]
    if odd := next((siblings[0].differences(other) for other in siblings if other != siblings[0]), None):
        warn(f"These boards are not alike. From the first to another, {'; '.join(odd)}.")

    def per_board(times: Callable[[Profile], Any]) -> np.ndarray:
        return np.array([np.mean([times(p) for p in profiles], axis=0) for profiles in devices.values()])

    steps = per_board(lambda p: typical([step.seconds for step in p.steps]))
    slow_factor = max(float(np.quantile((steps / steps.mean(axis=0)).mean(axis=1), quantile)), 1.0)

    def pooled(times: Callable[[Profile], Any]) -> list[Any]:
        return (slow_factor * per_board(times).mean(axis=0)).tolist()

    layers = pooled(lambda p: [[layer.forward, layer.input_gradient] for layer in p.layers])
    tensors = pooled(
        lambda p: [[t.reach, t.gradient, *(t.update[k] for k in UPDATE_KINDS)] for t in p.tensors]
    )
    mixed = [member.bfloat16 for member in members if member.bfloat16]
    stock = [step.kind for step in first.steps].index("stock")
    return Profile(
        model=first.model,
        conditions=replace(first.conditions, device=POOLED),
        profile_seconds=0,
        steps=[
            replace(step, seconds=[slow_factor * float(seconds)])
            for step, seconds in zip(first.steps, steps.mean(axis=0), strict=True)
        ],
        forms=_commonest_forms(members),
        layers=[
            replace(layer, forward=forward, input_gradient=backward)
            for layer, (forward, backward) in zip(first.layers, layers, strict=True)
        ],
        tensors=[
            replace(
                tensor, reach=reach, gradient=gradient, update=dict(zip(UPDATE_KINDS, updates, strict=True))
            )
            for tensor, (reach, gradient, *updates) in zip(first.tensors, tensors, strict=True)
        ],
        pieces=max(member.pieces for member in members),
        bfloat16=max(mixed, key=lambda t: t.step) if len(mixed) == len(members) else None,
        pool=Pool(
            members=[member.conditions for member in members],
            quantile=quantile,
            slow_factor=slow_factor,
            step_seconds=dict(zip(devices, steps[:, stock].tolist(), strict=True)),
            rmse=held_out_rmse(devices, steps),
        ),
    )


def _commonest_forms(members: list[Profile]) -> Forms:
    def vote(signature: str, name: str) -> str:
        return Counter(p.forms.get(signature, {}).get(name, "stock") for p in members).most_common(1)[0][0]

    signatures = sorted({signature for profile in members for signature in profile.forms})
    forms = {signature: {name: vote(signature, name) for name in PASSES} for signature in signatures}
    return {signature: choice for signature, choice in forms.items() if set(choice.values()) != {"stock"}}


def held_out_rmse(devices: Devices, tables: np.ndarray) -> dict[str, float]:
    """Predict each board's timings from the others' tables of step times: by their mean, and one by one."""
    pooled = []
    single = []
    for index, profiles in enumerate(devices.values()):
        timings = np.concatenate([[step.seconds for step in profile.steps] for profile in profiles], axis=1)
        others = np.delete(tables, index, axis=0)
        errors = [
            np.sqrt(np.square(timings - table[:, None]).mean()) for table in [others.mean(axis=0), *others]
        ]
        pooled.append(errors[0])
        single.append(np.mean(errors[1:]))
    return {"pooled": float(np.mean(pooled)), "single_board": float(np.mean(single))}
