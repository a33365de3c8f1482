"""The map of objects, the head that is solved for it, and tiles. Nothing here trains a model."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from scipy.special import logit
from sklearn.linear_model import Ridge

from elastic_keras.common.geometry import Size
from elastic_keras.common.tiles import Tiles
from elastic_keras.data.examples import Examples
from elastic_keras.heads.finding.finder import Finder, Reader
from elastic_keras.heads.finding.statistics import Lead, Statistics
from elastic_keras.heads.finding.sums import Products
from elastic_keras.heads.linear import one_thread
from elastic_keras.recipes.finding.method import FINDING
from elastic_keras.recipes.finding.windows import Windows
from elastic_keras.runs.places_file import PlacesFile
from elastic_keras.tasks.detection import DETECTION, boxes, maps

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(autouse=True)
def _one_thread():
    with one_thread():
        yield


LABEL = [
    [0, 0.1, 0.2, 0.3, 0.7],
    [1, 0.55, 0.1, 0.95, 0.9],
    [1, 0.42, 0.83, 0.42, 0.83],
    [0, 0.97, 0, 1, 0.04],
]


def test_a_map_that_holds_a_labels_targets_gives_the_label_back():
    [label] = boxes.labels_of([np.array(LABEL)])
    targets = maps.Targets.of(label, 12, 20, 2)
    [finds] = maps.finds_in(np.dstack([logit(targets.bumps.clip(1e-6, 0.9999)), targets.shapes])[None])
    found = boxes.as_rows(finds[finds[:, 1] > 0])
    np.testing.assert_allclose(boxes.in_order(found.round(4)), label, atol=1e-4)


def test_a_crowd_is_neither_object_nor_background():
    bumps = maps.Targets.of(np.array([[boxes.crowd_of(1), 0, 0, 0.45, 1]]), 4, 10, 2).bumps
    assert (bumps[:, :5, 1] == maps.UNKNOWN).all() and not bumps[:, 5:].any() and not bumps[..., 0].any()


def test_the_rows_that_are_solved_from_give_the_map_of_numpy_and_of_keras():
    rng = np.random.default_rng(0)
    levels = [rng.normal(size=(1, *shape)).astype("f") for shape in [(8, 12, 5), (4, 6, 200), (2, 3, 90)]]
    reader = Reader([5, 200, 90])
    weights = rng.normal(size=(reader.width, 6)).astype("f")
    rows = reader.rows([x for [x] in levels], *np.indices((8, 12)).reshape(2, -1))
    finder = reader.finder(weights)
    inputs = [keras.Input(x.shape[1:]) for x in levels]
    model = keras.Model(inputs, finder.layers(inputs))
    for name, arrays in finder.weights().items():
        model.get_layer(name).set_weights(arrays)
    for outputs in finder(levels), model(levels):
        np.testing.assert_allclose(np.reshape(outputs[maps.NAME], (-1, 6)), rows @ weights, atol=2e-3)


def test_the_sums_give_scikit_learns_ridge_on_standardised_features():
    rng = np.random.default_rng(0)
    x = rng.normal(3, [1, 2, 5], (200, 3))
    y = x @ rng.normal(size=(3, 2)) + rng.normal(size=(200, 2))
    products = Products.none(4, 2)
    products.add(np.c_[x, np.ones(200)].astype("f"), y.astype("f"))
    expected = Ridge(50).fit(x / x.std(axis=0), y).predict(x / x.std(axis=0))
    np.testing.assert_allclose(np.c_[x, np.ones(200)] @ products.solved(50), expected, atol=1e-3)


def noise_with_boxes(count):
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 0.7, (count, 2, 2))
    labels = np.dstack([np.tile([0, 1], (count, 1)), corners, corners + 0.25]).astype("f")
    digests = np.array([f"{rng.integers(16**8):08x}" for _ in range(count)])
    return rng.normal(size=(count, 8, 8, 40)).astype("f"), labels, digests


def test_the_statistics_of_two_boards_merge_into_those_of_one():
    x, labels, digests = noise_with_boxes(12)

    def of(part):
        return Statistics.empty([40], 2).with_images([x[part]], labels[part], digests[part], digests[part])

    whole, merged = of(slice(None)), of(slice(5, None)).merged(of(slice(5)))
    np.testing.assert_allclose(merged.sums.solved().kernels[0], whole.sums.solved().kernels[0], atol=1e-3)
    assert merged.images == 12 and merged.left_out.examples.tolist() == sorted(digests)


def test_copies_in_one_group_do_not_flatter_the_left_out_score():
    x, labels, digests = (np.repeat(part, 4, axis=0) for part in noise_with_boxes(4))
    names = np.char.add(digests, np.arange(16).astype(str))
    apart, together = (
        Statistics.empty([40], 2).with_images([x], labels, names, groups).left_out.score(DETECTION)
        for groups in (names, digests)
    )
    assert together < 0.3 and apart > 0.7


@pytest.mark.parametrize(
    ("photo", "box", "side", "strides"),
    [
        (500, 0.6, 224, (16, 32)),
        (550, 0.063, 288, (8, 16)),
        (2048, 0.004, 2048, (4, 8, 16)),
        (200, 0.04, 384, (8, 16)),
        (1000, 0, 288, (8, 16)),
    ],
)
def test_the_boxes_choose_the_size_and_the_strides(photo, box, side, strides):
    examples = Examples(["a"], [list], np.array([[[0, 0.1, 0.1, 0.1 + box, 0.1 + box]]], np.float32))
    assert FINDING.side_for(examples, photo) == side
    assert FINDING.taps_for(examples, Size.of(side), DETECTION).strides == strides


@pytest.mark.parametrize("size", [Size(640, 640), Size(1088, 1920), Size(96, 5000), Size(3072, 4096)])
def test_tiles_cover_an_image_and_join_up_again(size):
    tiles = Tiles.covering(size)
    assert np.allclose(tiles.image, size, rtol=0.05) and tiles.tile.pixels <= 640**2
    assert Tiles.of_image(tiles.image, tiles.rows, tiles.columns) == tiles
    images = np.random.default_rng(0).integers(255, size=(2, *tiles.image, 1), dtype=np.uint8)
    parts = np.concatenate(tiles.batches(images, 5))
    np.testing.assert_array_equal(tiles.joined(parts[:, ::32, ::32]), images[:, ::32, ::32])


def test_a_windows_boxes_lie_where_its_pixels_show_the_objects():
    image = np.zeros((1, 128, 192, 3), np.uint8)
    image[0, 40:60, 80:110] = 200
    labels = np.array([[[0, 80 / 192, 40 / 128, 110 / 192, 60 / 128]]], np.float32)
    windows = Windows(Examples.from_arrays(image, labels), Tiles(Size(128, 128), 1, 2), [1, 0], 0)
    rows, views = np.divmod(np.arange(24), 12)
    [(_, pixels)] = windows.examples(rows, views).batches(range(24), 24)
    for row, view, x in zip(rows, views, pixels, strict=True):
        [[number, *edges]] = windows.label(row, view)
        down, across = np.nonzero(x[..., 0] > 150)
        seen = [across.min(), down.min(), across.max() + 1, down.max() + 1]
        np.testing.assert_allclose(128 * np.array(edges), seen, atol=1.5)
        assert number == 0 or {0, 128} & set(seen)


def test_a_trained_head_outlasts_a_new_class_and_is_moved_by_new_images():
    x, labels, digests = noise_with_boxes(8)
    levels = [x, x[:, ::2, ::2, :8]]
    first = Statistics.empty([40, 8], 2).with_images(
        [y[:6] for y in levels], labels[:6], digests[:6], digests[:6]
    )
    trained = Finder(
        [np.random.default_rng(0).normal(size=(3, 3, 40, 6)).astype("f")], np.arange(6, dtype="f")
    )
    nothing = Statistics.empty([40, 8], 2).left_out
    after_rounds = Statistics(first.sums, 6, nothing, Lead.of(trained, first.sums.solved()))
    expected = trained(levels)[maps.NAME]
    assert len(after_rounds.solved()[0].kernels) == 1

    widened = after_rounds.with_classes(np.array([2, 0]), 3).solved()[0](levels)[maps.NAME]
    np.testing.assert_allclose(widened[..., [2, 0, 3, 4, 5, 6]], expected, atol=1e-3)
    assert widened[..., 1].max() < maps.LEAST_LOGIT
    taught = after_rounds.with_images([y[6:] for y in levels], labels[6:], digests[6:], digests[6:])
    moved = replace(taught, left_out=nothing).solved()[0](levels)[maps.NAME] - expected
    is_centre = maps.Targets.of(labels[7], 8, 8, 2).bumps == 1
    assert (moved[7, ..., :2][is_centre] > 1).all()


def test_stored_sums_still_give_their_head():
    """The fixture has learnt from `dots(0)`."""
    run = SimpleNamespace(folder=FIXTURES / "detection_v1", result=SimpleNamespace(task="detection"))
    finder, _ = PlacesFile.read(run).learnt.statistics.solved()
    x, labels = dots(1)
    assert DETECTION.main_score(DETECTION.from_outputs(finder([x])), labels) > 0.9


def dots(seed):
    """Maps in which one place is lit, and a box around each."""
    rng = np.random.default_rng(seed)
    places = rng.integers(1, 7, (16, 2))
    x = rng.normal(0, 0.05, (16, 8, 8, 2)).astype("f")
    x[np.arange(16), places[:, 1], places[:, 0], 0] = 1
    return x, np.c_[np.zeros(16), (places - 0.5) / 8, (places + 1.5) / 8].astype("f")[:, None]
