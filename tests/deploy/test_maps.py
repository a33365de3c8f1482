"""`predict --maps`: what the pictures show, and where they go."""

from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import convnet, fails, run_json, train
from keras import layers
from PIL import Image
from scipy import ndimage
from spotter import GREY, part, save, spotter

import elastic_keras as ek
from elastic_keras import cli
from elastic_keras.common.crop import Crop
from elastic_keras.common.geometry import Size
from elastic_keras.deploy import models
from elastic_keras.deploy.about import About
from elastic_keras.deploy.contributions import Contributions
from elastic_keras.deploy.predictor import Predictor
from elastic_keras.heads.inspection.statistics import pooled
from elastic_keras.recipes.places.method import Batch, method_of
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.heat import Heat

pytestmark = pytest.mark.filterwarnings("ignore::elastic_keras.ElasticWarning")
SPOT = (140, 20, 170, 50)


def warmth(path):
    pixels = np.asarray(Image.open(path), int)
    return pixels[..., 0] - pixels[..., 2]


@pytest.mark.parametrize("crop", [None, Crop(0.5, 0, 1, 0.6)])
def test_a_fault_is_hot_where_it_is_and_a_good_part_stays_cool(crop, monkeypatch, capsys):
    monkeypatch.setattr(models, "open_deployed", lambda _: spotter(crop))
    save(part(SPOT), "d/bad.png", on_its_side=True)
    save(part(SPOT, shade=GREY + 15), "d/good.png")
    bad, good = run_json(capsys, "predict", "run", "d", "--maps", "maps")["predictions"]
    assert warmth(bad["map"]).shape == (100, 200)
    assert ndimage.center_of_mass(warmth(bad["map"]) > 40) == pytest.approx((35, 155), abs=3)
    assert warmth(good["map"]).max() < 15  # JPEG rings at the edge of a crop
    assert (np.abs(warmth(good["map"])[70:, :90]).max() < 3) == bool(crop)


def test_pictures_replace_only_earlier_ones_of_the_same_image():
    model = Predictor(Path("run"), spotter())
    names = ["d/a/0.png", "d/a/0.bmp", "d/b/0.png", "d/a-0.png", f"d/{'ü' * 120}.png"]
    for name in names:
        save(part(), name)
    save(part(SPOT), "d/b-0.ek-map.jpg")
    before = {path: path.read_bytes() for path in Path("d").rglob("*.*")}
    first = [answer["map"] for answer in model.predict("d", maps="d")]
    assert len(set(first)) == len(names)
    assert [answer["map"] for answer in model.predict("d", maps="d")] == first
    assert all(path.read_bytes() == content for path, content in before.items())

    in_memory = [model.predict(image, maps="m")[0]["map"] for image in (part(), np.asarray(part(SPOT)))]
    assert [warmth(path).max() > 40 for path in in_memory] == [False, True]
    assert "map" not in model.predict(part())[0]


def test_an_export_without_a_map_and_a_bad_folder_are_refused(monkeypatch, capsys):
    monkeypatch.setattr(models, "open_deployed", lambda _: replace(spotter(), about=About(["a", "b"])))
    save(part(), "0.png")
    assert "give the run" in fails(capsys, cli.main, "predict", "m.tflite", "0.png", "--maps", "maps")
    assert not Path("maps").exists()
    assert "folder for the maps" in fails(capsys, cli.main, "predict", "m.tflite", "0.png", "--maps", "0.png")


def test_a_map_is_enlarged_as_pillow_does_it():
    values = np.random.default_rng(0).normal(size=(3, 7)).astype("float32")
    expected = Image.fromarray(values).resize((50, 90), Image.Resampling.BILINEAR)
    assert Heat(values).at(Size(90, 50)) == pytest.approx(np.asarray(expected), abs=1e-5)


def pooled_model():
    """With the average and the maximum of a map and of tokens, and a vector that has no places."""
    pixels = keras.Input((16, 16, 3))
    x = layers.Conv2D(4, 3, 2, "same", activation="relu")(pixels)
    tokens = layers.ZeroPadding1D((1, 0))(layers.Reshape((64, 4))(x))
    vectors = [layers.GlobalAveragePooling2D()(x), layers.GlobalMaxPooling2D()(x)]
    vectors += [layers.GlobalAveragePooling1D()(tokens), layers.GlobalMaxPooling1D()(tokens)]
    features = layers.Concatenate()([*vectors, layers.Dense(2)(vectors[0])])
    return keras.Model(pixels, layers.Dense(3, bias_initializer="normal")(features))


@pytest.mark.parametrize("build", [pooled_model, convnet])
def test_the_contributions_add_up_to_the_logit(build):
    model = build()
    rng = np.random.default_rng(0)
    x = rng.normal(size=model.input_shape[1:]).astype("float32")
    [logits] = model(x[None]).numpy()
    contributions = Contributions(model, rng.random(model.layers[-1].kernel.shape[0]))
    found = [contributions(x, weights).values.sum() for weights in (*np.eye(3), np.ones(3))]
    assert found == pytest.approx([*logits, logits.sum()], abs=1e-4)


def test_a_maximum_counts_at_its_own_place_alone():
    pixels = keras.Input((48, 48, 3))
    head = layers.Dense(1)
    model = keras.Model(pixels, head(layers.GlobalMaxPooling2D()(pixels)))
    head.set_weights([np.ones((3, 1)), np.zeros(1)])
    x = np.zeros((48, 48, 3))
    x[10, 30, 0] = 1
    x[25:40, 5:20, 0] = 0.9
    values = Contributions(model, None)(x, np.ones(1)).values
    assert np.unravel_index(values.argmax(), values.shape) == (10, 30)
    assert values[32, 12] == pytest.approx(np.median(values), abs=1e-3 * values.max())

    flat = keras.Model(pixels, layers.Dense(1)(layers.Flatten()(pixels)))
    with pytest.raises(ek.ElasticError, match="no map"):
        Contributions(flat, None)


def test_a_map_explains_the_labels_that_are_present_or_else_the_likeliest():
    behind = TASKS["multilabel"].behind_answer
    assert behind(np.array([2.0, -1, 1]), None).tolist() == [True, False, True]
    assert behind(np.array([-2.0, -1, -3]), None).tolist() == [False, True, False]


def test_a_classifiers_run_shows_what_it_goes_by():
    rng = np.random.default_rng(0)

    def dotted(channel, row, column):
        pixels = rng.integers(90, 110, (32, 32, 3), np.uint8)
        pixels[row : row + 5, column : column + 5, channel] = 255
        return Image.fromarray(pixels)

    for number in range(60):
        save(dotted(number % 3, *rng.integers(2, 25, 2)), f"d/{'rgb'[number % 3]}/{number}.png")
    keras.Sequential([keras.Input((32, 32, 3)), layers.Rescaling(1 / 40, -2.5), convnet(size=32)]).save(
        "m.keras"
    )
    train("--dataset", "d", "--model", "m.keras", "--out", "run")
    [answer] = ek.load("run").predict(dotted(1, 4, 22), maps="maps")
    assert answer["top"][0]["class"] == "g"
    assert ndimage.center_of_mass(warmth(answer["map"]) > 40) == pytest.approx((6, 24), abs=3)


def test_an_alarm_that_only_known_faults_raise_shows_where():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(60, 8, 10, 4)).astype("float32")
    labels = np.arange(60) % 3
    for image, label in zip(x, labels, strict=True):
        if label:
            image[rng.integers(8), rng.integers(10), label] += 12
    task = TASKS["anomaly"].for_classes(["good", "dent", "hole"], "good")
    method = method_of(task)
    names = np.arange(60).astype(str)
    statistics = method.with_batch(
        method.empty([x.shape[1:]], task, 3), Batch([x], labels, names, names), task
    )
    head = method.solve(statistics, task, 3).head
    head = replace(head, gauges=[replace(gauge, centre=1e3) for gauge in head.gauges])

    new = x[labels == 0][:2].copy()
    new[1, 5, 2, 2] += 12
    outputs = head([new])
    assert outputs["score"] == pytest.approx(head.known.scores(pooled(new)).max(axis=1, keepdims=True))
    assert outputs["map"][1].max() == outputs["score"][1] > 3
    assert ndimage.center_of_mass(outputs["map"][1] > 3) == pytest.approx((5, 2), abs=0.5)

    places = keras.Input(x.shape[1:])
    model = keras.Model(places, head.layers([places]))
    for name, arrays in head.weights().items():
        layer = model.get_layer(name)
        layer.set_weights(arrays)
        if isinstance(layer, layers.Normalization):
            layer.finalize_state()
    assert model(new)["map"].numpy() == pytest.approx(outputs["map"], abs=1e-3)
