"""A run replaces no file but its own."""

from pathlib import Path

import pytest

from elastic_keras.errors import ElasticError
from elastic_keras.runs.folder import claimed, plan_outputs
from elastic_keras.runs.settings import Settings

WRITTEN = ["splits.csv", "doubts.csv", "head.npz", "images.npz", "sample.npz", "model.keras"]


def claim(**flags):
    settings = Settings(out="run", **flags)
    outputs = plan_outputs(settings, Path())
    with claimed(outputs, settings):
        return outputs


def put(name):
    path = Path("run", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("mine")
    return path


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("name", WRITTEN)
def test_a_users_file_is_named_and_kept(name, resume):
    path = put(name)
    with pytest.raises(ElasticError, match=f"{name} is an earlier run's or your own"):
        claim(resume=resume)
    assert path.read_text() == "mine" and list(Path("run").iterdir()) == [path]


@pytest.mark.parametrize("name", ["doubts.csv", "splits.csv"])
def test_so_is_one_that_was_put_into_an_unfinished_run(name):
    claim().checkpoints.write({"part": {"step": 1}})
    path = put(name)
    with pytest.raises(ElasticError, match=name):
        claim(resume=True)
    assert path.read_text() == "mine"


def test_other_files_in_the_folder_stay():
    paths = [put(name) for name in (".lock", ".partial-notes", "checkpoints/best.zip", "report.html")]
    claim()
    assert [path.read_text() for path in paths] == ["mine"] * 4


def test_a_run_that_died_while_saving_can_be_run_again():
    with pytest.raises(KeyboardInterrupt), claim().saving():
        put("model.keras")
        put(".partial-12-scratch/config.json")
        notes = put("notes.txt")
        raise KeyboardInterrupt
    claim()
    assert list(Path("run").iterdir()) == [notes]
