"""The plans of version 0.1.0, which were choices by name. They give their settings, and no more.

That release solved heads and judged rounds in other ways, so today's recipe does not end with its weights.
"""

from itertools import count
from typing import Any

import msgspec

from elastic_keras.backbones.records import model_names
from elastic_keras.records.plan import Backbone, Latency, MadeFor, PassPlan, Plan, RoundPlan
from elastic_keras.records.training import Candidate

Choices = dict[str, Any]

_VERSION = "0.1.0"
_VIEWS = {"shifted": 2, "mirrored": 1, "mirrored and shifted": 3, "shifted again": 4}
_MADE_FOR = {
    "recipe": "--recipe",
    "train_type": "--train_type",
    "optimizer": "--optimizer",
    "input_size": "--input_size",
    "num_epochs": "--num_epochs",
    "batch_size": "the batch size",
    "images": "the number of images",
    "outline": "the model's outline",
}


def settings_of(choices: Choices, model: str, rungs: list[dict[str, Any]]) -> Plan:
    """What had been settled up to the rounds. `rungs` are the result's so far.

    `model` is the one in the run's settings, unless a race of models chose another.
    """
    race = choices.get("race") or {"model": model, "trials": []}
    side = choices["made for"]["--input_size"]
    plan = Plan(
        version=_VERSION,
        made_for=MadeFor(**{name: choices["made for"][key] for name, key in _MADE_FOR.items()}),
        split_by_position=not choices.get("related together"),
        split_without_bursts=True,
        start=Backbone(race["model"], side) if race["model"] in model_names() else None,
        trials=msgspec.convert(race["trials"], list[Candidate]),
        upgrades_are_over=True,
        forms=choices.get("forms"),
        rho=choices.get("rho"),
        trainable_depth=choices.get("depth"),
        exit=choices.get("exit"),
        interval=choices.get("interval"),
        ends=choices.get("paper ends"),
        pass_batch_size=choices.get("pass batch"),
        first_pass=_first_pass(choices),
        may_mirror=choices.get("mirror"),
        kept={rung["name"]: rung["kept"] for rung in rungs},
    )
    plan.views = [_VIEWS[name.removesuffix(" images")] for name in plan.kept if name.endswith(" images")]
    if "latency" in choices:
        depths, seconds = choices["latency"]
        plan.first_pass.latency = Latency(depths=depths, seconds=seconds)
    if "floor" in choices:  # training in place had begun
        plan.stop_at_head = ""
        plan.views_are_over = True
        plan.exit = -1 if plan.exit is None else plan.exit
    elif "stop after one pass" in choices:
        plan.stop_at_head = choices["stop after one pass"] or ""
    return plan


def _first_pass(choices: Choices) -> PassPlan:
    plan = PassPlan(in_bfloat16=choices.get("one pass in bfloat16"), ends=choices.get("one pass ends"))
    if "one pass depths" in choices:
        plan.depths, alone = choices["one pass depths"]
        plan.scores_alone = [score for score in alone if score is not None]
    if "one pass tuning" in choices:
        plan.weights = choices["one pass tuning"]["weights"]
        plan.penalty = choices["one pass tuning"]["penalty"]
    return plan


def of_result(result: dict[str, Any]) -> Plan | None:
    """Of a finished run, with its rounds. None if it recorded none."""
    choices = result.get("plan")
    if not choices:
        return None
    plan = settings_of(choices, result["settings"]["model"], result.get("rungs", []))
    plan.views_are_over = True
    plan.stop_after_rounds = result["stop_reason"]
    for number in count(1):
        name = f"round {number}"
        if not (isinstance(choices.get(name), dict) and choices.get(f"{name} views")):
            break
        planned = msgspec.convert(choices[name], RoundPlan)
        planned.views_filled = choices[f"{name} views"]
        planned.ends = choices.get(f"{name} ends", [])
        planned.diverged = choices.get(f"{name} diverged", False)
        plan.rounds.append(planned)
        plan.kept[name] = choices.get(f"{name} kept", False)
    return plan
