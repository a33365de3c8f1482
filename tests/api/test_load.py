"""A run from Python. The independent answers are stock Keras, and the commands' own output."""

import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import run_json, train
from keras import layers
from PIL import Image
from results import read_result
from scipy.special import softmax

import elastic_keras as ek
from elastic_keras import cli

COLOURS = ["red", "green", "blue"]


def tinted(count, seed, colours=("red", "green")):
    """Noise in which one channel is raised, and that channel's name."""
    rng = np.random.default_rng(seed)
    names = np.resize(colours, count)
    x = rng.integers(0, 180, (count, 8, 8, 3), dtype=np.uint8)
    x[np.arange(count), ..., [COLOURS.index(name) for name in names]] += 70
    return x, names


def backbone(shape=(8, 8, 3), scale=1 / 255, more=()):
    rest = [layers.Conv2D(8, 3, activation="relu"), layers.GlobalAveragePooling2D()]
    return keras.Sequential([keras.Input(shape), layers.Rescaling(scale), *more, *rest])


def probabilities(rows, names):
    return np.array([[{g["class"]: g["probability"] for g in row["top"]}[n] for n in names] for row in rows])


def test_a_loaded_run_gives_what_the_commands_print(small, capsys):
    train(*small, "--out", "run")
    model = ek.load(Path("run"))
    assert model.class_names == ["a", "b", "c"]
    files = sorted(small[1].glob("b/*"))[:3]
    rows = model.predict(files)
    assert rows == run_json(capsys, "predict", "run", *files)["predictions"]
    printed = run_json(capsys, "evaluate", "run", "--dataset", "run/splits.csv")
    del printed["report"]
    assert model.evaluate("run/splits.csv") == printed
    assert printed["accuracy"] == read_result("run")["test_accuracy"]

    images = [Image.open(file) for file in files]
    x = np.stack(images)
    expected = softmax(keras.models.load_model("run/model.keras")(x.astype("float32")), axis=1)
    for given in (files, images, x, x.astype("float64"), list(x), tf.constant(x)):
        assert probabilities(model.predict(given), "abc") == pytest.approx(expected, abs=1e-4)
    assert [len(model.predict(one)) for one in (files[0], str(files[0]), images[0], x[0], [])] == [
        1,
        1,
        1,
        1,
        0,
    ]
    large = images[0].resize((30, 20)).convert("P")
    large.save("large.png")
    [from_file] = model.predict("large.png")
    assert (
        model.predict(large) == model.predict(np.array(large.convert("RGB"))) == [from_file | {"file": None}]
    )

    Path("broken.png").write_text("no image")
    for bad, message in [
        (x / 255, "0..255"),
        (x - 128.0, "0..255"),
        (x.transpose(0, 3, 1, 2), "channels"),
        ([files[0], x[0]], "not both"),
        ([files[0], "broken.png"], "Could not read broken.png"),
        (7, "got a int"),
    ]:
        with pytest.raises(ek.ElasticError, match=message):
            model.predict(bad)


@pytest.mark.slow
def test_a_run_saved_from_arrays_is_a_whole_run(instant_profile):
    x, names = tinted(80, seed=0)
    result = ek.adapt(backbone(), (x, names), verbose=False)
    model = ek.load(result.save("run"))
    assert model.class_names == result.class_names == ["green", "red"]
    with pytest.raises(ek.ElasticError, match="earlier run"):
        result.save("run")

    fresh, truth = tinted(30, seed=1)
    right = np.array(result.class_names)[np.argmax(result.model(fresh.astype("float32")), axis=1)] == truth
    scores = model.evaluate((np.concatenate([fresh, x[:5]]), [*truth, *names[:5]]))
    assert (scores["examples"], scores["seen_examples"]) == (30, 5)
    assert scores["accuracy"] == right.mean() > 0.9
    assert model.evaluate((fresh, 1 * (truth == "red")))["accuracy"] == right.mean()
    with pytest.raises(ek.ElasticError, match="as strings"):
        model.evaluate((fresh, np.arange(30) % 3))

    updated = model.update(tinted(40, seed=2, colours=["blue"]), out="next", verbose=False)
    assert updated.class_names == ["green", "red", "blue"] and model.class_names == ["green", "red"]
    fresh, truth = tinted(30, seed=3, colours=COLOURS)
    answers = [row["top"][0]["class"] for row in updated.predict(fresh)]
    assert np.mean(answers == truth) > 0.9

    assert set(np.load("next/sample.npz")["labels"]) == {0, 1, 2}
    updated.export("m.tflite")
    np.save("fresh.npy", fresh)
    program = """
import sys, numpy, elastic_keras as ek
rows = ek.load("m.tflite").predict(numpy.load("fresh.npy"))
print("tensorflow" in sys.modules and "ai_edge_litert" in sys.modules, *(r["top"][0]["class"] for r in rows))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["False", *answers]
    with pytest.raises(ek.ElasticError, match="is an export"):
        ek.load("m.tflite").update((fresh, truth))
    cli.main(["report", "run", "next", "--out", "both.html"])
    assert "blue" in Path("both.html").read_text("utf-8")


@pytest.mark.parametrize(("black", "white", "channels"), [(0, 1, 3), (-1, 1, 1)])
def test_a_saved_model_takes_photos_whatever_the_arrays_were(instant_profile, black, white, channels):
    photos, names = tinted(60, seed=0)
    photos = photos[..., :channels]
    x = (black + (white - black) * (photos / 255)).astype("float32")
    result = ek.adapt(backbone(x.shape[1:], scale=1), (x, names), verbose=False)
    expected = softmax(result.model(x), axis=1)
    model = ek.load(result.save("run"))
    rgb = photos.repeat(3 // channels, axis=3)
    stock = softmax(keras.models.load_model("run/model.keras")(rgb.astype("float32")), axis=1)
    assert stock == pytest.approx(expected, abs=1e-3)
    for given in (x, rgb):
        assert probabilities(model.predict(given), result.class_names) == pytest.approx(expected, abs=1e-3)
    assert model.evaluate((x, names))["seen_examples"] == len(x)
    with pytest.raises(ek.ElasticError, match="Scale them as before"):
        model.predict(rgb.astype("float32"))


def test_adapt_takes_a_folder_a_run_and_a_data_sets_names(small):
    photos = small[1]
    first = ek.adapt(small[3], photos, verbose=False)
    first.save("first")
    assert (
        len(Path("first/splits.csv").read_text("utf-8-sig").splitlines()) == 1 + first.train_examples == 121
    )
    assert read_result("first")["source"]["dataset"] == str(photos)

    batches = keras.utils.image_dataset_from_directory(photos, class_names=["c", "a", "b"], image_size=(8, 8))
    with pytest.warns(ek.ElasticWarning, match="120 image.* out of validation"):
        second = ek.adapt("first", batches, photos, verbose=False)
    assert second.class_names == ["c", "a", "b"] and not second.validation_examples
    assert second.estimated_accuracy == pytest.approx(first.estimated_accuracy, abs=0.1)


@pytest.mark.parametrize(
    ("shape", "more", "message"),
    [((8, 6, 3), [], "square RGB or grey"), ((8, 8, 3), [layers.Lambda(lambda x: 2 * x)], "Lambda")],
)
def test_what_cannot_be_a_run_is_refused_and_nothing_is_written(instant_profile, shape, more, message):
    x, names = tinted(20, seed=0)
    result = ek.adapt(backbone(shape, more=more), (x[:, :, : shape[1]], names), verbose=False)
    with pytest.raises(ek.ElasticError, match=message):
        result.save("run")
    assert not Path("run").exists()
