"""Data that a program hands over: its labels' names, and the scale of its pixels."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import write_images

from elastic_keras import ElasticError
from elastic_keras.data.arrays import as_splits, check_pixel_range

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 8, 3)).astype("float32")
NAMES = ["dog", "cat", "émeu", "cat", "dog", "dog"]


def splits(train, validation=None, task=None):
    return as_splits(train, validation, tf.TensorSpec([None, 8, 8, 3]), np.empty, task)


def names_of(data, part):
    return [data.class_names[label] for label in part.labels]


class Batches(keras.utils.PyDataset):
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return PIXELS[4 * index : 4 * index + 4], np.array(NAMES[4 * index : 4 * index + 4])


@pytest.mark.parametrize(
    "make",
    [
        lambda: (PIXELS, NAMES),
        lambda: (PIXELS, np.array(NAMES, object)[:, None]),
        lambda: tf.data.Dataset.from_tensor_slices((PIXELS, NAMES)),
        lambda: tf.data.Dataset.from_tensor_slices((PIXELS, NAMES)).batch(4),
        Batches,
    ],
)
def test_labels_may_be_names(make):
    data = splits(make(), (PIXELS[:2], ["émeu", "dog"]))
    assert data.class_names == ["cat", "dog", "émeu"]
    assert names_of(data, data.train) == NAMES and names_of(data, data.validation) == ["émeu", "dog"]
    assert np.array_equal([load() for load in data.train.loaders], PIXELS)


def test_a_missing_or_unknown_name_is_refused():
    with pytest.raises(ElasticError, match="example 1 is None"):
        splits((PIXELS[:2], ["cat", None]))
    with pytest.raises(ElasticError, match="classes that train lacks: fox"):
        splits((PIXELS, NAMES), (PIXELS[:1], ["fox"]))


@pytest.mark.parametrize("mode", ["int", "categorical", "binary"])
def test_two_datasets_are_matched_by_their_class_names(tmp_path, mode):
    shutil.copytree(write_images(tmp_path / "train", 2, classes=["a", "b", "c"]), "val")
    shutil.rmtree("val/a")
    options = {"image_size": (8, 8), "shuffle": False, "verbose": False}
    train = keras.utils.image_dataset_from_directory("train", class_names=["c", "a", "b"], **options)
    data = splits(train, keras.utils.image_dataset_from_directory("val", label_mode=mode, **options))
    assert data.class_names == ["c", "a", "b"] and names_of(data, data.validation) == ["b", "b", "c", "c"]


@pytest.mark.parametrize(
    ("scale", "cause"),
    [
        (lambda x: x / 255, r"are in 0\.\.1"),
        (lambda x: x / 127.5 - 1, r"are in -1\.\.1"),
        (lambda x: (x / 255 - 0.45) / 0.225, "a mean had been subtracted"),
        (lambda x: x - [104, 117, 124], "a mean had been subtracted"),
        (lambda x: x * 16, "Scale them down"),
    ],
)
def test_pixels_that_were_scaled_for_another_model_are_refused(scale, cause):
    check_pixel_range(splits((PIXELS * 1.04 - 5, NAMES), (PIXELS // 20, NAMES)), "resnet18")
    with pytest.raises(ElasticError, match=rf"0\.\.255, and the images of validation .*{cause}"):
        check_pixel_range(splits((PIXELS, NAMES), (scale(PIXELS), NAMES)), "resnet18")


def test_boxes_come_as_lists_or_as_batches_that_are_padded_each_in_their_own_way():
    listed = [[("dog", 0, 2, 4, 8)], [], [("dog", 4, 4, 8, 8), ("cat", 2, 2, 4, 4)]] * 2
    data = splits((PIXELS, listed), (PIXELS[:1], [[("Dog", 0, 2, 4, 8)]]))
    assert (data.task, data.class_names) == ("detection", ["cat", "dog"])
    assert data.train.labels[0, 0].tolist() == data.validation.labels[0, 0].tolist() == [1, 0, 0.25, 0.5, 1]

    def pairs():
        for pixels, label in zip(PIXELS, data.train.labels, strict=True):
            yield pixels, label[label[:, 0] >= 0]

    signature = tf.TensorSpec([8, 8, 3]), tf.TensorSpec([None, 5])
    batches = tf.data.Dataset.from_generator(pairs, output_signature=signature).padded_batch(2)
    assert np.array_equal(splits(batches).train.labels, data.train.labels)
