"""The server and its boards in one process. A stand-in carries their files, and can lose or alter them."""

import shutil
import tracemalloc
from collections import deque
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from helpers import fails, run_json, write_model, write_spots, write_stripes
from sklearn.linear_model import Ridge

from elastic_keras import cli
from elastic_keras.common.clock import Clock
from elastic_keras.data import sources
from elastic_keras.data.readers.columns import Columns
from elastic_keras.errors import ElasticError, ElasticWarning
from elastic_keras.federation import messages, server, shared_head
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.backbone import Backbone
from elastic_keras.federation.board import Board
from elastic_keras.federation.messages import Message, Refusal
from elastic_keras.federation.roster import Roster, Weights
from elastic_keras.federation.rounds import Merger
from elastic_keras.federation.simulation import part_of
from elastic_keras.heads import pooled
from elastic_keras.heads.scaling import Scaling
from elastic_keras.reports.run_page import write_run_page
from elastic_keras.runs.folder import plan_outputs
from elastic_keras.runs.results import FinishedRun, write_result
from elastic_keras.runs.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore::elastic_keras.errors.ElasticWarning")


class Post:
    """`alter(board, stage, reply)` returns the reply to deliver, or None to take the board offline."""

    def __init__(self, boards, alter):
        self.boards, self.alter, self.asked, self.refused = dict(boards), alter, [], {}
        self.events = deque([self.nodes()])

    def nodes(self):
        return {"nodes": dict.fromkeys(self.boards, "")}

    def event(self, seconds):
        return self.events.popleft() if self.events else None

    def order(self, ticket, node, file):
        request, board = Message.read(path := Path("post", file)), self.boards[node]
        self.asked.append((board.name, stage := request.fields["stage"]))
        request.fields["seconds"] = 2.0  # of a round, whatever the budget
        if stage == "refused":
            self.refused[board.name] = request.fields["cause"]
        elif (reply := self.alter(board, stage, {**board.answer(request), "board": board.name})) is None:
            del self.boards[node]
            self.events.append(self.nodes())
        else:
            messages.write(path, reply)
            self.events.append({"ticket": ticket, "file": file})


def board(name, data, **stated):
    Path(name).mkdir(exist_ok=True)
    settings = Settings(model="own.keras", out=name, batch_size=8)
    outputs = plan_outputs(settings, Path())
    return Board(name, settings, {"model": "own.keras", **stated}, data, outputs, Path(name), Clock())


def dealt(dataset, count, partition="iid", task=None):
    data = sources.load(str(dataset), None, 8, columns=Columns(task=task))
    return data, [board(f"b{n}", part_of(data, partition, n, count)) for n in range(count)]


def federate(boards, alter=lambda board, stage, reply: reply, rounds=2, **flags):
    Path("post").mkdir(exist_ok=True)
    settings = Settings(model="own.keras", out="run", **flags)
    host = server.Server(Backbone(settings), plan_outputs(settings, Path()), Clock(), rounds)
    post = Post({str(n): each for n, each in enumerate(boards)}, alter)
    result = host.run(Roster(post, Path("post"), host.hello(), host.admit, 1, lambda: None), len(boards))
    for name, content in [("run", result), *((each.name, each.result) for each in boards if each.result)]:
        write_result(Path(name), {**content, "telemetry": None, "warnings": []})
    return result, post


@pytest.fixture(autouse=True)
def _model():
    write_model("own.keras")


def pixels(examples):
    return next(examples.batches(range(len(examples)), len(examples)))[1].astype("float32")


def test_boards_with_one_class_each_get_the_ridge_of_the_pooled_photos(tmp_path):
    data, boards = dealt(write_stripes(tmp_path / "stripes", 240), 3, "by_class")
    assert [each._own.class_names for each in boards] == [["a"], ["b"], ["c"]]
    result, post = federate(boards)
    assert [stage for name, stage in post.asked if name == "b0"] == [
        *("hello", "moments", "trial sums", "sums", "scores", "test", "finish")
    ]

    model = keras.models.load_model("run/model.keras")
    x = keras.Model(model.input, model.layers[-1].input)(pixels(data.train)).numpy()
    used = [d for d, row in enumerate(result["depths"]) if row["weight"]]
    widths = [boards[0]._backbone.taps.widths[d] for d in used]
    scaling = Scaling.of(x, np.arange(len(x)), widths).weighted([result["depths"][d]["weight"] for d in used])
    z = np.c_[(x - scaling.mean) * scaling.factor, np.ones(len(x))]
    expected = Ridge(result["chosen"]["head_penalty"], fit_intercept=False).fit(
        z, np.eye(3)[data.train.labels]
    )
    found, wanted = model(pixels(data.train)).numpy(), expected.predict(z)
    np.testing.assert_allclose(found / found.std(), wanted / wanted.std(), atol=0.01)

    right = model(pixels(data.test)).numpy().argmax(axis=1) == data.test.labels
    assert (result["test_accuracy"], result["test_examples"]) == (pytest.approx(right.mean()), len(right))
    rows = result["federation"]["boards"]
    assert [row["test_accuracy"] for row in rows] == pytest.approx(
        [right[data.test.labels == c].mean() for c in range(3)]
    )
    assert [row["examples"] for row in rows] == data.counts(data.train).tolist()
    for each in boards:
        assert all(
            map(
                np.array_equal,
                keras.models.load_model(f"{each.name}/model.keras").get_weights(),
                model.get_weights(),
            )
        )
    write_run_page([FinishedRun.open("run"), FinishedRun.open("b1")], Path("report.html"))
    page = Path("report.html").read_text()
    assert "<td>b2</td>" in page and page.count("The photos are on the boards") == 1


@pytest.mark.parametrize(
    ("task", "metric", "good"),
    [("multilabel", "mean_average_precision", 0.95), ("regression", "r_squared", 0.95)],
)
def test_the_other_tasks_keep_their_scores_through_an_update(task, metric, good, tmp_path, capsys):
    table = write_spots(tmp_path / "spots", task, 300)[0]
    result, _ = federate(dealt(table, 2, task=task)[1])
    assert result[f"test_{metric}"] > good
    cli.main(
        ["update", "run", "--dataset", str(write_spots(tmp_path / "more", task, 12, 1)[0]), "--out", "next"]
    )
    assert run_json(capsys, "evaluate", "next", "--dataset", table)[metric] > good
    assert FinishedRun.open("next").result["thresholds"] == result["thresholds"]


def test_a_boards_run_serves_predict_export_and_update(tmp_path, capsys):
    folder = write_stripes(tmp_path / "stripes", 300)
    (tmp_path / "later").mkdir()
    (folder / "c").rename(tmp_path / "later" / "c")
    federate(dealt(folder, 2)[1])
    cli.main(["export", "b0", "--out", "b0.tflite"])
    assert "--images" in fails(capsys, cli.main, "export", "run", "--out", "run.tflite")
    cli.main(["update", "b0", "--dataset", "later", "--out", "next"])
    assert any("count twice" in warning for warning in FinishedRun.open("next").result["warnings"])
    for name, place in (("a", folder), ("b", folder), ("c", tmp_path / "later")):
        rows = run_json(capsys, "predict", "next", place / name)["predictions"]
        assert np.mean([row["top"][0]["class"] == name for row in rows]) > 0.5
    keras.utils.save_img("white.png", np.full((8, 8, 3), 255), scale=False)
    assert run_json(capsys, "predict", "b0", "white.png")["predictions"][0]["unknown"]
    assert np.mean([row["unknown"] for row in run_json(capsys, "predict", "b0", folder)["predictions"]]) < 0.1


@pytest.mark.parametrize(
    ("stage", "change", "cause"),
    [
        ("hello", {"digest": "0"}, "weights are not the server's"),
        ("hello", {"input_size": 9}, "input size is 9"),
        ("hello", {"format_version": 2}, "format version 2"),
        ("hello", {"examples": 10**9}, "examples is 1000000000"),
        ("moments", {"moments": np.zeros((2, 3))}, "shape (2, 3)"),
        ("sums", {"fitted sums": lambda sums: sums * np.nan}, "NaN"),
        ("sums", {"fitted sums": lambda sums: sums * 3}, "not those of the"),
        ("sums", {"held": 10**6}, "held is 1000000"),
        ("scores", {"labels": lambda labels: labels + 7}, "labels holds"),
    ],
)
def test_a_wrong_answer_is_refused_by_name_and_the_others_finish(stage, change, cause, tmp_path):
    def alter(board, now, reply):
        changed = {
            key: value(reply[key]) if callable(value) else value
            for key, value in change.items()
            if now == stage
        }
        return {**reply, **changed} if board.name == "b1" else reply

    boards = dealt(write_stripes(tmp_path / "stripes"), 2)[1]
    with pytest.warns(ElasticWarning, match="The board b1 is refused"):
        result, post = federate(boards, alter)
    assert cause in post.refused["b1"] and boards[0].result and not boards[1].result
    assert result["train_examples"] == sum(len(b._own.train) for b in boards[: 1 + (stage == "scores")])


def test_a_stored_servers_checkpoint_resumes(tmp_path):
    fixtures = Path(__file__).parents[1] / "fixtures"
    shutil.copytree(fixtures / "federation_v3", "run")
    shutil.copy(fixtures / "small.keras", "own.keras")
    data, boards = dealt(write_stripes(tmp_path / "stripes"), 2)
    result, post = federate(boards, resume=True)
    assert {stage for _, stage in post.asked} == {"hello", "test", "finish"}
    assert (result["train_examples"], result["test_examples"]) == (len(data.train), len(data.test))


def test_other_weights_are_noticed(tmp_path):
    data, boards = dealt(write_stripes(tmp_path / "stripes"), 2)
    keras.utils.set_random_seed(1)
    _, post = federate([boards[0], board("odd", data, model=str(write_model("other.keras")))])
    assert list(post.refused) == ["odd"]


def test_a_file_that_is_no_message_is_refused_unread():
    np.save("pickled.npy", np.array([print], object))
    with pytest.raises(Refusal, match="damaged"):
        Message.read(Path("pickled.npy"))


def test_names_are_matched_whatever_their_case_and_order():
    def one(classes, counts):
        return Agreement("multiclass", classes, sum(counts), np.array(counts), np.array([0.0, 1.0]), {})

    agreed = Agreement.between([one(["dog", "cat"], [1, 2]), one(["Cat ", "ant", "none"], [4, 8, 0])], "auto")
    assert (agreed.classes, agreed.counts.tolist(), agreed.balanced) == (
        ["ant", "cat", "dog"],
        [8, 6, 1],
        True,
    )


@pytest.fixture
def ample_rounds(instant_profile, monkeypatch):
    """Every tensor fits into a round."""
    monkeypatch.setattr(
        "elastic_keras.federation.local_training.LocalTraining._window",
        lambda s, exits, _: (exits - 1, s._depths < exits),
    )
    monkeypatch.setattr("elastic_keras.planning.planner.Costs.step", lambda *_: 1e-3)


def test_rounds_beat_the_head_and_outlast_a_lost_board_and_a_lost_server(ample_rounds, tmp_path):
    data, boards = dealt(write_stripes(tmp_path / "stripes", 600), 3)
    flags = {"budget": 3600, "learning_rate": 0.02, "rounds": 3}
    rounds = []

    def alter(board, stage, reply):
        rounds.extend([board.name] * (stage == "train"))
        if rounds.count("b0") == 2:
            raise KeyboardInterrupt
        return None if (board.name, stage) == ("b2", "train") else reply

    with pytest.raises(KeyboardInterrupt):
        federate(boards, alter, **flags)
    with pytest.raises(ElasticError, match="--learning_rate was 0.02"):
        federate(boards, resume=True, **{**flags, "learning_rate": 1})
    result, post = federate([*boards[:2], board("b2", boards[2]._own)], resume=True, **flags)

    assert [stage for name, stage in post.asked if name == "b2"][:3] == ["hello", "train", "judge"]
    assert [sorted(row["boards"]) for row in result["federation"]["rounds"]] == [
        ["b0", "b1"],
        *[["b0", "b1", "b2"]] * 2,
    ]
    assert result["federation"]["boards"][2]["notes"] == ["went offline"]
    assert (
        result["rungs"][1]["kept"]
        and result["estimated_accuracy"] > result["head_validation_accuracy"] + 0.05
    )
    right = (
        keras.models.load_model("b2/model.keras")(pixels(data.test)).numpy().argmax(axis=1)
        == data.test.labels
    )
    assert result["test_accuracy"] == pytest.approx(right.mean())


def test_rounds_that_harm_are_undone(ample_rounds, tmp_path):
    def alter(board, stage, reply):
        return {**reply, **{key: -reply[key] for key in reply.get("trained", []) if "exit" in key}}

    boards = dealt(write_stripes(tmp_path / "stripes", 300), 2)[1]
    result, _ = federate(boards, alter, budget=3600, learning_rate=0.02)
    assert [row["kept"] for row in result["federation"]["rounds"]] == [False, False]
    assert result["backbone_tensors_trained"] == 0


def test_a_slow_board_slides_its_window_over_all_the_depths(instant_profile):
    from elastic_keras.federation.local_training import LocalTraining

    training = LocalTraining(backbone := Backbone(Settings(model="own.keras", profile_dir="made-up")))
    depths, body = len(backbone.taps.depths), ~backbone.anatomy.head
    assert training._window(depths, 10)[1].tolist() == body.tolist()
    windows = [training._window(depths, 0.33) for _ in range(depths)]
    assert not any(mask.tolist() == body.tolist() for _, mask in windows)
    assert np.any([mask for _, mask in windows], axis=0).tolist() == body.tolist()


@pytest.mark.parametrize(("step_seconds", "windows"), [(0.25, 2), (60, 1)])
def test_a_window_stays_until_it_has_trained_for_as_long_as_its_trace_took(
    step_seconds, windows, instant_profile, monkeypatch, tmp_path
):
    from elastic_keras.federation import local_training

    now, slid, step = [1.0], [], local_training.Loop.step

    def window(self, exits, seconds):
        slid.append(exits)
        now[0] += 0.1
        return exits - 1, self._depths < exits

    def timed_step(*given):
        now[0] += step_seconds
        return step(*given)

    monkeypatch.setattr(local_training, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    monkeypatch.setattr(local_training.LocalTraining, "_window", window)
    monkeypatch.setattr(local_training.Loop, "step", timed_step)
    monkeypatch.setattr("elastic_keras.planning.planner.Costs.step", lambda *_: 1e-3)
    result, _ = federate(dealt(write_stripes(tmp_path / "stripes", 120), 1)[1], budget=3600)
    assert (len(result["federation"]["rounds"]), len(slid)) == (2, windows)


def test_each_tensor_is_averaged_over_the_boards_that_trained_it():
    backbone = Backbone(Settings(model="own.keras"))
    merger, (a, b) = Merger(backbone, Weights()), (backbone.pretrained(p) for p in (2, 3))
    merger.add(
        Message({"trained": ["tensor-2", "tensor-3"], "tensor-2": 0 * a + 1, "tensor-3": 0 * b + 1}), 10
    )
    merger.add(Message({"trained": ["tensor-2"], "tensor-2": 0 * a + 5}), 30)
    for bad in (
        {"trained": ["tensor-2", "tensor-3"], "tensor-2": a, "tensor-3": b * np.nan},
        {"trained": ["tensor-0"]},
    ):
        with pytest.raises(Refusal):
            merger.add(Message(bad), 10)
    np.testing.assert_allclose(merger.merged().arrays["tensor-2"], a + 4)
    np.testing.assert_allclose(merger.merged().arrays["tensor-3"], b + 1)


@pytest.mark.parametrize("seed", range(5))
def test_roots_and_moments_add_up_to_those_of_all_the_rows(seed):
    rng = np.random.default_rng(seed)
    boards = [rng.normal(rng.normal(), 1, (rng.integers(1, 60), 20)).astype("f") for _ in range(6)]
    total, moments, rows = pooled.Total(17, 3), pooled.Moments(), np.vstack(boards)
    for x in boards:
        total.add(pooled.unpacked_root(pooled.root_of(pooled.chunks_of(x, 7), 20), len(x), 20), len(x))
        moments.add(len(x), x.mean(axis=0), x.var(axis=0))
    np.testing.assert_allclose(moments.arrays(), [rows.mean(axis=0), rows.std(axis=0)], atol=1e-5)
    expected = Ridge(2.0, fit_intercept=False).fit(rows[:, :17], rows[:, 17:])
    np.testing.assert_allclose(total.solve(2.0), expected.coef_.T, atol=1e-4)
    errors = np.square(expected.predict(rows[:, :17]) - rows[:, 17:]).sum(axis=1)
    assert total.error(total.solve(2.0)) == pytest.approx(errors.mean(), 1e-3)


def test_the_servers_memory_does_not_grow_with_the_boards():
    rng, widths = np.random.default_rng(0), [[100], [100]]
    agreement = Agreement("multiclass", ["a", "b"], 10**5, np.array([50000] * 2), np.array([0.0, 1.0]), {})
    x, rows = rng.normal(size=(50, 200)).astype("f"), {"fitted": np.arange(40), "held": np.arange(40, 50)}
    scaling = Scaling.of(x, np.arange(50), widths)
    local = shared_head.Local(x, np.arange(50) % 2, rows, widths, agreement)
    messages.write(Path("sums"), local.sums(Message({"scaling": np.stack([scaling.mean, scaling.factor])})))

    def peak(boards):
        tracemalloc.start()
        adder = shared_head.Adder(scaling, agreement, is_trial=False)
        for _ in range(boards):
            adder.add(Message.read(Path("sums")), 50)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert adder.counts.tolist() == [25 * boards] * 2
        return found

    assert peak(1000) < 1.2 * peak(10)
