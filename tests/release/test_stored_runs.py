"""Plans and checkpoints that release 185f72d wrote. The independent answer is that release's own code.

The fast run kept its first round and undid its second. The checkpoints are of the same command: from inside
each round, and from after training. Only the first has its cached features.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import train, weights_of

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
REPLAY = """
import json, sys
sys.path.insert(0, "release")
from elastic_keras import cli
assert "release" in cli.__file__
for flags in json.loads(sys.argv[1]):
    cli.main(["train", *flags])
"""


def result_of(run):
    return json.loads(Path(run, "result.json").read_text())


def test_a_released_plan_gives_the_weights_that_the_release_gives():
    archive = subprocess.run(["git", "archive", "185f72d", "elastic_keras"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout lacks the release's commit")
    Path("release.tar").write_bytes(archive.stdout)
    shutil.unpack_archive("release.tar", "release")
    planned = {recipe: [*flags, "--plan", STORED / recipe] for recipe, flags in FLAGS.items()}
    theirs = [
        [*flags, "--profile_dir", "profiles", "--out", f"old-{name}"] for name, flags in planned.items()
    ]
    words = json.dumps([list(map(str, flags)) for flags in theirs])
    subprocess.run([sys.executable, "-c", REPLAY, words], check=True)

    for recipe, flags in planned.items():
        train(*flags, "--out", recipe)
        assert weights_of(recipe) == weights_of(f"old-{recipe}")
        ours, stored = result_of(recipe), result_of(STORED / recipe)
        assert ours["backbone_tensors_trained"] == stored["backbone_tensors_trained"] > 0
        for field, key in (("selections", "positions"), ("rounds", "steps"), ("rounds", "kept")):
            assert [row[key] for row in ours[field]] == [row[key] for row in stored[field]]


@pytest.mark.parametrize("moment", ["in_round_1", "in_round_2", "trained"])
def test_a_released_checkpoint_resumes(instant_profile, moment, capsys):
    shutil.copytree(STORED / moment, "resumed")
    train(*FLAGS["fast"], "--out", "resumed", "--resume")
    printed, resumed = capsys.readouterr().err, result_of("resumed")
    assert "Resuming" in printed and "Fitted head" not in printed
    assert ("Plan, round 1" in printed) == (moment == "in_round_1")
    assert ("Computing them again" in printed) == (moment == "in_round_2")
    assert [done["steps"] for done in resumed["rounds"][:1]] == [36] and resumed["head_validation_accuracy"]

    # The checkpoint was written on another processor, so an unbroken run agrees only up to rounding.
    train(*FLAGS["fast"], "--plan", "resumed", "--out", "unbroken")
    assert resumed["test_loss"] == pytest.approx(result_of("unbroken")["test_loss"], rel=0.02)
    assert resumed["test_accuracy"] > 0.8
