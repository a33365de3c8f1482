"""A score is about images that the model has not met, nor their near-copies, nor their group."""

import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
from colours import COLOURS, next_frame, rows_of, write_colours, write_rows
from helpers import fails, run_json, train, write_spots
from PIL import Image
from results import read_result

import elastic_keras as ek
from elastic_keras import cli
from elastic_keras.heads import streaming
from elastic_keras.recipes import one_pass, problem
from elastic_keras.runs import saving

pytestmark = pytest.mark.filterwarnings("ignore::elastic_keras.ElasticWarning")
THREE = ["blue", "green", "red"]


@pytest.fixture(params=["few", pytest.param("many", marks=pytest.mark.slow)])
def any_size(request, monkeypatch):
    """With 'many', these tests' images are more than the head can solve for at once."""
    if request.param == "many":
        monkeypatch.setattr(streaming, "MOST_ROWS", 60)
        monkeypatch.setattr(streaming, "JUDGED", 40)
        monkeypatch.setattr(one_pass, "PILOT", 40)
        monkeypatch.setattr(problem, "PILOT", 40)
        monkeypatch.setattr(one_pass, "_TUNED", 60)
        monkeypatch.setattr(one_pass, "MOST_TUNED", 60)
    return request.param


def update(run, out, *flags):
    cli.main(["update", run, "--out", out, *map(str, flags)])
    return read_result(Path(out))


def copy_to(folder, label, path):
    Path(folder, label).mkdir(parents=True, exist_ok=True)
    return shutil.copy(path, Path(folder, label, f"from-{Path(path).parent.name}-{Path(path).name}"))


def test_teaching_the_reports_mistakes_does_not_flatter(small, any_size, capsys):
    train(*small, "--dataset", write_colours("photos", THREE, 150, strength=8), "--out", "first")
    first = read_result(Path("first"))
    for mistake in first["mistakes"]:
        copy_to("fixes", first["class_names"][mistake["label"]], mistake["file"])
    second = update("first", "second", "--dataset", "fixes")
    taught = len(first["mistakes"])
    assert second["update"]["taught_examples"] == taught > 5
    assert second["train_examples"] == first["train_examples"] + taught
    assert second["test_examples"] == second["update"]["compared_examples"] == first["test_examples"]
    assert second["update"]["test_before"] == first["test_accuracy"] < 0.9
    assert second["test_accuracy"] == pytest.approx(first["test_accuracy"], abs=0.08)
    again = run_json(capsys, "evaluate", "second", "--dataset", "second/splits.csv")
    assert (again["accuracy"], again["seen_examples"]) == (second["test_accuracy"], taught)

    train("--model", "second", "--dataset", "photos", "--out", "third")
    assert read_result(Path("third"))["test_examples"] == 0  # those not taught are right by construction


def test_taught_mistakes_neither_flatter_an_export_nor_become_the_whole_test(small):
    train(*small, "--dataset", write_colours("photos", THREE, 60, strength=8), "--out", "first")
    first = read_result(Path("first"))
    for mistake in first["mistakes"]:
        copy_to("fixes", first["class_names"][mistake["label"]], mistake["file"])
    second = update("first", "second", "--dataset", "fixes")
    exported = ek.load("second").export("m.tflite")
    assert exported.scores["accuracy"] == pytest.approx(second["test_accuracy"])

    shutil.rmtree("photos")
    third = update("second", "third", "--rename", "red", "ruby")
    assert second["update"]["taught_examples"] > 2 and third["test_examples"] == 0
    assert any("moved, changed or deleted" in warning for warning in third["warnings"])


def test_a_taught_image_is_scored_without_its_group(small, any_size):
    """Three test images are the only ones of a new class, which a head without all three cannot name."""
    write_colours("photos", ["blue", "red"], 60, strength=40)
    write_colours("photos", ["green"], 3, strength=90)
    rows = [(path, path.parent.name, "train", "") for path in sorted(Path("photos").glob("[br]*/*"))]
    rows += [(path, "blue", "test", "one plant") for path in sorted(Path("photos/green").iterdir())]
    titles = "path", "label", "split", "group"
    train(*small, "--dataset", write_rows("all.csv", [titles, *rows]), "--balance", "off", "--out", "first")
    fixes = write_rows("fixes.csv", [("path", "label"), *((row[0], "green") for row in rows[-3:])])
    second = update("first", "second", "--dataset", fixes)
    assert (second["test_examples"], second["test_accuracy"]) == (3, 0)
    assert {row["top"][0]["class"] for row in ek.load("second").predict("photos/green")} == {"green"}


@pytest.mark.slow
def test_next_frames_and_the_same_people_go_where_their_relations_are(small, any_size, capsys):
    def table(name, folder):
        files = sorted(Path(folder).glob("*/*"))
        rows = [(path, path.parent.name, f"person {path.stem.split('-')[1]}") for path in files]
        return write_rows(name, [("path", "label", "group"), *rows])

    train(*small, "--dataset", table("early.csv", write_colours("early", THREE, 40)), "--out", "first")
    update("first", "second", "--dataset", table("late.csv", write_colours("late", THREE, 60, seed=1)))
    people = {split: {row["group"] for row in rows_of("second", split)} for split in ("train", "test")}
    assert not people["train"] & people["test"] and len(people["train"] | people["test"]) == 60
    assert {row["group"] for row in rows_of("first", "test")} < people["test"]

    split_of = {}
    for number, row in enumerate(rows_of("second")[::3]):
        frame = next_frame(row["path"], Path("frames", row["label"], f"{number}.png").absolute())
        split_of[str(frame)] = row["split"]
    seen = run_json(capsys, "evaluate", "second", "--dataset", "frames")
    trained = list(split_of.values()).count("train")
    assert (seen["seen_examples"], seen["examples"]) == (trained, len(split_of) - trained)
    update("second", "third", "--dataset", "frames")
    assert split_of.items() <= {row["path"]: row["split"] for row in rows_of("third")}.items()


def test_evaluate_gives_no_score_for_what_was_met_even_with_an_export_or_an_old_run(small, capsys):
    train(*small, "--dataset", write_colours("photos", THREE, 20), "--out", "run")
    trained = rows_of("run", "train")
    for number, row in enumerate(trained):
        next_frame(row["path"], Path("again", row["label"], f"{number}.png"))
    cli.main(["export", "run", "--out", "m.tflite"])

    def found(model):
        scores = run_json(capsys, "evaluate", model, "--dataset", "again")
        return scores["seen_examples"], scores["examples"], scores["accuracy"]

    assert found("run") == found("m.tflite") == (len(trained), 0, None)
    Path("run/images.npz").write_bytes(b"PK")
    assert "images.npz is damaged" in fails(capsys, cli.main, "evaluate", "run", "--dataset", "again")
    Path("run/images.npz").unlink()
    assert found("run") == (len(trained), 0, None)


@pytest.mark.slow
def test_evaluating_again_after_teaching_its_mistakes_does_not_flatter(small, capsys):
    train(*small, "--dataset", write_colours("photos", THREE, 100, strength=8), "--out", "first")
    before = run_json(capsys, "evaluate", "first", "--dataset", write_colours("later", THREE, 25, 1, 8))
    for mistake in before["mistakes"]:
        copy_to("fixes", before["class_names"][mistake["label"]], mistake["file"])
    update("first", "second", "--dataset", "fixes")
    after = run_json(capsys, "evaluate", "second", "--dataset", "later")
    assert after["examples"] == 75 and after["accuracy"] < before["accuracy"] + 0.1 < 1


@pytest.mark.slow
def test_a_correction_lasts_and_a_worse_model_is_called_so(small, any_size, capsys):
    train(*small, "--dataset", write_colours("photos", THREE, 40, strength=30), "--out", "first")
    blues = [row["path"] for row in rows_of("first", "train") if row["label"] == "blue"][:28]
    fixes = write_rows("fixes.csv", [("path", "label"), *((path, "red") for path in blues)])
    second = update("first", "second", "--dataset", fixes)
    assert second["update"]["test_after"] < second["update"]["test_before"]
    assert any("worse than its parent" in warning for warning in second["warnings"])
    assert "stay corrected" in fails(capsys, cli.main, "update", "second", "--dataset", "photos")

    third = update("second", "third", "--dataset", write_colours("photos", ["green"], 10, seed=1))
    assert {row["label"] for row in rows_of("third") if row["path"] in blues} == {"red"}
    assert third["update"]["classes"][2]["examples_after"] == second["update"]["classes"][2]["examples_after"]
    assert third["update"]["taught_examples"] == 0


@pytest.mark.slow
def test_a_label_that_a_table_does_not_mention_is_unknown(small, any_size, capsys):
    _, _, truth = write_spots(Path("spots"), "multilabel", 300)

    def table(name, rows, columns):
        titles = ["path", *np.array(["b", "g", "r"])[columns]]
        return write_rows(name, [titles, *([f"spots/{row}.png", *truth[row, columns]] for row in rows)])

    train(*small, "--dataset", table("old.csv", range(100), [0, 1]), "--task", "multilabel", "--out", "first")
    update("first", "second", "--dataset", table("new.csv", range(50, 200), [2]))
    labels = run_json(
        capsys, "evaluate", "second", "--dataset", table("fresh.csv", range(200, 300), [0, 1, 2])
    )
    assert [row["name"] for row in labels["labels"] if row["average_precision"] > 0.9] == ["b", "g", "r"]


@pytest.mark.slow
def test_numbers_in_other_units_are_refused(small, capsys):
    train(
        *small,
        "--dataset",
        write_spots(Path("old"), "regression", 80)[0],
        "--task",
        "regression",
        "--out",
        "first",
    )
    _, _, truth = write_spots(Path("new"), "regression", 30, seed=1)
    for factor in (1000, 0.001, 2.2):
        rows = [(f"new/{number}.png", factor * value) for number, [value] in enumerate(truth)]
        table = write_rows("other.csv", [("path", "mass"), *rows])
        assert "other units" in fails(capsys, cli.main, "update", "first", "--dataset", table)
    assert update("first", "second", "--dataset", table, "--same_units")["update"]["new_examples"] > 20


def test_classes_are_removed_renamed_and_merged_for_good(small, capsys):
    train(*small, "--dataset", write_colours("photos", COLOURS, 30, strength=60), "--out", "first")
    flags = "--remove", "Green", "--rename", "blue", "sky", "--merge", "pink", "red"
    second = update("first", "second", *flags)
    assert second["class_names"] == ["sky", "red"]
    assert second["update"]["test_before"] == second["test_accuracy"] == 1
    assert second["train_examples"] == sum(row["label"] != "green" for row in rows_of("first", "train"))
    assert "seen all of these" in fails(capsys, cli.main, "update", "second", "--dataset", "photos")
    third = ek.load("second").update(write_colours("photos", ["blue", "pink"], 10, 1, 60), "third")
    assert third.class_names == ["sky", "red"]
    assert third.evaluate(write_colours("fresh", ["blue", "pink"], 10, 2, 60))["accuracy"] == 1
    for wrong, cause in (
        (["--remove", "grean"], "Did you mean 'green'"),
        (["--merge", "pink", "rde"], "no such class"),
        (["--remove", "red", "--rename", "red", "rose"], "two ways"),
        (["--remove", "red", "--remove", "blue", "--merge", "pink", "green"], "1 class"),
        ([], "Give --dataset"),
    ):
        assert cause in fails(capsys, cli.main, "update", "first", *wrong)


def test_an_update_that_was_cut_short_can_be_run_again(small, monkeypatch):
    train(*small, "--dataset", write_colours("photos", THREE, 10), "--out", "first")
    write_colours("more", THREE, 10, seed=1)

    def cut_short(*_):
        shutil.copytree("second", "as a kill leaves it")
        raise RuntimeError

    with monkeypatch.context() as patch, pytest.raises(RuntimeError):
        patch.setattr(saving, "write_document", cut_short)
        ek.load("first").update("more", "second")
    assert Path("as a kill leaves it/images.npz").exists()
    assert update("first", "as a kill leaves it", "--dataset", "more")["update"]["new_examples"] > 20


@pytest.mark.slow
def test_a_chain_of_updates_never_scores_what_it_learnt_and_ends_like_one_run(small, any_size):
    """`truth` has each file's label and the scene that it shows, kept apart from what any run records."""
    seed = ["few", "many"].index(any_size)
    rng = np.random.default_rng(seed)
    truth = {}
    classes = ["blue", "red"]

    def new_photos(step, names):
        files = sorted(Path(write_colours(f"photos{step}", names, 45, 10 * seed + step, 25)).glob("*/*"))
        return {str(path.absolute()): (path.parent.name, f"{step}-{path.stem}") for path in files}

    def drawn(count):
        return map(str, rng.choice(sorted(truth), count, replace=False))

    def table(step, files, is_grouped):
        truth.update(files)
        rows = [(path, label, scene if is_grouped else "") for path, (label, scene) in files.items()]
        return write_rows(f"{step}.csv", [("path", "label", "group"), *rows])

    train(*small, "--dataset", table(0, new_photos(0, classes), True), "--out", "0")
    kinds = [*rng.permutation(["photos", "copies", "corrections", "class", "taught"]), "photos"]
    kinds.insert(rng.integers(kinds.index("class") + 1, len(kinds) + 1), "removal")
    for step, kind in enumerate(kinds, 1):
        if kind == "removal":
            gone = classes.pop(rng.integers(3))
            truth = {path: facts for path, facts in truth.items() if facts[0] != gone}
            flags = ["--remove", gone]
        elif kind == "copies":
            files = {
                str(next_frame(p, Path(f"copies/{n}.png").absolute())): truth[p]
                for n, p in enumerate(drawn(30))
            }
            flags = ["--dataset", table(step, files, False)]
        elif kind == "corrections":
            files = {path: (rng.choice(classes), truth[path][1]) for path in drawn(10)}
            flags = ["--dataset", table(step, files, False)]
        elif kind == "taught":
            files = {row["path"]: truth[row["path"]] for row in rows_of(str(step - 1), "test")[::4]}
            flags = ["--dataset", table(step, files, False)]
        else:
            classes += ["green"] if kind == "class" else []
            flags = ["--dataset", table(step, new_photos(step, classes), True)]
        result = update(str(step - 1), str(step), *flags)

        rows = rows_of(str(step))
        assert {row["path"]: row["label"] for row in rows} == {path: truth[path][0] for path in truth}, kind
        parts = {}
        for row in rows:
            parts.setdefault(truth[row["path"]][1], set()).add((row["split"], row.get("taught")))
        assert all(len(found) == 1 for found in parts.values()), kind
        assert result["test_examples"] == len(rows_of(str(step), "test")) >= 0.08 * len(rows)

    learnt = [row for row in rows if row["split"] == "train" or row.get("taught") == "yes"]
    assert result["train_examples"] == len(learnt)
    fresh = sorted(Path(write_colours("fresh", classes, 100, 99, 25)).glob("*/*"))
    final = [(row["path"], row["label"], "train", truth[row["path"]][1]) for row in learnt]
    final += [(path, path.parent.name, "test", "") for path in fresh[::20]]
    train(
        *small,
        "--dataset",
        write_rows("final.csv", [("path", "label", "split", "group"), *final]),
        "--out",
        "once",
    )
    x = np.stack([Image.open(path) for path in fresh]).astype("float32")
    chained = keras.models.load_model(f"{step}/model.keras")(x).numpy()[:, np.argsort(result["class_names"])]
    at_once = keras.models.load_model("once/model.keras")(x).numpy()
    assert np.corrcoef(chained.ravel(), at_once.ravel())[0, 1] > 0.98
    assert np.mean(chained.argmax(1) == at_once.argmax(1)) >= 0.97
