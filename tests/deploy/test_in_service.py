"""update, evaluate, unknown inputs and doubted labels."""

import csv
import shutil
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
from colours import COLOURS, rows_of, write_colours
from helpers import fails, run_json, train, write_spots, write_stripes
from PIL import Image
from results import read_result

from elastic_keras import cli
from elastic_keras.heads import streaming
from elastic_keras.recipes import one_pass, problem

FIXTURES = Path(__file__).parents[1] / "fixtures"


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.mark.slow
@pytest.mark.parametrize("most_rows", [4096, 300, 100])
def test_updates_are_as_good_as_training_on_everything(small, most_rows, capsys, monkeypatch):
    """With whole rows throughout, with rows that become projected, and with projected rows from the start."""
    monkeypatch.setattr(streaming, "MOST_ROWS", most_rows)
    monkeypatch.setattr(one_pass, "_TUNED", min(most_rows, 1024))
    monkeypatch.setattr(one_pass, "PILOT", 40)
    monkeypatch.setattr(problem, "PILOT", 40)
    write_colours("new", COLOURS, 150, seed=9)
    train(*small, "--dataset", write_colours("all", COLOURS, 150), "--out", "at-once")
    train(*small, "--dataset", write_colours("old", ["green", "red"], 150), "--out", "first")
    shutil.rmtree("old")
    before = contents("first")
    cli.main(["update", "first", "--dataset", write_colours("blue", ["blue"], 150), "--out", "second"])
    cli.main(
        ["update", "second", "--dataset", write_colours("pink", ["pink", "blue"], 150), "--out", "third"]
    )
    assert contents("first") == before and "green  " in capsys.readouterr().out

    whole, updated = (run_json(capsys, "evaluate", run, "--dataset", "new") for run in ("at-once", "third"))
    assert updated["examples"] == 600 and 0.7 < whole["accuracy"] < updated["accuracy"] + 0.02
    result = read_result(Path("third"))
    assert result["class_names"] == ["green", "red", "blue", "pink"]
    assert result["estimated_accuracy"] == pytest.approx(updated["accuracy"], abs=0.08)
    rows = {row["name"]: row for row in result["update"]["classes"]}
    assert rows["blue"]["examples_after"] == rows["blue"]["examples_before"] > 110
    assert result["train_examples"] == sum(row["examples_after"] for row in rows.values())
    assert rows["pink"]["estimated_before"] is None and rows["green"]["test_after"] is None
    assert rows["blue"]["test_before"] >= rows["blue"]["test_after"] > 0.5
    assert "seen all of these" in fails(capsys, cli.main, "update", "third", "--dataset", "blue")
    assert "Before and after" in Path("third/report.html").read_text()


def test_wrong_labels_are_doubted_and_an_update_corrects_them(small, capsys):
    write_colours("photos/train", ["blue", "red"], 60, strength=40)
    write_colours("photos/test", ["blue", "red"], 5, seed=1, strength=40)
    wrong = [Path("photos/train/blue", f"moved-{n}.png") for n in range(4)]
    for number, path in enumerate(wrong):
        Path(f"photos/train/red/0-{number}.png").rename(path)
    train(*small, "--dataset", "photos", "--out", "run")
    doubts = list(csv.DictReader(Path("run/doubts.csv").read_text("utf-8-sig").splitlines()))
    assert len(doubts) == 120 and {row["path"] for row in doubts[:4]} == {
        str(path.absolute()) for path in wrong
    }
    assert {row["file"] for row in read_result(Path("run"))["doubted"]} == set(map(str, wrong))
    assert "Likely wrong labels" in Path("run/report.html").read_text()

    for path in wrong:
        path.rename(Path("photos/train/red", path.name))
    cli.main(["update", "run", "--dataset", "photos", "--out", "mended"])
    cli.main(["export", "mended", "--out", "m.tflite"])
    mended = read_result(Path("mended"))
    assert [row["examples_after"] for row in mended["update"]["classes"]] == [60, 60]
    assert (mended["estimated_accuracy"], mended["train_examples"], mended["test_examples"]) == (1, 120, 10)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["multilabel", "regression"])
def test_the_other_tasks_update_too(small, task, capsys):
    train(*small, "--dataset", write_spots(Path("few"), task, 30)[0], "--task", task, "--out", "first")
    cli.main(
        ["update", "first", "--dataset", str(write_spots(Path("more"), task, 300, 1)[0]), "--out", "second"]
    )
    table = write_spots(Path("new"), task, 200, 2)[0]
    first, second = (run_json(capsys, "evaluate", run, "--dataset", table) for run in ("first", "second"))
    assert second["loss"] < 0.8 * first["loss"]


def test_runs_that_cannot_be_updated_say_why(small, capsys):
    for old in ("run_v3", "run_v4"):
        assert "old photos are needed" in fails(
            capsys, cli.main, "update", FIXTURES / old, "--dataset", small[1]
        )
    train(*small, "--out", "run")
    more = ["update", "run", "--dataset", write_stripes(Path("more"), 30, seed=1)]
    assert "outside it" in fails(capsys, cli.main, *more, "--out", "run/inner")
    shutil.rmtree("more/a")
    train("--model", "run", "--dataset", "more", "--out", "forgetful")
    assert any("will not know a" in warning for warning in read_result(Path("forgetful"))["warnings"])
    content = Path("run/head.npz").read_bytes()
    for damaged in (content[: len(content) // 2], b""):
        Path("run/head.npz").write_bytes(damaged)
        assert "head.npz is damaged" in fails(capsys, cli.main, *more, "--out", "next")
    assert not Path("next").exists()


def test_unlike_images_are_unknown_to_a_run_and_to_its_exports(small, capsys):
    train(*small, "--dataset", write_colours("photos", ["blue", "red"], 150), "--out", "run")
    write_colours("new", ["blue", "red"], 100, seed=1)
    write_colours("odd", ["green"], 20, strength=120)
    for flags in (
        ["m.tflite", "--unknown"],
        ["saved", "--unknown", "--format", "savedmodel"],
        ["plain.tflite"],
    ):
        cli.main(["export", "run", "--out", *flags])
    printed = capsys.readouterr().out
    assert f"accuracy {read_result(Path('run'))['test_accuracy']:.1%}" in printed and " ms " in printed

    def unknown(model, folder):
        return [row["unknown"] for row in run_json(capsys, "predict", model, folder)["predictions"]]

    own = unknown("run", "new")
    assert 0 < np.mean(own) <= 0.08 and all(unknown("run", "odd"))
    for export in ("m.tflite", "saved"):
        assert unknown(export, "new") == own and all(unknown(export, "odd"))
    assert set(unknown("plain.tflite", "odd")) == {None}
    assert run_json(capsys, "evaluate", "m.tflite", "--dataset", "new")["unknown_share"] == np.mean(own)


def test_evaluate_equals_stock_keras_and_says_what_flatters(small, capsys):
    train(*small, "--out", "run")
    files = sorted(write_stripes(Path("new"), 90, seed=1).glob("[bc]/*"))
    shutil.move("new/b", "new/B")
    shutil.move("new/a", "new/other")
    x = np.stack([Image.open(str(file).replace("/b/", "/B/")) for file in files]).astype("float32")
    right = np.argmax(keras.models.load_model("run/model.keras")(x), 1) == np.repeat([1, 2], 30)
    found = run_json(capsys, "evaluate", "run", "--dataset", "new")
    assert found["accuracy"] == found["balanced_accuracy"] == pytest.approx(right.mean())
    assert (found["examples"], found["unscored_examples"], found["seen_examples"]) == (60, 30, 0)
    assert found["split"] == "those of the 90 that can be scored"
    assert "does not know other" in Path("evaluation.html").read_text()
    assert "flatters" in run_json(capsys, "evaluate", "run", "--dataset", small[1])["warnings"][0]
    assert "knows none" in fails(
        capsys, cli.main, "evaluate", "run", "--dataset", write_colours("c", ["red"], 2)
    )


def test_a_litert_file_runs_without_tensorflow_even_as_the_release_wrote_it(small, capsys):
    train(*small, "--out", "run")
    cli.main(["export", "run", "--out", "m.tflite"])
    Path("m.about.json").unlink()
    program = """
import sys
from elastic_keras import cli
cli.main(["predict", "m.tflite", "stripes/a/0.png"])
cli.main(["evaluate", "m.tflite", "--dataset", "run/splits.csv"])
assert not {"tensorflow", "keras"} & set(sys.modules)
"""
    printed = subprocess.run(
        [sys.executable, "-c", program], check=True, stdout=subprocess.PIPE, text=True
    ).stdout
    assert f"{read_result(Path('run'))['test_accuracy']:.1%}" in printed
    Path("m.tflite").write_bytes(b"<html>")
    assert "is damaged" in fails(capsys, cli.main, "predict", "m.tflite", "stripes/a/0.png")


def test_an_update_keeps_copies_out_of_its_test_images_and_does_not_overrate_a_lone_photo(small):
    train(*small, "--dataset", write_colours("photos", ["blue", "red"], 40), "--out", "run")
    for path in Path("photos").glob("*/*"):
        Path("again", path.parent.name).mkdir(parents=True, exist_ok=True)
        Image.open(path).save(Path("again", path.parent.name, path.name), compress_level=0)
    cli.main(["update", "run", "--dataset", "again", "--out", "twice"])
    tested = [Path(row["path"]).parts[-2:] for row in rows_of("run", "test")]
    assert sorted(Path(row["path"]).parts[-2:] for row in rows_of("twice", "test")) == sorted(2 * tested)
    cli.main(["update", "run", "--dataset", write_colours("lone", ["green"], 1), "--out", "lone-run"])
    result = read_result(Path("lone-run"))
    assert result["update"]["classes"][2]["estimated_after"] == 0 and "too few" in result["warnings"][0]
