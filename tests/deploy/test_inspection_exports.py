"""Exports of models that look at each place, against stock Keras and the stock runtimes."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from helpers import fails, train
from keras import layers
from plates import backbone, plates, write
from tensorflow.lite.tools import flatbuffer_utils

import elastic_keras as ek
from benchmarks.runtimes import code_under
from elastic_keras import cli
from elastic_keras.data.examples import Examples
from elastic_keras.deploy.tflite.finder import finder_in_integers
from elastic_keras.kernels import litert

pytestmark = pytest.mark.filterwarnings("ignore::elastic_keras.ElasticWarning")
SOME = np.concatenate([plates(3, 7), plates(2, 8, "burn")])


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """It has learnt from good parts and from burnt ones."""
    folder = tmp_path_factory.mktemp("plates")
    keras.utils.set_random_seed(0)
    backbone().save(folder / "own.keras")
    for name, images in {
        "train/good": plates(80, 0),
        "train/burn": plates(8, 1, "burn"),
        "test/good": plates(20, 2),
        "test/chip": plates(6, 3, "chip"),
    }.items():
        write(folder / "photos" / name, images)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        train("--dataset", "photos", "--model", "own.keras", "--task", "anomaly", "--out", "run")
    return folder / "run"


def in_keras(run, images):
    return keras.models.load_model(Path(run, "model.keras"))(images.astype("float32"))


def in_litert(file, images):
    model = Interpreter(str(file)).get_signature_runner()
    rows = [model(pixels=x[None].astype(model.get_input_details()["pixels"]["dtype"])) for x in images]
    found = {}
    for name, details in model.get_output_details().items():
        scale, zero_point = details["quantization"]
        found[name] = (scale or 1) * (np.concatenate([row[name] for row in rows]).astype(float) - zero_point)
    return found


def in_onnx(file, images):
    session = onnxruntime.InferenceSession(file)
    names = [port.name for port in session.get_outputs()]
    return dict(zip(names, session.run(None, {"pixels": images.astype("float32")}), strict=True))


def in_tensorflow(folder, images):
    model = tf.saved_model.load(folder)
    return model.serve(images.astype("float32"))


def alarms(file, images):
    [threshold] = json.loads(Path(file).with_suffix(".about.json").read_text())["thresholds"]
    return in_litert(file, images)["score"][:, 0] > threshold


@pytest.mark.parametrize(
    ("name", "options", "stock", "tolerance"),
    [
        ("m.tflite", {}, in_litert, 0.02),
        ("m.tflite", {"quantize": "float16"}, in_litert, 0.3),
        ("m.onnx", {}, in_onnx, 0.02),
        ("m", {"format": "savedmodel"}, in_tensorflow, 0.02),
    ],
)
def test_a_float_export_gives_the_score_the_map_and_the_logits(run, name, options, stock, tolerance):
    model = ek.load(run)
    exported = model.export(name, **options)
    expected = in_keras(run, SOME)
    found = stock(name, SOME)
    assert set(found) == set(exported.outputs) == {"score", "map", "logits"}
    assert found["map"].shape == (5, 4, 6)
    for output, values in expected.items():
        np.testing.assert_allclose(found[output], values, rtol=0.01, atol=tolerance)
    assert (exported.tested, exported.scores["auroc"], exported.scores["miss_rate"]) == (26, 1, 0)
    answers = ek.load(name).predict(SOME)
    assert [row["fault_score"] for row in answers] == pytest.approx(np.ravel(found["score"]), abs=0.01)
    assert [row["top"][0]["class"] for row in answers[3:]] == ["burn", "burn"]


def test_an_export_follows_its_own_threshold_and_needs_no_tensorflow(run, capsys):
    cli.main(["update", str(run), "--false_alarms", "50%", "--out", "strict"])
    cli.main(["export", "strict", "--out", "model.tflite"])
    assert "[1, 64, 96, 3]" in capsys.readouterr().out
    assert zipfile.ZipFile("model.tflite").namelist() == ["score.txt", "logits.txt"]
    assert "belongs to another model" in fails(capsys, cli.main, "export", run, "--out", "model.onnx")
    for flag in ("--probabilities", "--unknown"):
        assert f"Leave out {flag}" in fails(capsys, cli.main, "export", run, "--out", "other.tflite", flag)

    images = plates(60, 9)
    expected = alarms("model.tflite", images)
    assert 0.25 < expected.mean() < 0.75
    program = f"""
import sys, elastic_keras as ek
rate = ek.load("model.tflite").evaluate("{Path(write("new/good", images)).parent}")["false_alarm_rate"]
print(rate, "tensorflow" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stdout.split() == [str(expected.mean()), "False"]

    Path("model.about.json").unlink()
    with pytest.raises(ek.ElasticError, match="needs model.about.json"):
        ek.load("model.tflite")


def mended(run):
    """It has been taught that a stamp is no fault, by photos that have moved since."""
    stamped = plates(6, 4, "stamp")
    assert all(row["fault"] for row in run.predict(stamped))
    model = run.update(write("good", stamped), "mended", verbose=False)
    shutil.move("good", "moved")
    with pytest.raises(ek.ElasticError, match="only 88 of its 94 at hand"):
        model.export("model.tflite", quantize="uint8")
    return model, stamped


@pytest.mark.slow
@pytest.mark.parametrize("quantize", ["int8", "uint8"])
def test_an_integer_export_keeps_the_false_alarm_rate_and_what_was_mended(run, quantize):
    if quantize == "int8":
        ek.load(run).export("model.tflite", quantize=quantize)
    else:
        model, stamped = mended(ek.load(run))
        model.export("model.tflite", quantize=quantize, images="moved")
        assert alarms("model.tflite", stamped).mean() < 0.5
    assert alarms("model.tflite", plates(200, 9)).mean() < 0.12
    assert alarms("model.tflite", plates(10, 10, "chip")).all()
    model = flatbuffer_utils.read_model("model.tflite")
    [graph] = model.subgraphs
    kernels = [
        flatbuffer_utils.type_to_name(graph.tensors[op.inputs[1]].type)
        for op in graph.operators
        if flatbuffer_utils.opcode_to_name(model, op.opcodeIndex) == "CONV_2D"
    ]
    assert kernels[:3] == ["INT8"] * 3
    ends = {flatbuffer_utils.type_to_name(graph.tensors[end].type) for end in [*graph.inputs, *graph.outputs]}
    assert ends == {"UINT8" if quantize == "uint8" else "FLOAT32"}

    documented = {}
    exec(code_under("Inspection"), documented)
    files = sorted(Path(write("some", SOME)).iterdir())
    for file, answer in zip(files, ek.load("model.tflite").predict(files), strict=True):
        is_fault, heat = documented["inspect"](file)
        assert is_fault == answer["fault"]
    assert is_fault and heat[1, 4] > documented["threshold"] > heat[3, 0]


def test_a_head_of_convolutions_comes_out_in_integers_throughout(tmp_path):
    pixels = keras.Input((16, 24, 3))
    fine = layers.Conv2D(8, 2, 2, activation="relu")(layers.Rescaling(1 / 128, -1)(pixels))
    coarse = layers.Conv2D(5, 3, padding="same")(layers.Conv2D(6, 2, 2)(fine))
    enlarged = layers.UpSampling2D(interpolation="bilinear")(coarse)
    model = keras.Model(
        pixels, {"objects": layers.Add()([layers.Conv2D(5, 3, padding="same")(fine), enlarged])}
    )
    images = np.random.default_rng(0).integers(0, 256, (20, 16, 24, 3), "uint8")
    litert.write_saved_model(model, model, tf.TensorSpec([1, 16, 24, 3]), tmp_path / "m")
    conversion = SimpleNamespace(
        quantize="uint8",
        images=Examples.from_arrays(images, np.zeros(20, int)),
        model=model,
        about=SimpleNamespace(tiles=None),
        forward=lambda: model,
        in_litert=lambda _: litert.convert(tmp_path / "m"),
    )
    graph = finder_in_integers(conversion)
    Path("m.tflite").write_bytes(graph.content())
    expected = model(images.astype("float32"))["objects"].numpy()
    assert np.abs(in_litert("m.tflite", images)["objects"] - expected).mean() < 0.03 * expected.std()
    [stored] = flatbuffer_utils.read_model("m.tflite").subgraphs
    assert {flatbuffer_utils.type_to_name(x.type) for x in stored.tensors} == {"UINT8", "INT8", "INT32"}
