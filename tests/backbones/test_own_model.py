"""--model with a file or an earlier run."""

import shutil
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import convnet, fails, train, write_stripes
from keras import layers
from results import read_result

from elastic_keras import cli
from elastic_keras.backbones.own import OwnModel, load_model

PIXELS = np.random.default_rng(0).uniform(0, 1, (5, 8, 8, 3)).astype("float32")


def adapted(model, names="abc", known=None, size=8):
    classifier, kept = OwnModel(Path("m.keras"), model, known and list(known)).classifier(size, list(names))
    classifier.save("adapted.keras")
    return keras.models.load_model("adapted.keras"), kept


def stack(*tail, shape=(8, 8, 3)):
    return keras.Sequential([keras.Input(shape), layers.Conv2D(4, 3, activation="relu", name="head"), *tail])


@pytest.mark.parametrize(
    "make",
    [
        lambda: stack(layers.Flatten(), layers.Dense(3, activation="softmax")),
        lambda: keras.Sequential([keras.Input((8, 8, 3)), convnet(), layers.Softmax(name="first")]),
        lambda: stack(
            layers.GlobalAveragePooling2D(keepdims=True),
            layers.Conv2D(3, 1),
            layers.Flatten(),
            layers.Softmax(),
        ),
    ],
)
def test_a_head_that_fits_is_kept_and_gives_logits(make):
    model = make()
    classifier, kept = adapted(model)
    assert kept and classifier.count_params() == model.count_params()
    np.testing.assert_allclose(keras.ops.softmax(classifier(PIXELS)), model(PIXELS), atol=1e-6)


def test_classes_that_an_earlier_run_knew_keep_their_scores():
    model = convnet()
    classifier, kept = adapted(model, "caxy", known="abc")
    assert not kept and classifier.output_shape == (None, 4)
    np.testing.assert_allclose(classifier(PIXELS)[:, :2], np.array(model(PIXELS))[:, [2, 0]], atol=1e-6)


@pytest.mark.parametrize("shape", [(8, 8, 3), (None, None, 3), (8, 6, 1)])
def test_a_backbone_gets_a_head(shape):
    classifier, kept = adapted(stack(shape=shape))
    assert not kept and classifier(PIXELS).shape == (5, 3)


def test_a_teachable_machine_model_gives_keras_2s_answers_for_plain_pixels():
    """The file is a small network of that structure, which tf_keras saved and scored on inputs in -1..1."""
    file = Path(__file__).parents[1] / "fixtures" / "teachable_machine" / "keras_model.h5"
    classifier, kept = OwnModel(file, load_model(file), None).classifier(8, ["Class a", "Class b", "Class c"])
    classifier.save("adapted.keras")
    pixels = (np.arange(384).reshape(2, 8, 8, 3) * 37 % 256).astype("float32")
    found = keras.ops.softmax(keras.models.load_model("adapted.keras")(pixels))
    assert kept
    np.testing.assert_allclose(found, [[0.28524, 0.28066, 0.4341], [0.33679, 0.08681, 0.5764]], atol=1e-4)


@pytest.mark.slow
def test_a_run_carries_on_from_an_earlier_one_with_a_new_class(small, tmp_path, capsys):
    # The paper's recipe turns images so far that rows and columns look alike.
    train(
        *small, "--train_type", "full_training", "--optimizer", "adam", "--augment", "none", "--out", "first"
    )
    assert read_result(Path("first"))["test_accuracy"] > 0.8
    more = write_stripes(tmp_path / "more", 150)
    shutil.move(more / "c", more / "new")
    head_only = ["--dataset", more, "--rho", 0.001]
    train(*head_only, "--model", "first", "--out", "second")
    train(*head_only, "--model", small[3], "--out", "afresh")
    second, afresh = read_result(Path("second")), read_result(Path("afresh"))
    assert "first/model.keras, with a new head" in capsys.readouterr().err
    assert second["class_names"] == ["a", "b", "new"] and second["settings"]["input_size"] == 8
    assert second["test_accuracy"] > afresh["test_accuracy"] and second["test_loss"] < afresh["test_loss"]


def test_files_that_cannot_serve_are_refused(small, capsys):
    keras.Sequential([keras.Input((8, 8, 3)), layers.Lambda(lambda x: x)]).save("code.keras")
    keras.Sequential([keras.Input((8,)), layers.Dense(2)]).save("table.keras")
    Path("cut.keras").write_bytes(small[3].read_bytes()[:2000])
    with zipfile.ZipFile("future.keras", "w") as archive:
        archive.writestr("metadata.json", '{"keras_version": "9.1.0"}')
    for flags, message in (
        (["--model", "future.keras"], "which Keras 9.1 saved"),
        (["--model", "code.keras"], "safe mode"),
        (["--model", "table.keras"], "RGB or grey images"),
        (["--model", "cut.keras"], "cut short"),
        (["--model", "absent.keras"], "no model file"),
        (["--model", small[1]], "not a finished run"),
        (["--input_size", 64], "takes images of 8 pixels"),
        (["--weights", "hub"], "its own weights"),
    ):
        assert message in fails(capsys, lambda argv: train(*argv), *small, *flags)


def test_the_usual_transfer_model_trains_and_exports(small, capsys):
    """Augmentation, preprocessing as bare ops, and a frozen base that is called with training=False."""
    base, pixels = convnet().get_layer("base"), keras.Input((8, 8, 3))
    base.trainable = False
    x = keras.Sequential([layers.RandomFlip(), layers.RandomRotation(0.1)])(pixels)
    x = base(keras.applications.mobilenet_v2.preprocess_input(x), training=False)
    x = layers.Dropout(0.2)(layers.GlobalAveragePooling2D()(x))
    keras.Model(pixels, layers.Dense(7, activation="softmax")(x)).save("usual.keras")
    train(*small, "--model", "usual.keras", "--rho", 0.5, "--out", "run")
    assert "frozen, and stay so" in capsys.readouterr().err
    assert read_result(Path("run"))["backbone_tensors_trained"] == 0
    cli.main(["export", "run", "--out", "usual.tflite"])
    assert Path("usual.labels.txt").read_text().split() == ["a", "b", "c"]
