"""What goes wrong in real fleets: wrong labels, one name twice, shared photos, and boards that come late."""

import csv
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from boards import board, dealt, federate, loaded, pixels, saved
from helpers import write_model, write_spots
from PIL import Image

from elastic_keras import cli
from elastic_keras.errors import ElasticError
from elastic_keras.federation.simulation import part_of
from elastic_keras.runs.results import Run

pytestmark = pytest.mark.filterwarnings("ignore::elastic_keras.errors.ElasticWarning")


@pytest.fixture(autouse=True)
def _model():
    write_model("own.keras")


def write_colours(folder, count, seed, names="rgb"):
    """Noise that leans to red, green or blue, in class folders with the `names`."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        pixels = rng.normal(110, 20, (8, 8, 3)) + 40 * np.eye(3)[number % 3]
        path = Path(folder, names[number % 3], f"{seed}-{number}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype("uint8")).save(path)
    return folder


def colours(name, count, seed, names="rgb"):
    return board(name, loaded(write_colours(f"photos-{name}", count, seed, names)))


def test_a_board_with_shifted_labels_is_left_out_and_named_though_it_is_the_largest():
    boards = [colours("gate", 60, 0), colours("barn", 60, 1), colours("field", 180, 2, "gbr")]
    finished = federate(boards)
    result = finished.result
    assert [warning for warning in result.warnings if "The board" in warning and "contradict" in warning] == [
        "The board field is left out, because its labels contradict those of the other boards. Check them."
    ]
    assert result.test.metrics["accuracy"] > 0.95
    assert result.train_examples == sum(len(each.data.train) for each in boards[:2])
    assert result.test.examples == sum(len(each.data.test) for each in boards[:2])
    assert not finished.row("field").in_head and not len(boards[2].outcome.data.train)


def test_a_board_in_other_units_does_not_set_the_units_either(tmp_path):
    _, boards = dealt(write_spots(tmp_path / "spots", "regression", 240)[0], 3, task="regression")
    in_grams = boards[2].data.map(lambda part: replace(part, labels=1000 * part.labels))
    result = federate([*boards[:2], board("grams", in_grams)]).result
    assert any("board grams is left out" in warning for warning in result.warnings)
    assert result.test.metrics["r_squared"] > 0.95


def test_two_boards_that_contradict_each_other_give_no_model():
    with pytest.raises(ElasticError, match="barn, gate give different labels"):
        federate([colours("gate", 60, 0), colours("barn", 60, 1, "grb")])


def test_a_late_board_with_wrong_labels_stays_out_of_the_test_score():
    finished = federate([colours("gate", 60, 0)], late=[colours("barn", 60, 1, "gbr")])
    assert finished.result.test.metrics["accuracy"] > 0.95
    assert "contradict" in finished.row("barn").notes[0]


def test_boards_with_one_host_name_all_take_part_and_a_restarted_one_keeps_its_name():
    photos = [loaded(write_colours(f"photos-{seed}", 45, seed)) for seed in range(2)]
    first = board("pi", photos[0], out="first")
    second = board("pi", photos[1], out="second")
    clone = board("pi", photos[0], out="clone")
    restarted = board("pi", photos[1], out="second")
    finished = federate([first, second, clone], late=[restarted], late_at="scores")
    assert [row.name for row in finished.result.federation.boards] == ["pi", "pi-2", "pi-3"]
    assert [each.outcome.federation.board for each in (first, restarted, clone)] == ["pi", "pi-2", "pi-3"]
    assert finished.result.train_examples == sum(len(data.train) for data in photos)


def test_photos_on_two_boards_count_once_and_are_not_tested_on_after_training():
    """Each board has been given another's training photos as its test split."""
    data = loaded(write_colours("photos", 180, 0))
    everything = data.train + data.test

    def having(name, train, test):
        return board(name, replace(data, train=everything.subset(train), test=everything.subset(test)))

    order = np.random.default_rng(0).permutation(180)
    boards = [
        having("gate", order[:100], order[140:170]),
        having("barn", order[60:150], np.r_[order[:10], order[160:]]),
    ]
    finished = federate(boards)
    assert (finished.result.train_examples, finished.result.test.examples) == (150, 30)
    assert "shares 40 photo(s)" in finished.row("barn").notes[0]
    assert [each.outcome.test.examples for each in boards] == [20, 20]
    assert Run.open("run").trained_on == set(everything.subset(order[:150]).digests)


def test_photos_that_trained_an_earlier_run_are_not_tested_on_with_its_model():
    gate = colours("gate", 60, 0)
    federate([gate])
    saved(gate)
    data = gate.data
    again = board("again", replace(data, test=data.test + data.train.subset(np.arange(9))), model="gate")
    assert federate([again], out="next", model="gate").result.test.examples == len(data.test)


def test_a_late_boards_photos_are_not_marked_as_trained_on_and_an_update_learns_only_those():
    gate = colours("gate", 60, 0)
    late = colours("late", 60, 1)
    finished = federate([gate], late=[late])
    assert not finished.row("late").in_head
    run = saved(late)
    assert run.trained_on == set(gate.data.train.digests)
    with open("late/splits.csv", encoding="utf-8-sig") as table:
        assert {row["split"] for row in csv.DictReader(table)} == {"test"}

    for name in ("photos-gate", "photos-late"):
        shutil.copytree(name, "both", dirs_exist_ok=True)
    cli.main(["update", "late", "--dataset", "both", "--out", "next"])
    updated = Run.open("next")
    assert updated.result.train_examples == len(updated.trained_on) > len(gate.data.train)


def test_the_guard_of_twenty_photos_counts_only_those_of_the_agreed_classes():
    late = colours("late", 45, 1, "rxy")
    assert len(late.data.train) > 20
    with pytest.raises(ElasticError, match=r"has 1\d different .* agreed on.*--allow_few"):
        federate([colours("gate", 60, 0)], late=[late])


def test_a_label_that_a_board_lacks_is_unknown_there(tmp_path):
    data = loaded(write_spots(tmp_path / "spots", "multilabel", 450)[0], "multilabel")
    parts = [part_of(data, "iid", number, 3) for number in range(3)]

    def without_first_label(part):
        narrower = part.map(lambda examples: replace(examples, labels=examples.labels[:, 1:]))
        return replace(narrower, class_names=part.class_names[1:])

    boards = [board("all", parts[0]), *(board(f"b{n}", without_first_label(parts[n])) for n in (1, 2))]
    result = federate(boards).result
    logits = boards[0].outcome.classifier.model(pixels(data.test)).numpy()
    assert np.mean((logits[:, 0] > 0) == data.test.labels[:, 0]) > 0.85
    assert result.test.metrics["mean_average_precision"] > 0.95
