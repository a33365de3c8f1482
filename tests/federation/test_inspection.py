"""Boards that learn from good parts, beside one machine that has all their photos."""

import shutil
from dataclasses import replace as changed
from pathlib import Path

import keras
import numpy as np
import pytest
from boards import board, federate, pixels, saved
from helpers import run_json, train, weights_of
from keras import layers
from msgspec.structs import replace
from PIL import Image

from elastic_keras import cli
from elastic_keras.data import sources
from elastic_keras.errors import ElasticError
from elastic_keras.federation import messages, terms
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.board_places import folds_of
from elastic_keras.federation.simulation import part_of
from elastic_keras.federation.wire import Refusal
from elastic_keras.heads.inspection.lookout import Appearance
from elastic_keras.heads.inspection.statistics import STYLES
from elastic_keras.runs.places_file import PlacesFile
from elastic_keras.runs.results import Run

pytestmark = pytest.mark.filterwarnings("ignore::elastic_keras.errors.ElasticWarning")

SIDE = 32


@pytest.fixture(autouse=True)
def _model():
    x = image = keras.Input((SIDE, SIDE, 3))
    x = layers.Rescaling(1 / 64, -2)(x)
    for channels in (8, 12):
        x = layers.Conv2D(channels, 4, 4, activation="tanh")(x)
    keras.Model(image, layers.Dense(2)(layers.GlobalAveragePooling2D()(x))).save("own.keras")


def write_parts(folder, count, seed, light=0, is_faulty=False):
    """Noise under a lamp on the left. A fault is a red patch."""
    rng = np.random.default_rng([seed, is_faulty])
    Path(folder).mkdir(parents=True, exist_ok=True)
    for number in range(count):
        image = rng.normal(110, 12, (SIDE, SIDE, 3))
        image[:, : SIDE // 2] += light
        if is_faulty:
            top, left = rng.integers(SIDE - 12, size=2)
            image[top : top + 12, left : left + 12] = 250, 0, 0
        Image.fromarray(image.clip(0, 255).astype("uint8")).save(Path(folder, f"{seed}-{number}.png"))
    return folder


def read(folder):
    return sources.load(folder, None, SIDE, needs_classes=False)


def line(name, seed, good=30, faults=0, light=0, tested=0, called="good", **more):
    """A board whose photos have a split of their own."""
    for split, counts, first in (
        ("train", (good, faults), seed),
        ("test", (tested or 1, tested), 100 + seed),
    ):
        if good:
            write_parts(f"photos-{name}/{split}/{called}", counts[0], first, light)
        if counts[1]:
            write_parts(f"photos-{name}/{split}/scratch", counts[1], first, light, is_faulty=True)
    return board(name, read(f"photos-{name}"), **more)


def test_boards_under_unlike_lamps_get_the_model_and_the_false_alarms_of_one_machine(capsys):
    boards = [line(f"b{n}", n, good=40, light=light, tested=8) for n, light in enumerate((-25, 0, 25))]
    finished = federate(boards, false_alarms=0.1, budget=600)
    result = finished.result
    assert (result.task, result.normal, result.class_names) == ("anomaly", "good", ["good", "scratch"])
    assert (result.train_examples, result.test.examples, result.federation.rounds) == (120, 48, [])
    for each in boards:
        shutil.copytree(f"photos-{each.name}", "all", dirs_exist_ok=True)
    train("--dataset", "all", "--model", "own.keras", "--false_alarms", "10%", "--out", "alone")
    assert result.test.metrics["auroc"] >= Run.open("alone").result.test.metrics["auroc"] - 0.01 > 0.95

    ours, theirs = (PlacesFile.read(Run.open(run)).learnt.statistics for run in ("run", "alone"))
    for name, seen in ours.appearances.items():  # each side may have set an odd photo aside
        pooled = theirs.appearances[name].sums
        np.testing.assert_allclose(
            seen.sums.places / seen.sums.count, pooled.places / pooled.count, atol=0.02
        )
    for n, light in enumerate((-25, 0, 25)):
        write_parts("fresh", 100, 200 + n, light)
    assert saved(boards[1]).settings.false_alarms == 0.1
    assert weights_of("b1") == weights_of("run")
    rows = run_json(capsys, "predict", "b1", "fresh")["predictions"]
    assert 0.03 < np.mean([row["fault"] for row in rows]) < 0.2


@pytest.mark.parametrize("style", STYLES.values(), ids=STYLES)
def test_left_out_photos_are_measured_as_by_a_model_that_never_met_them(style):
    first, second, new = np.random.default_rng(0).normal(size=(3, 5, 4, 4, 6)).astype("f")
    without, _ = Appearance.empty(style, 4, 4, 6).with_images([first, second])
    merged, _ = without.with_images([new])
    np.testing.assert_allclose(merged.left_out(new)[1], without.excess(new), atol=1e-3)


def test_no_photos_features_leave_and_too_few_good_parts_are_not_summed():
    boards = [line("gate", 0, faults=6), line("few", 1, good=8, faults=14), line("bin", 2, good=0, faults=25)]
    sent = {}

    def keep(board, stage, answer):
        sent.setdefault(board.name, []).extend(getattr(answer, "arrays", {}).items())
        return answer

    finished = federate(boards, keep, normal="good", miss_rate=0.1)
    assert {name for board in ("few", "bin") for name, _ in sent[board]} == {"labels", "peaks"}
    places = 30 * 4
    assert all(len(array) <= places / 10 for name, array in sent["gate"] if name.endswith("patches"))
    assert all(array.size <= 2 * len(array) for _, array in sent["gate"] if array.shape[:1] in [(30,), (36,)])
    assert [row.in_head for row in finished.result.federation.boards] == [False, False, True]
    assert "too few photos of good parts" in finished.row("few").notes[0]

    run = saved(boards[1])
    statistics = PlacesFile.read(run).learnt.statistics
    assert (statistics.good_count, statistics.rows.pooled.size, set(statistics.rows.digests)) == (30, 0, {""})
    assert run.result.train_examples == 30 + 6 + 14 + len(boards[2].data.train)
    assert run.result.estimated_scores["miss_rate"] <= 0.1

    cli.main(["update", "few", "--dataset", "photos-few", "--out", "next"])
    updated = Run.open("next")
    assert PlacesFile.read(updated).learnt.statistics.good_count == 38
    assert updated.settings.miss_rate == 0.1


def test_a_run_outlasts_a_lost_board_and_a_lost_server_and_a_latecomer_gets_the_model(capsys):
    boards = [line("gate", 0, tested=4), line("barn", 1, good=25, called="OK")]

    def fail(board, stage, answer):
        if stage == "test":
            raise KeyboardInterrupt
        return None if (board.name, stage) == ("barn", "left out") else answer

    with pytest.raises(KeyboardInterrupt):
        federate(boards, fail)
    with pytest.raises(ElasticError, match="--false_alarms was not given"):
        federate(boards, resume=True, false_alarms=0.2)
    late = line("late", 2, called="pass")
    finished = federate([boards[0], late], resume=True)
    assert finished.post.stages("gate") == ["hello", "test", "finish"]
    assert finished.result.class_names == ["good", "scratch"]
    assert [row.in_head for row in finished.result.federation.boards] == [True, True, False]
    assert (finished.result.train_examples, len(late.outcome.data.train)) == (55, 0)

    cli.main(["update", "run", "--dataset", "photos-late", "--out", "next"])
    assert Run.open("next").result.train_examples == 85
    assert run_json(capsys, "evaluate", "next", "--dataset", "photos-gate")["auroc"] > 0.95


def test_wrong_statistics_are_refused_by_name():
    gate = line("gate", 0)
    sent = {}

    def alter(board, stage, answer):
        if (board.name, stage) == ("barn", "statistics"):
            answer.arrays["layout sums"] = answer.arrays["layout sums"] * np.nan
        elif hasattr(answer, "arrays"):
            sent[len(sent)] = answer.arrays
        return answer

    finished = federate([gate, line("barn", 1)], alter)
    assert "NaN" in finished.post.refused["barn"] and finished.result.train_examples == 30

    sharing = gate.backbone.sharing(Agreement.describing(gate.data, gate.data.train))
    readers = [sharing.unpacked, *(visit.read for visit in sharing.visits())]
    for step, name, change, cause in [
        (0, "layout sums", lambda x: x * 99, "not those of the 30 photos"),
        (0, "layout origins", lambda x: x + 4, "origins holds"),
        (0, "layout patches", lambda x: x[:, 1:], "shape"),
        (0, "layout patches", lambda x: x[:0], "0 patches"),
        (0, "count", lambda x: x + 1, "count holds"),
        (1, "layout distances", lambda x: -x, "below 0"),
        (2, "labels", lambda x: x + 1, "labels holds"),
        (2, "peaks", lambda x: np.vstack([x, x]), "number of scores is 60"),
    ]:
        with pytest.raises(Refusal, match=cause):
            readers[step]({**sent[step], name: np.asarray(change(sent[step][name]))}, 30)


def test_what_cannot_be_learnt_is_said_before_any_pass():
    gate = line("gate", 0)
    with pytest.raises(ElasticError, match="--miss_rate needs known faults"):
        federate([gate], miss_rate=0.1)
    with pytest.raises(ElasticError, match="no board trains on 'god'"):
        federate([gate], normal="god")
    with pytest.raises(ElasticError, match="No board has enough photos of good parts"):
        federate([line("few", 1, good=8, faults=14)], task="anomaly")


def test_a_board_does_not_measure_other_photos_when_it_is_asked_again():
    gate = line("gate", 0)
    asked = []
    answer = gate.reply
    gate.reply = lambda request: asked.append(request) or answer(request)
    federate([gate])
    work = next(request for request in asked if getattr(request, "stage", "") == "left out")
    with pytest.raises(Refusal, match="other photos than before"):
        answer(replace(work, question=messages.AskLeftOut(0, 25)))


def test_boards_with_one_class_each_still_train_a_classifier():
    boards = [
        board(name, read(write_parts(f"photos-{name}/{name}", 40, seed, light).split("/")[0]))
        for seed, (name, light) in enumerate([("dark", -40), ("bright", 40)])
    ]
    assert [each.data.task for each in boards] == ["anomaly"] * 2
    result = federate(boards).result
    assert (result.task, result.test.metrics["accuracy"]) == ("multiclass", 1)
    assert boards[0].outcome.classifier.model(pixels(boards[0].data.test)).shape[1] == 2


def greeting(task="anomaly", side=96, states_task=False, **counts):
    photos = Agreement(
        task_name=task,
        classes=list(counts),
        examples=sum(counts.values()),
        counts=np.array(list(counts.values())),
        units=np.ones((2, len(counts))),
    )
    wish = messages.Layout(side, side, 2 * side, [16]) if task == "anomaly" else None
    return messages.Greeting("", "", 0, photos, [], states_task, wish)


@pytest.mark.parametrize(
    ("greetings", "normal", "expected"),
    [
        ([greeting(caps=9), greeting(Caps=5)], None, ("anomaly", ["caps"])),
        ([greeting(good=9), greeting(bad=5)], None, ("multiclass", [])),
        ([greeting(cat=9, dog=0), greeting(cat=0, dog=5)], None, ("multiclass", [])),
        (
            [greeting(good=9, hole=0), greeting("multiclass", ok=5, dent=5)],
            None,
            ("anomaly", ["good", "dent", "hole"]),
        ),
        ([greeting(left=9), greeting(right=5, states_task=True)], None, ("anomaly", ["left"])),
        ([greeting(a=9, fine=1), greeting(b=5), greeting(ok=5)], "A", ("anomaly", ["a", "b", "fine"])),
    ],
)
def test_the_task_and_the_good_class_come_from_all_the_boards(greetings, normal, expected):
    found = terms.settled(greetings, "anomaly" if normal else None, normal)
    assert (found.task, found.class_names) == expected


def test_the_size_is_that_of_the_median_photo():
    greetings = [greeting(side=side, good=count) for side, count in [(384, 20), (96, 30), (256, 40)]]
    assert terms.settled(greetings, None, None).layout.size == (256, 512)


def test_a_simulation_by_class_deals_the_good_parts_to_every_board():
    data = changed(line("all", 0, faults=6).data, task="anomaly", normal="good")
    parts = [part_of(data, "by_class", number, 3) for number in range(3)]
    assert [part.counts(part.train)[0] for part in parts] == pytest.approx([10] * 3, abs=1)
    assert sorted(len(part.class_names) for part in parts) == [1, 1, 2]


@pytest.mark.parametrize("seed", range(5))
def test_folds_have_every_photo_once_and_keep_groups_whole(seed):
    groups = np.random.default_rng(seed).integers(40, size=90)
    folds = folds_of(groups, 8)
    assert sorted(np.concatenate(folds)) == list(range(90))
    assert sum(len(set(groups[fold])) for fold in folds) == len(set(groups))
