"""Integer files, probabilities, ONNX, the metadata and the check, against stock Keras and stock runtimes."""

import json
import shutil
import sys
import zipfile
from pathlib import Path
from types import ModuleType

import keras
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from helpers import fails, run_json, train, write_spots
from keras import layers
from PIL import Image
from scipy.special import expit, softmax
from tensorflow.lite.tools import flatbuffer_utils

from elastic_keras import ElasticError, cli, interpreter
from elastic_keras.common.geometry import Size
from elastic_keras.deploy import formats
from elastic_keras.deploy.about import About
from elastic_keras.deploy.check import Check
from elastic_keras.deploy.export import export
from elastic_keras.deploy.models import Deployed, Outputs, open_deployed
from elastic_keras.deploy.tflite import backbone
from elastic_keras.deploy.tflite.graph import Graph
from elastic_keras.kernels import litert
from elastic_keras.runs.results import Run

FIXTURES = Path(__file__).parents[1] / "fixtures"
COLOURS = {"dusk": (40, 40, 60), "moss": (40, 60, 40), "pink": (240, 150, 200), "sand": (240, 220, 150)}


def write_colours(folder, colours, count, seed=0):
    rng = np.random.default_rng(seed)
    for name, colour in colours.items():
        Path(folder, name).mkdir(parents=True)
        for number in range(count):
            pixels = rng.normal(colour, 8, (8, 8, 3)) + rng.normal(0, 3, 3)
            Image.fromarray(pixels.clip(0, 255).astype("uint8")).save(f"{folder}/{name}/{number}.png")
    return folder


def pixels_in(folder):
    return np.stack([Image.open(file) for file in sorted(Path(folder).glob("*/*.png"))])


def write_deep_model(activation="relu"):
    """It has more pooled taps than TFLite Micro can join at once."""
    stack = [layers.Conv2D(8, 3, padding="same", activation=activation) for _ in range(7)]
    ends = [layers.GlobalAveragePooling2D(), layers.Dense(2)]
    keras.Sequential([keras.Input((8, 8, 3)), layers.Rescaling(1 / 64, -2), *stack, *ends]).save("deep.keras")
    return "deep.keras"


def stock_outputs(file, images):
    """By name, as numbers."""
    run = Interpreter(str(file)).get_signature_runner()
    dtype = run.get_input_details()["pixels"]["dtype"]
    rows = [run(pixels=image[None].astype(dtype)) for image in images]
    found = {}
    for name, details in run.get_output_details().items():
        scale, zero_point = details["quantization"]
        found[name] = (scale or 1) * (np.concatenate([row[name] for row in rows]).astype(float) - zero_point)
    return found


@pytest.mark.slow
def test_a_uint8_file_is_all_integers_and_knows_the_classes_whose_photos_are_gone(instant_profile, capsys):
    old = write_colours("old", {name: COLOURS[name] for name in ("pink", "sand")}, 40)
    new = write_colours("new", {name: COLOURS[name] for name in ("dusk", "moss")}, 40)
    train("--dataset", old, "--model", write_deep_model(), "--out", "first")
    cli.main(["update", "first", "--dataset", new, "--out", "run"])
    shutil.rmtree(old)
    cli.main(["export", "run", "--out", "m.tflite", "--quantize", "uint8", "--probabilities", "--unknown"])

    images = pixels_in(write_colours("test", COLOURS, 25, seed=1))
    expected = softmax(keras.models.load_model("run/model.keras")(images.astype("float32")), axis=1)
    found = stock_outputs("m.tflite", images)
    assert np.mean(found["probabilities"].argmax(1) == expected.argmax(1)) >= 0.98
    assert np.abs(found["probabilities"] - expected).mean() < 0.02
    rows = run_json(capsys, "predict", "m.tflite", "test")["predictions"]
    assert [row["top"][0]["probability"] for row in rows] == pytest.approx(
        found["probabilities"].max(axis=1), abs=0.02
    )

    write_colours("odd", {"blue": (0, 0, 255), "red": (255, 0, 0)}, 10)
    assert (stock_outputs("m.tflite", pixels_in("odd"))["unknown"] >= 1).all()
    own = [row["unknown"] for row in run_json(capsys, "predict", "run", "test")["predictions"]]
    assert np.mean((found["unknown"] >= 1) == own) >= 0.9

    model = flatbuffer_utils.read_model("m.tflite")
    [graph] = model.subgraphs
    assert {flatbuffer_utils.type_to_name(x.type) for x in graph.tensors} == {"UINT8", "INT8", "INT32"}
    operators = [(flatbuffer_utils.opcode_to_name(model, op.opcodeIndex), op) for op in graph.operators]
    assert max(len(op.inputs) for kind, op in operators if kind == "CONCATENATION") == 10
    weights = [graph.tensors[op.inputs[1]] for kind, op in operators if kind == "FULLY_CONNECTED"]
    assert {len(tensor.quantization.scale) for tensor in weights} == {1}
    labels = zipfile.ZipFile("m.tflite").read("probabilities.txt")
    assert labels.decode().split() == ["pink", "sand", "dusk", "moss"]


@pytest.mark.slow
@pytest.mark.parametrize(("task", "quantize"), [("multilabel", "uint8"), ("regression", "int8")])
def test_other_tasks_keep_their_outputs_in_integers(small, tmp_path, task, quantize):
    table, images, truth = write_spots(tmp_path / "spots", task)
    train(*small, "--dataset", table, "--task", task, "--out", "run")
    expected = keras.models.load_model("run/model.keras")(images).numpy()
    export(Run.open("run"), "m.tflite", quantize=quantize, probabilities=task == "multilabel")
    [found] = stock_outputs("m.tflite", images).values()
    if task == "multilabel":
        assert np.abs(found - expit(expected)).mean() < 0.03
        return
    assert np.abs(found - expected).mean() < 0.05 * truth.std()
    with pytest.raises(ElasticError, match="Leave out --probabilities"):
        export(Run.open("run"), "n.tflite", probabilities=True)


@pytest.mark.parametrize("activation", ["relu", "hard_silu"])
def test_loud_channels_cost_less_than_in_the_stock_converter(activation, tmp_path):
    convolutions = [
        layers.Conv2D(8, 3, activation=activation),
        layers.DepthwiseConv2D(3, activation=activation),
        layers.Conv2D(8, 1, activation="relu6"),
        layers.Conv2D(8, 1),
    ]
    ends = [layers.GlobalAveragePooling2D()]
    model = keras.Sequential([keras.Input((8, 8, 3)), layers.Rescaling(1 / 64, -2), *convolutions, *ends])
    loudness = np.array([40, 1, 1, 1, 30, 1, 1, 1], "float32")
    convolutions[0].kernel.assign(convolutions[0].kernel * loudness)
    convolutions[2].kernel.assign(convolutions[2].kernel / loudness[:, None])
    rng = np.random.default_rng(0)
    images = (rng.integers(0, 150, (60, 1, 1, 3)) + rng.integers(0, 100, (60, 8, 8, 3))).astype("float32")
    exact = model(images).numpy()
    litert.write_saved_model(model, lambda x: {"y": model(x)}, tf.TensorSpec([1, 8, 8, 3]), tmp_path / "m")

    def error(content, gains):
        run = interpreter.runner(content)
        return np.abs(np.concatenate([run(x[None])["y"] for x in images]) / gains - exact).mean()

    calibration = {"representative_dataset": lambda: ([x[None]] for x in images)}
    stock = litert.convert(tmp_path / "m", optimizations=[tf.lite.Optimize.DEFAULT], **calibration)
    ours, [gains] = backbone.quantised(Graph(litert.convert(tmp_path / "m")), images, [exact])
    assert error(ours.content(), gains) < error(stock, 1) / 3
    assert "HARD_SWISH" not in map(ours.kind, ours.operators)


def test_a_hard_swish_after_a_dense_layer_is_spelled_out_too(tmp_path):
    body = [layers.Rescaling(1 / 64, -2), layers.GlobalAveragePooling2D(), layers.Dense(8, "hard_silu")]
    model = keras.Sequential([keras.Input((1, 1, 3)), *body])
    images = np.random.default_rng(0).integers(0, 256, (40, 1, 1, 3)).astype("float32")
    exact = model(images).numpy()
    litert.write_saved_model(model, lambda x: {"y": model(x)}, tf.TensorSpec([1, 1, 1, 3]), tmp_path / "m")
    ours, [gains] = backbone.quantised(Graph(litert.convert(tmp_path / "m")), images, [exact])
    run = interpreter.runner(ours.content())
    np.testing.assert_allclose([run(x[None])["y"][0] / gains for x in images], exact, atol=0.1)
    assert "HARD_SWISH" not in map(ours.kind, ours.operators)


@pytest.mark.slow
def test_onnx_and_half_precision_give_keras_probabilities(small, capsys):
    train(*small, "--model", write_deep_model("gelu"), "--out", "run")
    images = pixels_in(small[1])[::9].astype("float32")
    expected = softmax(keras.models.load_model("run/model.keras")(images), axis=1)

    cli.main(["export", "run", "--out", "m.onnx", "--probabilities", "--unknown"])
    [found] = onnxruntime.InferenceSession("m.onnx").run(["probabilities"], {"pixels": images})
    np.testing.assert_allclose(found, expected, atol=1e-4)
    Path("m.onnx").rename("m.bin")
    scores = [run_json(capsys, "evaluate", name, "--dataset", "run/splits.csv") for name in ("run", "m.bin")]
    for field in ("accuracy", "loss", "unknown_share"):
        assert scores[1][field] == pytest.approx(scores[0][field], abs=1e-3)
    Path("m.onnx").write_bytes(Path("m.bin").read_bytes()[:900])
    assert "m.onnx is damaged" in fails(capsys, cli.main, "predict", "m.onnx", small[1])

    export(Run.open("run"), "m.tflite", quantize="float16", probabilities=True)
    np.testing.assert_allclose(stock_outputs("m.tflite", images)["probabilities"], expected, atol=0.03)
    model = flatbuffer_utils.read_model("m.tflite")
    stored = {entry.name: bytes(model.buffers[entry.buffer].data) for entry in model.metadata}
    assert stored[b"reduced_precision_support"] == b"fp16accfp16"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"out": "m.onnx", "quantize": "int8"}, "needs --format litert"),
        ({"out": "m.tflite", "format": "onnx"}, "Change one"),
        ({"out": "m", "format": "coreml"}, "litert, savedmodel, onnx"),
        ({"out": "m", "quantize": "int4"}, "float16, int8, uint8"),
    ],
)
def test_options_that_do_not_go_together_are_named(options, message):
    with pytest.raises(ElasticError, match=message):
        export(Run.open(FIXTURES / "run_v5"), **options)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    Path("m.onnx").touch()
    with pytest.raises(ElasticError, match=r"elastic-keras\[onnx\]"):
        open_deployed("m.onnx")


@pytest.mark.parametrize(
    ("images", "wrong", "quantize", "passes"),
    [(5, 1, "int8", True), (9, 2, "int8", True), (20, 1, "float16", True), (128, 10, "int8", True)]
    + [(5, 5, "int8", False), (128, 30, "int8", False), (128, 12, "float16", False), (128, 5, None, False)],
)
def test_the_check_allows_for_chance_and_no_more(images, wrong, quantize, passes):
    model = Deployed(About(["a", "b"]), Size(8, 8), dict, 1)
    expected = Outputs(np.arange(images), np.tile([4.0, 0.0], (images, 1)), None)
    found = expected._replace(logits=expected.logits.copy())
    found.logits[:wrong] = [0, 4]
    check = Check.of(model, expected, found, quantize)
    assert check.passed == passes and check.agreement == pytest.approx(1 - wrong / images)
    found.logits[0] = np.nan
    assert not Check.of(model, expected, found, quantize).passed


def test_a_format_is_one_module_and_one_line(small, capsys, monkeypatch):
    def load(path):
        model = keras.models.load_model(shutil.copy(path, "opened.keras"))
        return formats.Loaded(Size(8, 8), {"logits": 3}, lambda x: {"logits": model(x)})

    module = ModuleType("zipped")
    module.write = lambda conversion, path: [conversion.model.save("w.keras"), shutil.move("w.keras", path)]
    module.recognises = lambda path: False
    module.load = load
    monkeypatch.setitem(sys.modules, "zipped", module)
    monkeypatch.setitem(formats.FORMATS, "zipped", formats.Format("zipped", ".zipped"))
    train(*small, "--out", "run")
    cli.main(["export", "run", "--out", "m.zipped"])
    answers = [run_json(capsys, "predict", name, small[1])["predictions"] for name in ("run", "m.zipped")]
    assert [row["top"][0]["class"] for row in answers[0]] == [row["top"][0]["class"] for row in answers[1]]


@pytest.mark.parametrize("damage", [{"class_names": "abc"}, {"thresholds": ["high"]}, {"task": "multilabel"}])
def test_a_damaged_or_foreign_about_file_is_named(damage):
    shutil.copytree(FIXTURES / "export_v1", "old")
    about = Path("old/digits.about.json")
    about.write_text(json.dumps({**json.loads(about.read_text()), **damage}))
    with pytest.raises(ElasticError, match="digits.about.json (is damaged|belongs to another model)"):
        open_deployed("old/digits.tflite")
