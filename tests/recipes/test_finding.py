"""Finding objects, from the command to an export."""

import itertools
import re
import signal
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock, Mock

import keras
import numpy as np
import pytest
import scenes
import tensorflow as tf
from helpers import fails, made_up_profile, train, weights_of
from PIL import Image

import elastic_keras as ek
from elastic_keras.backbones import build
from elastic_keras.common import tiles
from elastic_keras.common.geometry import Size
from elastic_keras.graph.anatomy import dissect
from elastic_keras.heads.head import HeldOut
from elastic_keras.kernels.folding import folded_copy
from elastic_keras.networks.place_model import PlaceModel
from elastic_keras.recipes.finding import planning
from elastic_keras.recipes.finding.planning import Planner
from elastic_keras.recipes.finding.trainee import Cut
from elastic_keras.recipes.finding.windows import Windows
from elastic_keras.recipes.options import Options
from elastic_keras.runs.results import read_result
from elastic_keras.session.session import Session

GUIDE = Path(__file__).parents[2] / "docs" / "detection.md"


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """It has the data, the backbone, and a run of one pass."""
    home = tmp_path_factory.mktemp("finding")
    scenes.write(home / "data", train=scenes.scenes(40, 0), test=scenes.scenes(30, 1))
    scenes.backbone().save(home / "own.keras")
    train("--dataset", home / "data", "--model", home / "own.keras", "--out", home / "run")
    return home


def assert_finds(model, images, objects, within=5):
    """Nine in ten, with hardly a false one."""
    answers = model.predict(list(images))
    right = [
        any(o["class"] == name and np.allclose(o["box"], box, atol=within) for o in answer["objects"])
        for answer, expected in zip(answers, objects, strict=True)
        for name, *box in expected
    ]
    assert np.mean(right) >= 0.9 and sum(len(answer["objects"]) for answer in answers) <= 1.1 * len(right)


def test_one_pass_finds_the_objects_in_their_own_pixels(home):
    result = read_result(home / "run")
    assert result["task"] == "detection" and result["test_f1"] > 0.9 and len(result["thresholds"]) == 2
    images, objects = scenes.scenes(10, 2)
    twice = [[(name, *(2 * edge for edge in box)) for name, *box in found] for found in objects]
    assert_finds(ek.load(home / "run"), images.repeat(2, axis=1).repeat(2, axis=2), twice, within=10)


def test_an_update_adds_a_class_as_one_pass_over_everything_would(home):
    everything = ("bar", "dot", "tile")
    old, new, test = scenes.scenes(40, 0), scenes.scenes(30, 3, everything), scenes.scenes(12, 4, everything)
    both = np.concatenate([old[0], new[0]]), old[1] + new[1]
    train(
        "--dataset",
        scenes.write("all", train=both, test=test),
        "--model",
        home / "own.keras",
        "--out",
        "once",
    )
    updated = ek.load(home / "run").update(scenes.write("new", train=new, test=test), "updated")
    assert updated.class_names == ["bar", "tile", "dot"]
    assert_finds(updated, *test)
    found, expected = (
        keras.saving.load_model(f"{run}/model.keras")(test[0])["objects"] for run in ("updated", "once")
    )
    assert (
        np.corrcoef(np.ravel(np.take(found, [0, 2, 1], axis=-1)), np.ravel(expected[..., :3]))[0, 1] > 0.9999
    )
    np.testing.assert_allclose(found[..., 3:], expected[..., 3:], atol=0.01)


def test_points_are_counted_and_stay_points(home):
    images, objects = scenes.scenes(30, 5)
    points = [[(name, (a + c) / 2, (b + d) / 2) for name, a, b, c, d in found] for found in objects]
    model = ek.load(ek.adapt(scenes.backbone(), (images[:24], points[:24])).save("points"))
    assert_finds(model, images[24:], [[(*point, *point[1:]) for point in found] for found in points[24:]])
    [left, top, right, bottom] = model.predict(images[:4])[0]["objects"][0]["box"]
    assert (left, top) == (right, bottom)


def test_one_image_with_boxes_is_too_few(home, capsys):
    images, objects = scenes.scenes(5, 0)
    data = scenes.write("few", train=(images, [objects[0], [], [], [], []]), test=scenes.scenes(2, 1))
    flags = ["--dataset", data, "--model", home / "own.keras"]
    assert "at least two training images" in fails(capsys, lambda argv: train(*argv), *flags)


@pytest.mark.parametrize(
    ("flags", "fix"),
    [
        (["--task", "detection", "--recipe", "paper"], "Leave out --recipe paper"),
        (["--train_type", "full_training"], "state --task detection"),
    ],
)
def test_the_paper_recipe_is_refused_with_the_fix_that_suits_the_flags(home, capsys, flags, fix):
    assert fix in fails(capsys, lambda argv: train(*argv), "--dataset", home / "data", *flags)


@pytest.mark.parametrize("quantize", [None, "int8"])
def test_the_guides_lines_turn_an_export_into_the_boxes_that_predict_gives(home, quantize):
    exported = ek.load(home / "run").export("cells.tflite", quantize=quantize)
    assert abs(exported.scores["map50"] - read_result(home / "run")["test_map50"]) < 0.02
    Image.fromarray(scenes.scenes(1, 8)[0][0]).resize((150, 90)).save("photo.png")
    [lines] = re.findall(r"```python\n(.*?)```", GUIDE.read_text("utf-8"), re.DOTALL)
    scope = {}
    exec(lines, scope)
    [answer] = ek.load("cells.tflite").predict("photo.png")
    assert [name for name, _ in scope["objects"]] == [found["class"] for found in answer["objects"]] != []
    np.testing.assert_allclose(
        [box for _, box in scope["objects"]], [o["box"] for o in answer["objects"]], atol=0.1
    )


def test_a_large_image_is_taken_in_tiles_by_a_run_its_update_and_its_export(monkeypatch):
    monkeypatch.setattr(build, "build_classifier", lambda _, __, size, ___: scenes.backbone((*size, 3)))
    monkeypatch.setattr(tiles, "_MOST_WHOLE_PIXELS", 100**2)
    monkeypatch.setattr(tiles, "_MOST_TILE_SIDE", 160)
    first, more, test = (scenes.scenes(4, seed, shape=(256, 352, 3)) for seed in range(3))
    named = ["--model", "mobilenetv3_small", "--weights", "none", "--input_size", 300]
    train("--dataset", scenes.write("first", train=first, test=test), *named, "--out", "run")
    assert read_result(Path("run"))["settings"]["tiles"] == [2, 3]
    updated = ek.load("run").update(scenes.write("more", train=more), "updated")
    assert keras.saving.load_model("updated/model.keras").input_shape == (None, 160, 160, 3)
    updated.export("tiles.tflite", quantize="uint8")
    assert_finds(ek.load("tiles.tflite"), *test)


def test_folding_normalisations_away_keeps_the_function():
    model = scenes.backbone()
    copy, gains = folded_copy(model)
    images, _ = scenes.scenes(2, 0)
    np.testing.assert_allclose(copy(images), model(images), atol=1e-4)
    assert len(gains) == 3 and len(copy.layers) == len(model.layers) - 3


def planner_for(options, seconds, share_ahead=0):
    """With a `share_ahead`, there is a cut behind that share of the layers."""
    anatomy = dissect(scenes.backbone(), tf.TensorSpec([4, *scenes.SHAPE]))
    count = len(anatomy.tensors)
    problem = SimpleNamespace(
        profile=lambda: made_up_profile(anatomy),  # with a second for each step
        session=SimpleNamespace(seconds_left=lambda: seconds),
        options=options,
        trainable_depth=lambda: None,
    )
    cuts = [Cut("the input", [], count, frozenset())]
    if ahead := anatomy.layers[: round(share_ahead * len(anatomy.layers))]:
        cuts.append(Cut("inner", [keras.Input([8])], count, frozenset(map(id, ahead))))
    images = MagicMock(__len__=lambda _: 40, reading_seconds=SimpleNamespace(again=0))
    trainee = SimpleNamespace(
        problem=problem,
        anatomy=replace(anatomy, trace_seconds=0.1),
        optimizer=keras.optimizers.Adam,
        windows=Windows(images, tiles.Tiles(Size(64, 64)), [], 0),
        cuts=cuts,
        rate=options.learning_rate or 0.001,
        usual_rate=0.001,
    )
    return Planner(trainee, held=1, capacity=10**6)


@pytest.mark.parametrize(
    ("scheme", "seconds", "probes"),
    [
        ("elastic_training_loss_drop", 25, 0),
        ("elastic_training_loss_drop", 200, 1),
        ("elastic_training", 200, 0),
    ],
)
def test_importance_is_probed_only_if_asked_for_and_if_most_of_the_time_is_left(scheme, seconds, probes):
    probe = Mock(side_effect=lambda among: np.ones(len(among)))
    plan = planner_for(Options(train_type=scheme), seconds).later(2, probe)
    assert probe.call_count == probes and sum(plan.phases.values()) <= seconds


@pytest.mark.parametrize(("stated", "rate"), [(None, 0.003), (0.005, 0.003), (0.0001, 0.0003)])
def test_a_stated_rate_can_only_lower_that_of_the_first_round(stated, rate):
    assert planner_for(Options(learning_rate=stated), 200).warm_up().rate == pytest.approx(rate)


def test_a_round_caches_only_where_that_saves_time_and_uses_each_window_several_times():
    early, late = (planner_for(Options(), 10_000, share).later(2, None) for share in (0.2, 0.8))
    assert early.cut == 0 and early.phases["caching"] == 0
    assert late.cut == 1 and 40 <= late.windows <= 4 * late.steps / 3


def stopped_at(count, flags):
    """False if the run finished before that safe point."""
    calls, original = itertools.count(1), Session.safe_point

    def safe_point(session):
        if next(calls) == count:
            session.stop_signal = signal.SIGTERM
        original(session)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Session, "safe_point", safe_point)
        try:
            train(*flags)
        except SystemExit:
            return True
    return False


@pytest.mark.slow
def test_rounds_train_selected_tensors_resume_and_can_be_updated(home, instant_profile, monkeypatch):
    monkeypatch.setattr(HeldOut, "beats", lambda *_: True)
    monkeypatch.setattr(HeldOut, "score", lambda *_: 0.5)  # or there would be nothing left to gain
    monkeypatch.setattr(planning, "_LEAST_SAVED", 0)  # or so small a backbone would get no cache
    flags = [
        "--dataset",
        home / "data",
        "--model",
        home / "own.keras",
        "--batch_size",
        4,
        "--learning_rate",
        0.004,
    ]
    flags += ["--num_epochs", 20, "--budget", "150s"]  # the made-up profile has a second for each step
    train(*flags, "--out", "first")
    result = read_result(Path("first"))
    warm_up, deeper = result["rounds"]
    assert warm_up["cache_mb"] and warm_up["tensors_behind_cut"] < deeper["tensors_behind_cut"]
    assert 0 < result["backbone_tensors_trained"] <= 6 and result["test_map50"] > 0.9

    again = [*flags, "--plan", "first", "--out", "second", "--resume"]
    assert stopped_at(200, again)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):  # after the last checkpoint
        patch.setattr(PlaceModel, "save", lambda *_: sys.exit())
        train(*again)
    train(*again)
    assert weights_of("second") == weights_of("first")

    everything = ("bar", "dot", "tile")
    updated = ek.load("first").update(scenes.write("new", train=scenes.scenes(30, 3, everything)), "updated")
    assert_finds(updated, *scenes.scenes(12, 4, everything))
