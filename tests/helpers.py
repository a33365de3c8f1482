"""Small models, made-up profiles and image folders that several test files use."""

import hashlib
import json
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from PIL import Image

from elastic_keras import cli
from elastic_keras.data import sources
from elastic_keras.engine.elastic_model import with_policy
from elastic_keras.engine.policies import Policy
from elastic_keras.graph.anatomy import dissect
from elastic_keras.kernels.layers import geometry
from elastic_keras.planning.profiles import PASSES, UPDATE_KINDS, LayerCost, Profile, StepSamples, TensorCost
from elastic_keras.profiling.profiler import Profiler

LOSS = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
RECIPES = {
    "fast": ["--budget", "1h", "--num_epochs", 6, "--interval_steps", 25],
    "paper": [
        "--recipe",
        "paper",
        "--rho",
        0.7,
        "--num_epochs",
        3,
        "--interval_steps",
        3,
        "--optimizer",
        "adam",
    ],
}


def convnet(classes=3, dropout=0.0, size=8):
    """A nested base with a residual branch, under a new head."""
    inputs = keras.Input((size, size, 3))
    x = layers.Conv2D(8, 3, padding="same", name="first")(inputs)
    x = layers.ReLU(name="stem")(layers.BatchNormalization(name="norm")(x))
    x = layers.Add(name="block")(
        [x, layers.Conv2D(8, 3, padding="same", activation="relu", name="branch")(x)]
    )
    x = layers.Conv2D(16, 3, 2, activation="relu", name="last")(x)
    base = keras.Model(inputs, x, name="base")
    outer = keras.Input((size, size, 3))
    x = layers.Dropout(dropout)(layers.GlobalAveragePooling2D(name="pool")(base(outer)))
    return keras.Model(outer, layers.Dense(classes, name="head")(x), name="convnet")


def text_model():
    """An embedding, attention, a shared layer and a recurrent one."""
    tokens = keras.Input((6,), dtype="int32")
    x = layers.Embedding(20, 8)(tokens)
    shared = layers.Dense(8)
    x = shared(layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(shared(x), x)))
    return keras.Model(tokens, layers.Dense(2)(layers.GRU(4)(x)), name="text")


def twin(model):
    copy = keras.Model.from_config(model.get_config())
    copy.set_weights(model.get_weights())
    return copy


def stripes(count, seed=0, size=8):
    """Three classes that differ in pattern but not in colour, so a head on random features does poorly."""
    rng = np.random.default_rng(seed)
    y = np.arange(count) % 3
    rows, columns = np.mgrid[:size, :size]
    patterns = np.stack([rows % 2, columns % 2, (rows + columns) % 2]) - 0.5
    x = patterns[y][..., None] * rng.choice([-1, 1], (count, 1, 1, 1)) * 0.7
    return (x + rng.normal(size=(count, size, size, 3))).astype("float32"), y


def anatomy_of(model, batch_size=4):
    specs = [tf.TensorSpec([batch_size, *x.shape[1:]], x.dtype) for x in model.inputs]
    return dissect(model, specs[0] if len(specs) == 1 else specs)


def constant_selection(model, positions, forms=None):
    anatomy = anatomy_of(model)
    mask = np.isin(np.arange(len(anatomy.tensors)), positions)
    return with_policy(model, Policy(anatomy.tensors, mask, forms))


def every_layer_as(form, anatomy):
    found = filter(None, (geometry(*pair) for pair in anatomy.layer_inputs))
    return {conv.signature: dict.fromkeys(PASSES, form) for conv in found}


def made_up_profile(anatomy, unit=1.0, yardstick_batch_size=None):
    """Forward, reach and gradients each take a third of a step of `unit` seconds, spread evenly.

    Tests of what gets selected use this, so that they do not depend on the machine's timing.
    """
    third, count = unit / 3, len(anatomy.tensors)
    return Profile(
        model=anatomy.model.name,
        conditions=Profiler().conditions(anatomy, yardstick_batch_size),
        profile_seconds=0,
        steps=[StepSamples("stock", [], [unit]), StepSamples("inference", [], [third])],
        forms={},
        layers=[LayerCost(x.name, third / len(anatomy.layers), 0) for x in anatomy.layers],
        tensors=[
            TensorCost(
                t.path,
                list(t.shape),
                bool(head),
                third * i / count,
                third / count,
                dict.fromkeys(UPDATE_KINDS, 1e-9),
            )
            for i, (t, head) in enumerate(zip(anatomy.tensors, anatomy.head, strict=True))
        ],
    )


def changed(before, model):
    return {
        w.path for w, old in zip(model.weights, before, strict=True) if not np.array_equal(w.numpy(), old)
    }


def write_images(folder, per_class, classes=("blue", "red"), size=32):
    rng = np.random.default_rng(len(folder.name))
    for index, name in enumerate(classes):
        (folder / name).mkdir(parents=True)
        for i in range(per_class):
            pixels = rng.integers(0, 90, (size, size, 3), dtype=np.uint8)
            pixels[..., (2 - 2 * index) % 3] += 150
            Image.fromarray(pixels).save(folder / name / f"{i}.png")
    return folder


def put(path):
    """A tiny image whose pixels depend on its path."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.frombytes("L", (4, 4), hashlib.md5(str(path).encode()).digest()).save(path)
    return path


def listed(name, data_dir=None):
    """Each image of a data set: its split, its file's name and its class."""
    data = sources.load(str(name), data_dir, 8, split="as given", needs_classes=False)
    return {
        (split, Path(file).name, data.class_names[label])
        for split, part in data.splits.items()
        for file, label in zip(part.names, part.labels, strict=True)
    }


def write_stripes(folder, count=120, size=8, seed=0):
    x, y = stripes(count, seed, size)
    for number, (pixels, label) in enumerate(
        zip((128 + 40 * x).clip(0, 255).astype("uint8"), y, strict=True)
    ):
        (folder / "abc"[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / "abc"[label] / f"{number}.png")
    return folder


def write_spots(folder, task, count=200, seed=0):
    """A table, its images, and their targets: which colours are raised, or by how much red is."""
    rng = np.random.default_rng(seed)
    amounts = rng.uniform(-1, 1, (count, 3))
    x = (rng.normal(128, 12, (count, 8, 8, 3)) + 40 * amounts[:, None, None]).clip(0, 255).astype("uint8")
    titles, truth = (
        ("b,g,r", 1 * (amounts[:, ::-1] > 0)) if task == "multilabel" else ("mass", 700 + 90 * amounts[:, :1])
    )
    folder.mkdir()
    for number, pixels in enumerate(x):
        Image.fromarray(pixels).save(folder / f"{number}.png")
    rows = [f"{number}.png,{','.join(map(str, row))}" for number, row in enumerate(truth)]
    (folder / "labels.csv").write_text("\n".join([f"path,{titles}", *rows]))
    return folder / "labels.csv", x.astype("float32"), truth


def write_model(path, classes=3, size=8):
    """A small classifier of pixels in 0..255, with dropout, as a user would bring one."""
    scaling = layers.Rescaling(1 / 40, -3.2)
    keras.Sequential([keras.Input((size, size, 3)), scaling, convnet(classes, 0.2, size)], name="own").save(
        path
    )
    return path


def train(*flags):
    cli.main(["train", "--profile_dir", "profiles", *map(str, flags)])


def run_json(capsys, *words):
    capsys.readouterr()
    cli.main([*map(str, words), "--format", "json"])
    return json.loads(capsys.readouterr().out)


def weights_of(run):
    return [w.tobytes() for w in keras.models.load_model(Path(run, "model.keras")).get_weights()]


def fails(capsys, command, *argv):
    """The one error message that the command ends with."""
    capsys.readouterr()
    with pytest.raises(SystemExit) as stop:
        command(list(map(str, argv)))
    assert stop.value.code not in (0, None)
    error = capsys.readouterr().err
    assert error.count("error: ") == 1 and "Traceback" not in error
    return error


def write_digits(folder, numbers=range(1500, 1520)):
    """Some of scikit-learn's digits, as files."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    for number in numbers:
        path = folder / str(digits.target[number]) / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((15 * digits.images[number]).astype("uint8")).save(path)
    return folder


def assert_same_predictions(found, expected, tolerance=1e-4):
    """Two outputs of `predict --format json`."""
    assert len(found["predictions"]) == len(expected["predictions"]) > 0
    for ours, theirs in zip(found["predictions"], expected["predictions"], strict=True):
        assert (ours["file"], ours["top"][0]["class"]) == (theirs["file"], theirs["top"][0]["class"])
        assert ours["top"][0]["probability"] == pytest.approx(theirs["top"][0]["probability"], abs=tolerance)
        assert ours["unknown_score"] == pytest.approx(theirs["unknown_score"], abs=tolerance)
