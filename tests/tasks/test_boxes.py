"""The detection task: its scores against pycocotools and brute force, and its labels."""

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from elastic_keras import ElasticError
from elastic_keras.data.corrections import corrected
from elastic_keras.data.examples import Examples
from elastic_keras.data.known import TRAIN, KnownImages, roles_like
from elastic_keras.heads.leave_out import clearly_better
from elastic_keras.tasks.detection import DETECTION, boxes
from elastic_keras.tasks.detection.given import from_program, holds_boxes
from elastic_keras.tasks.detection.scores import Counts
from elastic_keras.tasks.detection.text import from_texts

NAMES = ["ant", "bee", "fly"]


def scene(seed, images=30, blur=0.02, crowds=False):
    """Labels, and finds that miss some boxes, misplace the others, and add false ones."""
    rng = np.random.default_rng(seed)
    finds = np.zeros((images, 20, 6), np.float32)
    labels = []
    for image in range(images):
        count = rng.integers(7)
        corners = rng.uniform(0, 0.7, (count + 4, 2))
        sizes = rng.uniform(0.1, 0.3, (count + 4, 2))
        rows = np.c_[rng.choice(3, count + 4, p=[0.6, 0.3, 0.1]), corners, corners + sizes]
        labels.append(
            [*rows[:count], *([[boxes.crowd_of(0), 0, 0, 0.6, 0.6]] if crowds and image % 3 else [])]
        )
        probabilities = rng.uniform(0.01, 0.6, count + 4) + 0.39 * (np.arange(count + 4) < count)
        found = np.insert(rows, 1, probabilities, axis=1)[rng.random(count + 4) < 0.85]
        found = np.r_[found, found[:2] * [1, 0.7, 1, 1, 1, 1]]
        found[:, 2:] += blur * rng.normal(size=(len(found), 4)).clip(-1.2, 1.2)
        finds[image, : len(found)] = found[np.argsort(-found[:, 1])]
    return finds, boxes.labels_of(labels)


def by_pycocotools(finds, labels):
    def entry(image, number, left, top, right, bottom):
        box = [left, top, right - left, bottom - top]
        return {"image_id": image, "category_id": int(number), "bbox": box, "area": box[2] * box[3]}

    marked = [
        entry(image, max(row[0], -2 - row[0]), *row[1:]) | {"iscrowd": int(row[0] < 0)}
        for image, label in enumerate(labels.tolist())
        for row in label
        if row[0] != -1
    ]
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": image} for image in range(len(labels))],
        "categories": [{"id": number} for number in range(3)],
        "annotations": [row | {"id": number} for number, row in enumerate(marked, 1)],
    }
    truth.createIndex()
    found = [
        entry(image, row[0], *row[2:]) | {"score": row[1]}
        for image, rows in enumerate(finds.tolist())
        for row in rows
        if row[1]
    ]
    judge = COCOeval(truth, truth.loadRes(found), "bbox")
    judge.params.iouThrs = np.array([0.5])
    judge.evaluate()
    judge.accumulate()
    return judge.eval["precision"][0, :, :, 0, -1].mean(axis=0)


@pytest.mark.parametrize("seed", range(6))
def test_map50_equals_pycocotools_and_the_losses_add_up_to_the_rest(seed):
    finds, labels = scene(seed, blur=0.035, crowds=seed % 2)
    expected = by_pycocotools(finds, labels)
    assert 0.2 < expected.mean() < 0.9
    assert DETECTION.by_output(finds, labels) == pytest.approx(expected, abs=1e-9)
    assert DETECTION.summary(finds, labels)["map50"] == pytest.approx(expected.mean())
    assert DETECTION.losses(finds, labels).mean() == pytest.approx(1 - expected.mean())


def by_hand(finds, labels, thresholds, classes=range(3)):
    """F1, and the count's error."""
    right = total = error = 0
    for rows, label in zip(finds.tolist(), labels.tolist(), strict=True):
        for number in classes:
            free = [box[1:] for box in label if box[0] == number]
            found = [row[2:] for row in rows if row[0] == number and row[1] >= thresholds[number]]
            total += len(free) + len(found)
            error += abs(len(free) - len(found))
            for left, top, far, bottom in found:
                x, y = (left + far) / 2, (top + bottom) / 2
                if around := [b for b in free if b[0] <= x <= b[2] and b[1] <= y <= b[3]]:
                    free.remove(
                        min(around, key=lambda b: abs(b[0] + b[2] - 2 * x) + abs(b[1] + b[3] - 2 * y))
                    )
                    right += 1
    return 2 * right / total, error / len(labels)


@pytest.mark.parametrize("seed", range(3))
def test_f1_the_counts_error_and_the_thresholds_equal_brute_force(seed):
    finds, labels = scene(seed)
    thresholds = DETECTION.thresholds(finds, labels)
    card = DETECTION.scorecard(finds, labels, NAMES, thresholds)
    assert [card.metrics["f1"], card.metrics["count_error"]] == pytest.approx(
        by_hand(finds, labels, thresholds)
    )
    for number, row in enumerate(card.objects):
        assert [row.f1, row.count_error] == pytest.approx(by_hand(finds, labels, thresholds, [number]))
        cuts = finds[(finds[..., 0] == number) & (finds[..., 1] > 0), 1].tolist()
        assert row.f1 == pytest.approx(max(by_hand(finds, labels, [cut] * 3, [number])[0] for cut in cuts))


def test_better_sizes_alone_keep_a_rung():
    sharp, labels = scene(0, blur=0.005)
    swollen = sharp.copy()
    swollen[::2, :, 2:] += [-0.06, -0.06, 0.06, 0.06]
    assert DETECTION.summary(sharp, labels)["f1"] == DETECTION.summary(swollen, labels)["f1"]
    assert clearly_better(sharp, swollen, labels, DETECTION)
    assert not clearly_better(swollen, sharp, labels, DETECTION)


def test_the_intervals_hold_the_truth_about_19_times_in_20():
    finds, labels = scene(0, images=500, blur=0.03)
    truth = DETECTION.summary(finds, labels)
    draws = np.random.default_rng(0).integers(len(labels), size=(40, 30))
    cards = [DETECTION.scorecard(finds[rows], labels[rows], NAMES) for rows in draws]
    for metric, value in truth.items():
        low, high = np.array([card.intervals[metric] for card in cards]).T
        spread = np.std([card.metrics[metric] for card in cards])
        assert np.mean((low < value) & (value < high)) > 0.85 and np.mean(high - low) < 5.5 * spread, metric


def test_the_interval_holds_the_truth_on_four_crowded_images_too():
    rng = np.random.default_rng(0)
    objects = np.full(4, 100)
    covered = []
    for found in rng.binomial(objects, rng.beta(12, 4, (400, 4))):  # three quarters, and no false one
        low, high = Counts(objects, found, found, objects - found).intervals(1.0)["f1"]
        covered.append(low < 2 * 0.75 / 1.75 < high)
    assert 0.92 < np.mean(covered) < 0.99


@pytest.mark.parametrize("count", [1, 20, 600])
def test_near_finds_are_right_for_points_and_guesses_are_not_however_many_there_are(count):
    rng = np.random.default_rng(0)
    points = rng.random((1200 // max(count, 20), count, 2))
    labels = boxes.labels_of([np.c_[np.zeros(count), spots, spots] for spots in points])

    def scores(spots):
        ranks = np.broadcast_to(np.linspace(0.99, 0.6, count), spots.shape[:2])
        return DETECTION.summary(np.dstack([0 * ranks, ranks, spots - 0.1, spots + 0.1]), labels)

    near = scores(points + rng.normal(0, 0.02 / count**0.5, points.shape))
    assert min(near["f1"], near["map50"]) > 0.95
    assert scores(rng.random(points.shape))["f1"] < 0.3


def test_a_model_that_finds_nothing_and_images_that_show_nothing():
    finds, labels = scene(0)
    card = DETECTION.scorecard(0 * finds, labels, NAMES)
    assert card.metrics["f1"] == 0 and card.metrics["map50"] == pytest.approx(0)
    assert DETECTION.for_counts(np.ones(4)).thresholds(0 * finds, labels) == [0.5] * 4
    card = DETECTION.scorecard(finds, boxes.labels_of([[]] * len(finds)), NAMES)
    assert card.metrics["f1"] is card.metrics["map50"] is None
    assert card.metrics["count_error"] == (finds[..., 1] >= 0.5).sum() / len(finds)


def test_labels_read_back_from_their_texts_and_follow_their_classes():
    _, labels = scene(1, crowds=True)
    labels = DETECTION.merged(np.r_[labels, labels[:, :, [0, 1, 2, 1, 2]]], np.tile(np.arange(30), 2))
    names, again = from_texts(DETECTION.texts(labels, NAMES))
    assert names == NAMES and np.array_equal(again, labels)
    turned = DETECTION.renumbered(labels, NAMES, ["wasp", "Fly", "bee", "ant"])
    assert DETECTION.texts(turned, ["wasp", "fly", "bee", "ant"]) == DETECTION.texts(labels, NAMES)
    fewer = DETECTION.renumbered(labels, NAMES, ["bee"])
    assert boxes.tally(fewer, 3).tolist() == (boxes.tally(labels, 3)[:, [1]] * [1, 0, 0]).tolist()
    with pytest.raises(ElasticError, match="the label 'cat' is neither"):
        from_texts(["cat"])


def test_a_program_may_give_shares_pixels_names_points_and_padding():
    expected = np.float32([[[0, 0.5, 0.5, 0.5, 0.5], [1, 0.1, 0.2, 0.3, 0.8]], [[-1] * 5] * 2])
    for given, names in [
        ([[("bee", 20, 20, 60, 80), ("ant", 100, 50)], []], ["ant", "bee"]),
        ([[{"class": 1, "box": [0.1, 0.2, 0.3, 0.8]}, {"class": 0, "box": [0.5] * 4}], []], []),
        (np.array([[[1, 20, 20, 60, 80], [0, 100, 50, 100, 50]], [[0] * 5, [-1, 0, 0, 0, 0]]]), []),
    ]:
        assert holds_boxes(given)
        found = from_program(given, "train", (100, 200))
        assert found[0] == names and np.array_equal(found[1], expected)
    assert not any(map(holds_boxes, [np.eye(5), ["abc"], [["abc", "de"]], np.zeros((4, 8, 8, 3))]))
    with pytest.raises(ElasticError, match="train example 1 is inverted"):
        from_program([[], [(0, 50, 50, 20, 20)]], "train", (100, 200))
    with pytest.raises(ElasticError, match="train example 0 has 3001 boxes"):
        from_program([np.ones((3001, 5))], "train")
    with pytest.raises(ElasticError, match="Among 5000 images, one may have 2000"):
        from_program([np.ones((2500, 5)), *[[]] * 4999], "train")


def test_labels_of_different_lengths_are_joined_and_corrected():
    def examples(*labels):
        return Examples.from_arrays(np.arange(len(labels))[:, None], boxes.labels_of(labels))

    ant, bee = [0, 0.1, 0.1, 0.2, 0.2], [1, 0.5, 0.5, 0.9, 0.9]
    old, new = examples([ant], [bee]), examples([ant], [bee, ant])
    assert boxes.tally((old + new).labels, 2).tolist() == [[1, 0], [0, 1], [1, 0], [1, 1]]
    found = corrected(KnownImages(old, roles_like(TRAIN, 2)), new, DETECTION, set())
    assert found.corrected == {old.digests[1]} and np.array_equal(found.known.examples.labels, new.labels)
    assert examples(*[[ant]] * 30, *[[ant, bee]] * 10, []).strata.tolist() == [1] * 30 + [2] * 10 + [0]


def test_an_answer_is_in_the_images_own_pixels():
    finds = np.float32(
        [[1, 0.9, 0.1, 0.2, 0.5, 1.1], [0, 0.6, 0, 0, 1, 1], [1, 0.4, 0, 0, 0.5, 0.5], [0] * 6]
    )
    answer = DETECTION.answer(finds, NAMES, [0.7, 0.3, 0.5], 1).in_pixels(100, 400)
    assert [(found.name, found.box) for found in answer.objects] == [
        ("bee", [40, 20, 200, 100]),
        ("bee", [0, 0, 200, 50]),
    ]
    assert answer.counts == {"ant": 0, "bee": 2, "fly": 0}


def test_an_export_agrees_unless_it_loses_adds_or_moves_objects():
    finds, _ = scene(0)
    is_find = finds[..., 1:2] > 0
    agrees, drift = DETECTION.agreement(finds, finds + is_find * [0, 0.01, 0.002, 0, 0, 0.002])
    assert agrees.min() == 1 and drift == pytest.approx(0.01, abs=1e-6)
    for change in ([0, -0.3, 0, 0, 0, 0], [0, 0.3, 0, 0, 0, 0], [0, 0, 0.2, 0, 0.2, 0], [1, 0, 0, 0, 0, 0]):
        assert DETECTION.agreement(finds, finds + is_find * change)[0].mean() < 0.85
