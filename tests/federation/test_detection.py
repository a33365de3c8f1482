"""Boards that learn to find objects, beside one machine that has all their photos."""

import numpy as np
import pytest
import scenes
from boards import board, federate, saved
from helpers import train, weights_of

import elastic_keras as ek
from elastic_keras.common import tiles
from elastic_keras.data import sources
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.finding import SharedFinding
from elastic_keras.federation.messages import Layout
from elastic_keras.federation.sharing import Wish
from elastic_keras.federation.wire import Refusal
from elastic_keras.runs.places_file import PlacesFile
from elastic_keras.runs.results import Run

pytestmark = pytest.mark.filterwarnings("ignore::elastic_keras.errors.ElasticWarning")


def camera(name, train, test):
    return board(name, sources.load(scenes.write(f"photos-{name}", train=train, test=test), None, 64))


def together(parts):
    return np.concatenate([images for images, _ in parts]), [each for _, found in parts for each in found]


def test_boards_with_other_classes_get_the_finder_of_one_machine_and_can_update_it():
    scenes.backbone().save("own.keras")
    classes = ("bar", "tile"), ("dot", "tile")
    trained = [scenes.scenes(24, seed, names) for seed, names in enumerate(classes)]
    tested = [scenes.scenes(6, 10 + seed, names) for seed, names in enumerate(classes)]
    boards = [camera(f"b{n}", trained[n], tested[n]) for n in range(2)]
    sent = []

    def keep(board, stage, answer):
        if board.name == "b0" and hasattr(answer, "arrays"):
            sent.append(answer.arrays)
        return answer

    result = federate(boards, keep, budget=600).result
    assert (result.task, result.class_names) == ("detection", ["bar", "dot", "tile"])
    assert (result.train_examples, result.test.examples) == (48, 12) and "no rounds" in result.stop_reason
    everything = scenes.write("all", train=together(trained), test=together(tested))
    train("--dataset", everything, "--model", "own.keras", "--out", "alone")
    alone = Run.open("alone")
    assert result.test.metrics["f1"] >= alone.result.test.metrics["f1"] - 0.03 > 0.8
    ours, theirs = (PlacesFile.read(run).learnt for run in (Run.open("run"), alone))
    for name in ("gram", "moments"):
        found, expected = (getattr(each.statistics.sums.centres, name) for each in (ours, theirs))
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-2)
    assert len(ours.statistics.left_out) == 48 and not {*ours.statistics.left_out.examples} & {*ours.digests}

    saved(boards[0])
    assert weights_of("b0") == weights_of("run")
    updated = ek.load("b0").update(scenes.write("more", train=scenes.scenes(12, 5)), "next")
    assert updated.evaluate(everything)["f1"] > 0.85

    agreement = Agreement.between([Agreement.describing(b.data, b.data.train) for b in boards], "auto")
    sharing = boards[0].backbone.sharing(agreement)
    readers = [sharing.unpacked, sharing.visits()[0].read]
    for step, name, change, cause in [
        (0, "shapes sums", lambda x: x[1:], "shape"),
        (0, "centres sums", lambda x: 99 * x, "not those of the 24 photos"),
        (0, "centres sums", lambda x: np.r_[-1e9, x[1:]], "not those of any photos"),
        (1, "finds", lambda x: x + np.float32([3, 0, 0, 0, 0, 0]), "other classes"),
        (1, "labels", lambda x: x * np.float32([2, 1, 1, 1, 1]), "classes holds"),
        (1, "labels", lambda x: x * np.float32([1, 1, 1, 9, 1]), "boxes holds"),
    ]:
        with pytest.raises(Refusal, match=cause):
            readers[step]({**sent[step], name: change(sent[step][name])}, 24)


def test_boards_take_large_images_in_the_same_tiles(monkeypatch):
    monkeypatch.setattr(tiles, "_MOST_WHOLE_PIXELS", 96**2)
    monkeypatch.setattr(tiles, "_MOST_TILE_SIDE", 128)
    scenes.backbone((None, None, 3)).save("own.keras")
    shape = 128, 192, 3
    gate = camera("gate", scenes.scenes(20, 0, shape=shape), scenes.scenes(3, 1, shape=shape))
    assert federate([gate], input_size=160).result.test.metrics["f1"] > 0.9
    assert saved(gate).settings.tiles == [1, 2]
    assert ek.load("gate").evaluate("photos-gate")["f1"] > 0.9


def test_the_smallest_objects_set_the_size_and_every_board_gets_its_strides():
    wishes = [Wish(Layout(224, 224, 224, [16, 32]), 900), Wish(Layout(512, 448, 576, [8, 16]), 20)]
    assert SharedFinding.layout(wishes) == Layout(512, 448, 576, [8, 16, 32])
