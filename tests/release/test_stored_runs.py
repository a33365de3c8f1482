"""Plans and checkpoints that release 185f72d wrote.

The fast run kept its first round and undid its second. The checkpoints are of the same command: from inside
each round, and from after training. Only the first has its cached features.
"""

import json
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import train

from elastic_keras.common.clock import NOT_TRAINING
from elastic_keras.heads.scaling import Scaling
from elastic_keras.migrations import head_files
from elastic_keras.recipes.rounds import Rounds
from elastic_keras.session.checkpoints import Checkpoints

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests" / "fixtures" / "release_185f72d"
DATA = ["--dataset", "digits", "--max_per_class", 30, "--model", STORED.parent / "small.keras"]
FLAGS = {
    "fast": [*DATA, "--budget", "10m", "--learning_rate", 0.01],
    "paper": [
        *DATA,
        *("--recipe", "paper", "--num_epochs", 2, "--optimizer", "adam", "--learning_rate", 0.01),
    ],
}


def result_of(run):
    return json.loads(Path(run, "result.json").read_text())


@pytest.mark.parametrize("recipe", FLAGS)
def test_a_released_plan_gives_its_settings_and_selections_and_says_so(instant_profile, recipe):
    train(*FLAGS[recipe], "--plan", STORED / recipe, "--out", "again")
    ours, stored = result_of("again"), result_of(STORED / recipe)
    assert any("will not end with the same weights" in warning for warning in ours["warnings"])
    for field, key in (("selections", "positions"), ("rounds", "learning_rate"), ("rounds", "epochs")):
        assert [row[key] for row in ours[field]] == [row[key] for row in stored[field]]
    assert ours["test_examples"] == stored["test_examples"]
    assert ours["test_accuracy"] > stored["test_accuracy"] - 0.05


@pytest.mark.parametrize("moment", ["in_round_1", "in_round_2", "trained"])
def test_a_released_checkpoint_keeps_its_weights_its_split_and_its_time(instant_profile, moment, monkeypatch):
    shutil.copytree(STORED / moment, "resumed")
    parts = Checkpoints(Path("resumed/checkpoints")).read().parts
    monkeypatch.setattr(Rounds, "plan", lambda _: "no more, so that the weights show")
    train(*FLAGS["fast"], "--out", "resumed", "--resume")
    resumed, model = result_of("resumed"), keras.models.load_model("resumed/model.keras")
    stored = parts["trained"]["3"] if moment == "trained" else parts["spell"]["weight-3"]
    assert any(np.array_equal(weight, stored) for weight in model.get_weights())
    spent = sum(seconds for phase, seconds in parts["session"]["phases"].items() if phase not in NOT_TRAINING)
    assert resumed["train_seconds"] >= 0.999 * spent and resumed["backbone_tensors_trained"] == 2
    assert resumed["test_examples"] == result_of(STORED / "fast")["test_examples"]


def test_a_released_checkpoint_goes_on_training(instant_profile):
    shutil.copytree(STORED / "in_round_1", "resumed")
    train(*FLAGS["fast"], "--out", "resumed", "--resume")
    assert result_of("resumed")["rounds"][0]["steps"] and result_of("resumed")["test_accuracy"] > 0.8


def test_numpy_still_draws_the_projection_that_earlier_runs_did_not_store():
    scaling = Scaling([[7]], np.zeros(7), np.ones(7))
    projection = head_files.projection_of(scaling, {"products": np.zeros((4, 1))})
    assert (projection.places.tolist(), projection.signs.tolist()) == (
        [1, 2, 1, 2, 0, 0, 0],
        [1, 1, 1, -1, -1, -1, -1],
    )
