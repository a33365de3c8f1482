"""Checkpoints, --resume and --plan. An unbroken run is the independent answer."""

import errno
import itertools
import os
import random
import shutil
import signal
import zipfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import RECIPES, fails, run_json, train, weights_of, write_model, write_stripes
from PIL import Image

from elastic_keras import ElasticError, ElasticWarning, cli
from elastic_keras.data.decode import ImageFile
from elastic_keras.features import cache
from elastic_keras.heads import streaming
from elastic_keras.planning import profiles
from elastic_keras.recipes import one_pass, problem
from elastic_keras.runs.results import read_result
from elastic_keras.session.checkpoints import Checkpoints
from elastic_keras.session.session import Session

FIXTURES = Path(__file__).parents[1] / "fixtures"


def stop_at(count, flags, number=signal.SIGTERM):
    """Run, and send a real signal just before the given safe point. False if the run finished first."""
    calls, original = itertools.count(1), Session.safe_point

    def safe_point(session):
        if next(calls) == count:
            signal.raise_signal(number)
        original(session)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Session, "safe_point", safe_point)
        try:
            train(*flags)
        except SystemExit as stop:
            assert stop.code == 128 + number
            return True
    return False


def refusal(capsys, *flags):
    return fails(capsys, lambda argv: train(*argv), *flags)


@pytest.mark.slow
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_planned_run_equals_its_original_however_often_it_is_stopped(small, restless, recipe, monkeypatch):
    broken = small[1] / "a" / "3.png"
    broken.write_bytes(broken.read_bytes()[:100])  # it fails only when decoded
    flags = [*small, *RECIPES[recipe]]
    train(*flags, "--out", "first")
    first = read_result(Path("first"))
    assert any(s["joined"] for s in first["selections"]) and first["backbone_tensors_trained"]

    monkeypatch.setattr(cache, "_MOST_MEMORY", 10_000)  # some tables go to disk
    again = [*flags, "--plan", "first", "--out", "second", "--resume"]
    stops = list(
        itertools.takewhile(lambda count: stop_at(count, again), (5 * 2**n for n in itertools.count()))
    )
    second = read_result(Path("second"))
    assert len(stops) >= 3 and weights_of("second") == weights_of("first")
    for field, key in (("selections", "positions"), ("history", "train_loss"), ("rounds", "steps")):
        assert [row.get(key) for row in second[field]] == [row.get(key) for row in first[field]]
    written = ["images.npz", "model.keras", "report.html", "result.json", "splits.csv"]
    assert sorted(os.listdir("second")) == written


@pytest.mark.slow
def test_a_run_that_keeps_sums_resumes_to_the_same_weights(small, monkeypatch):
    for name, rows in (("PILOT", 16), ("_TUNED", 32)):
        monkeypatch.setattr(one_pass, name, rows)
    monkeypatch.setattr(problem, "PILOT", 16)
    monkeypatch.setattr(streaming, "MOST_ROWS", 40)
    broken = small[1] / "a" / "3.png"
    broken.write_bytes(broken.read_bytes()[:100])
    train(*small, "--out", "first")
    again = [*small, "--out", "second", "--resume"]
    assert sum(1 for _ in iter(lambda: stop_at(3, again), False)) >= 4
    assert weights_of("second") == weights_of("first") and read_result(Path("second"))["train_examples"] > 100


@pytest.mark.slow
def test_resuming_keeps_the_features_and_the_time_spent(small, monkeypatch, capsys):
    flags = [*small, "--budget", "1h", "--num_epochs", 1, "--resume"]  # without --out, it finds its folder
    assert stop_at(8, flags, signal.SIGINT) and "--resume" in capsys.readouterr().err
    [folder] = Path("runs").iterdir()
    store = Checkpoints(folder / "checkpoints")
    parts = store.read().parts
    parts["session"]["phases"]["reading"] += 3000
    store.write(parts)

    reads, read = [], ImageFile.__call__
    monkeypatch.setattr(ImageFile, "__call__", lambda self: (reads.append(self.path), read(self))[1])
    assert stop_at(6, flags)  # the end of the first pass, which is 14 batches of 8
    # Beside the rest of the pass: the split, the sample that reading is timed on, and batches for tracing.
    assert len(reads) <= 120 + 107 - 8 * 8 + 2 * 12 + 3 * 8
    train(*flags)
    result = read_result(folder)
    assert 3000 < result["train_seconds"] < 3600 and result["rounds"][0]["planned_seconds"] < 600


def test_a_dropped_connection_writes_a_checkpoint_unless_under_nohup(small):
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    try:
        assert stop_at(2, [*small, "--out", "dropped"], signal.SIGHUP) and list(Path().glob("*/*/*.zip"))
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        assert not stop_at(2, small, signal.SIGHUP)
    finally:
        signal.signal(signal.SIGHUP, before)


@pytest.mark.slow
def test_damage_costs_only_what_was_damaged(small, capsys):
    flags = [*small, *RECIPES["fast"]]
    train(*flags, "--out", "first")
    again = [*flags, "--plan", "first", "--out", "second", "--resume"]
    assert stop_at(60, again) and stop_at(3, again)
    newest = max(Path("second/checkpoints").glob("*.zip"))
    newest.write_bytes(newest.read_bytes()[:-500])
    for table in Path("second/checkpoints").glob("*/*.rows"):
        table.write_bytes(table.read_bytes()[::-1])
    capsys.readouterr()
    train(*again)
    printed = capsys.readouterr().err
    assert f"{newest} is damaged" in printed and "Resuming" in printed and "Computing them again" in printed
    assert weights_of("second") == weights_of("first")


def test_what_has_changed_is_refused_by_name(small, capsys):
    flags = [*small, "--rho", 0.001, "--out", "run"]
    assert stop_at(2, flags)
    assert "Add --resume" in refusal(capsys, *flags)
    flags.append("--resume")
    assert "--seed was 0, is now 1" in refusal(capsys, *flags, "--seed", 1)
    image, model = small[1] / "b" / "1.png", small[3]
    for path, change, message in (
        (image, lambda: Image.new("RGB", (8, 8)).save(image), "images of 'b' have changed"),
        (image, image.unlink, "images of 'b' were 36, are now 35"),
        (model, lambda: write_model(model), "different weights"),
    ):
        content = path.read_bytes()
        change()
        assert message in refusal(capsys, *flags)
        path.write_bytes(content)

    train(*flags)
    finished = Path("run/result.json").read_bytes()
    train(*flags)
    assert "already finished" in capsys.readouterr().err and Path("run/result.json").read_bytes() == finished
    assert "--rho was 0.001, is now 0.5" in refusal(capsys, *flags, "--rho", 0.5)
    assert "batch size was 8, is now 4" in refusal(capsys, *small, "--plan", "run", "--batch_size", 4)
    assert "did not record plans" in refusal(capsys, *small, "--plan", FIXTURES / "run_v1")


def test_two_live_runs_cannot_share_a_folder(small, monkeypatch, capsys):
    errors, flags = [], [*small, "--rho", 0.001, "--out", "run", "--resume"]
    monkeypatch.setattr(Session, "safe_point", lambda _: errors or errors.append(refusal(capsys, *flags)))
    train(*flags)
    assert "Another live run" in errors[0] and Path("run/result.json").exists()


def test_a_full_disk_is_named_early_and_loses_nothing_later(small, monkeypatch, capsys):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    flags = [*small, "--rho", 0.001, "--out", "run", "--resume"]
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
        assert "has 1 MB free" in refusal(capsys, *flags) and not Path("run").exists()
    with monkeypatch.context() as patch:
        patch.setattr("keras.saving.save_model", full)
        assert "training is not lost" in refusal(capsys, *flags)
    monkeypatch.setattr("elastic_keras.recipes.local.train", None)
    train(*flags)
    assert read_result(Path("run"))["test_examples"] == 13
    Path("file").touch()
    assert "Cannot write to" in refusal(capsys, *small, "--out", "file/run")


def test_a_checkpoint_stores_only_what_changed(tmp_path):
    store, constant = Checkpoints(tmp_path), np.arange(100_000.0)
    for step in range(5):
        store.write({"part": {"constant": constant, "moving": np.full(3, step), "step": step}})
    assert store.numbers() == [5, 4, 1]
    assert zipfile.ZipFile(tmp_path / "save-000005.zip").namelist() == ["part/moving.npy", "state.json"]
    found = Checkpoints(tmp_path).read().parts["part"]
    assert found["step"] == found["moving"][0] == 4 and np.array_equal(found["constant"], constant)


def test_any_damage_to_a_checkpoint_gives_it_whole_or_the_one_before(tmp_path):
    store, rng = Checkpoints(tmp_path), random.Random(0)
    for step in (1, 2):
        store.write({"part": {"values": np.full(20, step), "step": step}})
    path, steps = tmp_path / "save-000002.zip", []
    whole = path.read_bytes()
    with pytest.warns(ElasticWarning, match="is damaged"):
        for place in rng.sample(range(len(whole)), 200):
            path.write_bytes(
                whole[:place] + bytes([whole[place] ^ 1 << rng.randrange(8)]) + whole[place + 1 :]
            )
            found = Checkpoints(tmp_path).read().parts["part"]
            assert found["values"].tolist() == [found["step"]] * 20
            steps.append(found["step"])
    assert steps.count(1) > 100
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("state.json", '{"format_version": 99}')
    with pytest.raises(ElasticError, match="Upgrade"):
        Checkpoints(tmp_path).read()


def test_a_version_2_checkpoint_from_inside_a_view_resumes(instant_profile, capsys):
    shutil.copytree(FIXTURES / "checkpoint_v2", "run")
    flags = ["--dataset", "digits", "--max_per_class", 12, "--model", FIXTURES / "small.keras"]
    train(*flags, "--budget", "1h", "--num_epochs", 1, "--out", "run", "--resume")
    printed, rungs = capsys.readouterr().err, read_result(Path("run"))["rungs"]
    assert "Resuming" in printed and "One pass:" not in printed and "Computing them again" not in printed
    assert rungs[0]["estimated_accuracy"] == read_result(FIXTURES / "run_v4")["estimated_accuracy"]
    assert rungs[1]["name"] == "shifted images"


def test_a_version_3_checkpoint_from_inside_a_round_resumes(instant_profile, capsys):
    shutil.copytree(FIXTURES / "checkpoint_v3", "run")
    flags = ["--dataset", "digits", "--max_per_class", 12, "--model", FIXTURES / "small.keras"]
    train(*flags, "--budget", "1h", "--num_epochs", 2, "--out", "run", "--resume")
    printed, resumed, unbroken = (
        capsys.readouterr().err,
        *map(read_result, (Path("run"), FIXTURES / "run_v5")),
    )
    assert "Resuming" in printed and "One pass:" not in printed and Path("run/head.npz").exists()
    assert resumed["rungs"][0]["estimated_accuracy"] == unbroken["rungs"][0]["estimated_accuracy"]
    assert resumed["rungs"][-1]["name"] == "elastic rounds"


def test_a_version_5_run_and_its_export_answer_alike_and_the_run_can_be_updated(tmp_path, capsys):
    photos = write_stripes(tmp_path / "stripes", 30)
    run, export = (
        run_json(capsys, "predict", FIXTURES / name, photos)["predictions"]
        for name in ("run_v5", "export_v1/digits.tflite")
    )
    assert [row["top"][0]["class"] for row in run] == [row["top"][0]["class"] for row in export]
    assert all(row["unknown"] for row in run + export)
    cli.main(["update", str(FIXTURES / "run_v5"), "--dataset", str(photos), "--out", "more"])
    classes = read_result(Path("more"))["update"]["classes"]
    assert [(row["name"], row["examples_before"]) for row in classes[9:11]] == [("9", 12), ("a", 0)]


def test_stored_files_of_every_version_open(instant_profile):
    versions = range(1, profiles.FORMAT_VERSION + 1)
    for version in versions:
        profile = profiles.load(FIXTURES / f"profile_v{version}.json")
        assert profile.yardstick() > 0 and bool(profile.telemetry) == (version >= 2)
        assert profile.pieces == 1 and bool(profile.bfloat16) == (version >= 3)
    cli.main(["report", *map(str, sorted(FIXTURES.glob("run_v*"))), "--out", "all.html"])
    assert "did not record its phases" in Path("all.html").read_text()

    shutil.copytree(FIXTURES / "checkpoint_v1", "run")
    done = Checkpoints(Path("run/checkpoints")).read().parts["spell"]["steps"]
    flags = [
        "--dataset",
        "digits",
        "--max_per_class",
        12,
        "--recipe",
        "paper",
        "--num_epochs",
        2,
        "--rho",
        0.9,
    ]
    calls = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Session, "safe_point", lambda _: calls.append(1))
        train(*flags, "--model", FIXTURES / "small.keras", "--out", "run", "--resume")
    assert done and done + len(calls) == 2 * 30 and len(read_result(Path("run"))["history"]) == 2
