import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import av
import numpy as np
import pytest
from clips import Camera, plain, until, write_video
from colours import rows_of
from helpers import fails, run_json, train, write_model
from PIL import Image
from spotter import part, spotter
from watched import watch, watching, write_export

import elastic_keras as ek
from elastic_keras import cli
from elastic_keras.common.geometry import Size
from elastic_keras.deploy.about import About
from elastic_keras.deploy.models import Deployed
from elastic_keras.live import following, keeping
from elastic_keras.live.following import FollowedModel


def states(lines):
    return [line["state"] for line in lines]


def halves(left, right):
    return np.hstack([plain(left, width=32), plain(right, width=32)])


def test_json_has_a_line_for_each_frame_and_text_one_for_each_change(capsys):
    write_video("clip.mp4", "rrgrrbbbb----")
    lines = watch(capsys, write_export(), "clip.mp4")
    assert states(lines) == ["red"] * 7 + ["blue"] * 4 + ["unknown"] * 2
    assert [line["frame"] for line in lines] == list(range(13))
    assert lines[2]["top"][0]["class"] == "green" and lines[9]["unknown"] and lines[2]["seconds"] == 0.2
    cli.main(["watch", "model.tflite", "--source", "clip.mp4"])
    assert capsys.readouterr() == ("0:00.00  red\n0:00.70  blue\n0:01.10  unknown\n", "")
    thinned = watch(capsys, "model.tflite", "clip.mp4", "--every", 2, "--steady", 1)
    assert states(thinned) == ["red", "green", "red", "blue", "blue", "unknown", "unknown"]


def test_each_task_has_its_kind_of_state(capsys):
    write_video("clip.mp4", "yygyybbb")
    several = watch(capsys, write_export(names=["red", "green"], task="multilabel"), "clip.mp4")
    assert states(several) == ["green, red"] * 7 + ["none"] and several[2]["labels"] == ["green"]
    number = watch(capsys, write_export(names=["redness"], task="regression"), "clip.mp4")
    assert list(map(float, states(number))) == pytest.approx([4] * 7 + [-4], abs=0.2)


def test_an_inspection_model_says_good_or_fault_and_doubts_what_is_near_its_threshold(capsys, monkeypatch):
    monkeypatch.setattr(following, "open_deployed", lambda _: spotter())
    shades = [100, 255, 100, 100, 133, 255, 255, 255]
    write_video("clip.mp4", [np.asarray(part((40, 20, 90, 70), shade)) for shade in shades], rate=1)
    lines = watch(capsys, "model", "clip.mp4", "--keep", "kept")
    assert states(lines) == ["good"] * 7 + ["fault"] and lines[1]["fault"]
    assert [line["frame"] for line in lines if line["kept"]] == [4]


def test_a_detector_has_counts_and_its_boxes_are_in_the_whole_frames_pixels(capsys, monkeypatch):
    def serve(x):
        """A car is always there. A green frame shows another, and a blue one perhaps a bus."""
        _, green, blue = x.mean(axis=(0, 1, 2)) > 128
        rows = [[0, 0.9, 0, 0, 0.5, 0.5], [0, 0.9 * green, 0.5, 0.5, 1, 1], [1, 0.55 * blue, 0, 0, 1, 1]]
        return {"finds": np.array([rows], np.float32)}

    model = Deployed(About(["car", "bus"], "detection", [0.5, 0.5]), Size(8, 8), serve, 1)
    monkeypatch.setattr(following, "open_deployed", lambda _: model)
    monkeypatch.setattr(type(model.task), "from_outputs", lambda _, outputs: outputs["finds"])
    write_video("clip.mp4", "rgrgggbbb", rate=1)
    lines = watch(capsys, "model", "clip.mp4", "--crop", "20,8,60,48", "--keep", "kept")
    assert states(lines) == ["1 car"] * 5 + ["2 car"] * 3 + ["1 car, 1 bus"]
    assert lines[1]["counts"] == {"car": 2, "bus": 0} and lines[1]["objects"][1]["box"] == [40, 28, 60, 48]
    assert [line["frame"] for line in lines if line["kept"]] == [6]


def test_a_crop_takes_the_place_of_the_models_own(capsys):
    write_video("clip.mp4", [halves("r", "b")])
    model = write_export(crop=[0.5, 0, 1, 1])
    assert states(watch(capsys, model, "clip.mp4")) == ["blue"]
    assert states(watch(capsys, model, "clip.mp4", "--crop", "0,0,30,48")) == ["red"]
    error = fails(capsys, cli.main, "watch", model, "--source", "clip.mp4", "--crop", "0,0,640,480")
    assert "beyond an image of 64x48" in error


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("model.tflite --source 917", "the camera 917"),
        ("model.tflite --source model.about.json", "is no video"),
        ("missing.tflite --source clip.mp4", "no file missing.tflite"),
        ("rtsp://me:hunter2@127.0.0.1 --source clip.mp4", "MODEL must be"),
        ("model.tflite --source clip.mp4 --mqt mqtt://me:hunter2@127.0.0.1", "unrecognized"),
        ("model.tflite --source clip.mp4 --mqtt me:hunter2@127.0.0.1", "not a valid address"),
        ("model.tflite --source clip.mp4 --mqtt mqtt://127.0.0.1/?password=hunter2", "plain words"),
        ("model.tflite --source clip.mp4 --steady 0", "steady must be"),
        ("model.tflite --source clip.mp4 --keep model.tflite", "another --keep"),
        ("model.tflite --source . --keep kept", "in the folder that is watched"),
    ],
)
def test_bad_input_gets_one_line(words, cause, capsys):
    write_export()
    write_video("clip.mp4", "r")
    [line] = fails(capsys, cli.main, "watch", *words.split()).splitlines()
    assert cause in line and "hunter2" not in line


def test_a_video_that_is_cut_short_is_answered_up_to_there(capsys):
    noise = np.random.default_rng(0).integers(0, 255, (40, 48, 64, 3), np.uint8)
    content = write_video("clip.mp4", noise, movflags="faststart").read_bytes()
    Path("clip.mp4").write_bytes(content[: len(content) // 2])
    with av.open("clip.mp4") as container:
        whole = [packet for packet in container.demux() if packet.size and not packet.is_corrupt]
    with pytest.raises(SystemExit):
        cli.main(["watch", write_export(), "--source", "clip.mp4", "--format", "json"])
    out, err = capsys.readouterr()
    assert len(out.splitlines()) == len(whole) and "cut short" in err and len(err.splitlines()) == 1


def spotted(letter, place, glare=0):
    """A small dark thing at one of four places."""
    pixels = plain(letter) + np.uint8(glare)
    pixels[16:26, 16 * place : 16 * place + 10] = 0
    return pixels


def test_doubtful_and_new_frames_are_kept_once_and_whole(capsys):
    scenes = [
        plain("r"),
        spotted("y", 0),
        spotted("y", 0, 12),
        spotted("y", 2),
        spotted("-", 1),
        spotted("y", 0),
    ]
    write_video("clip.mp4", scenes, rate=1)
    flags = "--keep", "kept", "--crop", "0,0,64,40"
    lines = watch(capsys, write_export(), "clip.mp4", *flags)
    reasons = [line["kept"] and Path(line["kept"]).stem.rpartition("-")[2] for line in lines]
    assert reasons == [None, "doubtful", None, "doubtful", "unknown", None]
    assert np.abs(np.asarray(Image.open(lines[3]["kept"]), int) - scenes[3]).mean() < 4
    watch(capsys, "model.tflite", "clip.mp4", *flags)
    assert len(os.listdir("kept")) == 3


def test_keeping_stops_at_its_limit_or_on_a_full_disk_and_the_frames_go_on(capsys, monkeypatch):
    write_video("clip.mp4", [spotted(letter, place) for letter in "y-" for place in range(4)], rate=1)
    command = ["watch", write_export(), "--source", "clip.mp4", "--format", "json", "--keep"]
    monkeypatch.setattr(keeping, "_RETRY_SECONDS", 0)
    Path("kept").mkdir()
    Path("kept/mine.jpg").write_bytes(bytes(10**4))
    for _ in range(2):
        cli.main([*command, "kept", "--keep_limit", "4KB"])
        out, err = capsys.readouterr()
        sizes = [file.stat().st_size for file in Path("kept").glob("2*")]
        assert 2000 < sum(sizes) <= 4000 and len(out.splitlines()) == 8 and err.count("--keep_limit") == 1
    assert Path("kept/mine.jpg").exists()

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    cli.main([*command, "full"])
    out, err = capsys.readouterr()
    assert len(out.splitlines()) == 8 and err.count("No space left") == 1 and not os.listdir("full")


def test_a_model_is_replaced_only_by_a_whole_one(capsys, monkeypatch):
    monkeypatch.setattr(following, "LOOK_SECONDS", 0.02)
    whole = Path(write_export("first/model.tflite")).read_bytes()
    write_export("second/other.tflite", names=["x", "y"])
    Path("current.tflite").symlink_to("first/model.tflite")
    with FollowedModel("current.tflite") as model:
        first = model.current
        Path("first/model.tflite").write_bytes(whole[: len(whole) // 2])
        until(lambda: "Keeping the old model" in capsys.readouterr().err)
        assert model.current is first and first.on_batch(plain("g", 8, 8)[None])[0].argmax() == 1
        write_export("first/model.tflite", names=["a", "b", "c"])
        until(lambda: model.current.about.class_names == ["a", "b", "c"])
        Path("next").symlink_to("second/other.tflite")
        os.replace("next", "current.tflite")
        until(lambda: model.current.about.class_names == ["x", "y"])


def test_a_service_takes_up_a_new_model_without_a_gap_and_ends_on_sigterm():
    def lines():
        return [json.loads(line) for line in Path("out.txt").read_text().split("\n")[:-1]]

    def add_image():
        number = len(os.listdir("in"))
        Image.fromarray(plain("r")).save(f"in/{number}.png")
        return until(lambda: lines()[number:])[0]["state"]

    Path("in").mkdir()
    with watching(write_export(), "--source", "in", "--format", "json") as process:
        assert add_image() == "red"
        write_export(names=["rot", "grün"])
        until(lambda: add_image() == "rot")
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 143
    assert [line["file"] for line in lines()] == [
        f"in/{number}.png" for number in range(len(os.listdir("in")))
    ]
    assert "Traceback" not in Path("err.txt").read_text()


def test_a_closed_pipe_ends_it_quietly():
    with Camera() as camera:
        words = write_export(), "--source", f"http://127.0.0.1:{camera.port}", "--format", "json"
        with watching(*words, stdout=subprocess.PIPE) as process:
            assert json.loads(process.stdout.readline())["state"] == "red"
            process.stdout.close()
            assert process.wait() == 141
    assert len(Path("err.txt").read_text().splitlines()) == 1


def test_a_run_from_videos_remembers_its_crop_in_all_that_follows(instant_profile, capsys):
    """The left half gives the class. In new images the right half has another class's colour."""
    rng = np.random.default_rng(0)

    def scene(left, right):
        return halves(left, right) + rng.integers(0, 50, (6, 8, 1), np.uint8).repeat(8, 0).repeat(8, 1)

    for letter, other in ("rb", "br", "gr"):
        for take in range(3):
            folder = "more" if letter == "g" else "videos"
            write_video(f"{folder}/{letter}/{take}.mp4", [scene(letter, letter) for _ in range(8)])
        Path("new", letter).mkdir(parents=True)
        Image.fromarray(scene(letter, other)).save(f"new/{letter}/1.png")
    train("--dataset", "videos", "--model", write_model("own.keras"), "--crop", "0,0,24,48", "--out", "first")
    trained, tested = ({row["group"] for row in rows_of("first", split)} for split in ("train", "test"))
    assert (len(trained), len(tested)) == (4, 2) and not trained & tested

    for folder in {Path(row["path"]).parent for row in rows_of("first")}:
        shutil.rmtree(folder)
    cli.main(["update", "first", "--dataset", "more", "--out", "run"])
    cli.main(["export", "run", "--out", "model.tflite"])
    assert "Crop each image to 0,0,24,48" in capsys.readouterr().out and Path("run/report.html").exists()
    assert run_json(capsys, "evaluate", "model.tflite", "--dataset", "new")["accuracy"] == 1
    assert run_json(capsys, "evaluate", "model.tflite", "--dataset", "more")["seen_examples"] == 16

    model = ek.load("model.tflite")
    image = Image.open("new/r/1.png")
    [expected] = model.predict("new/r/1.png")
    assert [found["top"] for found in model.predict([image, np.asarray(image)])] == [expected["top"]] * 2
    assert model.evaluate((np.asarray(image)[None], ["r"]))["accuracy"] == 1
    write_video("clip.mp4", [scene("g", "r"), scene("r", "b"), scene("b", "r")])
    for name in ("run", "model.tflite"):
        assert [line["top"][0]["class"] for line in watch(capsys, name, "clip.mp4")] == list("grb")

    train("--dataset", "videos", "--model", "first", "--out", "again")
    assert json.loads(Path("again/result.json").read_text())["settings"]["crop"] == [0, 0, 24, 48]
