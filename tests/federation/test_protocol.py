"""The head and the rounds, with the server and its boards in one process."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from boards import board, dealt, federate, pixels, saved
from helpers import fails, run_json, write_model, write_spots, write_stripes
from msgspec.structs import replace
from sklearn.linear_model import Ridge

from elastic_keras import cli
from elastic_keras.engine.loop import Loop
from elastic_keras.errors import ElasticError, ElasticWarning
from elastic_keras.federation import local_training
from elastic_keras.federation.backbone import Backbone
from elastic_keras.federation.messages import Changes, Weights
from elastic_keras.federation.rounds import Merger
from elastic_keras.federation.windows import Windows
from elastic_keras.federation.wire import Refusal
from elastic_keras.heads.scaling import Scaling
from elastic_keras.runs.head_file import HeadFile
from elastic_keras.runs.results import Run
from elastic_keras.runs.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore::elastic_keras.errors.ElasticWarning")


@pytest.fixture(autouse=True)
def _model():
    write_model("own.keras")


def test_boards_with_one_class_each_get_the_ridge_of_the_pooled_photos(tmp_path):
    data, boards = dealt(write_stripes(tmp_path / "stripes", 240), 3, "by_class")
    assert [each.data.class_names for each in boards] == [["a"], ["b"], ["c"]]
    finished = federate(boards)
    result = finished.result
    stages = ["hello", "pattern", "moments", "trial sums", "sums", "scores", "test", "finish"]
    assert finished.post.stages("b0") == stages

    model = keras.models.load_model("run/model.keras")
    x = keras.Model(model.input, model.layers[-1].input)(pixels(data.train)).numpy()
    used = [d for d, row in enumerate(result.depths) if row.weight]
    widths = [boards[0].backbone.taps.widths[d] for d in used]
    scaling = Scaling.of(x, np.arange(len(x)), widths).weighted([result.depths[d].weight for d in used])
    z = np.c_[(x - scaling.mean) * scaling.factor, np.ones(len(x))]
    expected = Ridge(result.chosen.head_penalty, fit_intercept=False).fit(z, np.eye(3)[data.train.labels])
    found = model(pixels(data.train)).numpy()
    wanted = expected.predict(z)
    np.testing.assert_allclose(found / found.std(), wanted / wanted.std(), atol=0.01)

    right = model(pixels(data.test)).numpy().argmax(axis=1) == data.test.labels
    assert (result.test.metrics["accuracy"], result.test.examples) == (
        pytest.approx(right.mean()),
        len(right),
    )
    rows = result.federation.boards
    recalls = [right[data.test.labels == c].mean() for c in range(3)]
    assert [row.test_accuracy for row in rows] == pytest.approx(recalls)
    assert [row.examples for row in rows] == data.counts(data.train).tolist()
    for each in boards:
        assert all(map(np.array_equal, each.outcome.classifier.model.get_weights(), model.get_weights()))
    saved(boards[1])
    cli.main(["report", "run", "b1", "--out", "report.html"])
    page = Path("report.html").read_text()
    assert "<td>b2</td>" in page and page.count("The photos are on the boards") == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "metric"), [("multilabel", "mean_average_precision"), ("regression", "r_squared")]
)
def test_the_other_tasks_keep_their_scores_through_an_update(task, metric, tmp_path, capsys):
    table = write_spots(tmp_path / "spots", task, 300)[0]
    result = federate(dealt(table, 2, task=task)[1]).result
    assert result.test.metrics[metric] > 0.95
    more = write_spots(tmp_path / "more", task, 12, 1)[0]
    cli.main(["update", "run", "--dataset", str(more), "--out", "next"])
    assert run_json(capsys, "evaluate", "next", "--dataset", table)[metric] > 0.95
    assert Run.open("next").result.thresholds == result.thresholds


@pytest.mark.slow
def test_a_boards_run_serves_predict_export_and_update(tmp_path, capsys):
    folder = write_stripes(tmp_path / "stripes", 300)
    (tmp_path / "later").mkdir()
    (folder / "c").rename(tmp_path / "later" / "c")
    boards = dealt(folder, 2)[1]
    federate(boards)
    saved(boards[0])
    cli.main(["export", "b0", "--out", "b0.tflite"])
    assert "--images" in fails(capsys, cli.main, "export", "run", "--out", "run.tflite")
    cli.main(["update", "b0", "--dataset", "later", "--out", "next"])
    for name, place in (("a", folder), ("b", folder), ("c", tmp_path / "later")):
        rows = run_json(capsys, "predict", "next", place / name)["predictions"]
        assert np.mean([row["top"][0]["class"] == name for row in rows]) > 0.5
    keras.utils.save_img("white.png", np.full((8, 8, 3), 255), scale=False)
    assert run_json(capsys, "predict", "b0", "white.png")["predictions"][0]["unknown"]
    assert np.mean([row["unknown"] for row in run_json(capsys, "predict", "b0", folder)["predictions"]]) < 0.1


def with_root(sums, part, **changes):
    return replace(sums, **{part: replace(getattr(sums, part), **changes)})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage", "change", "cause"),
    [
        ("hello", lambda a: replace(a, weights_digest="0"), "weights are not the server's"),
        ("hello", lambda a: replace(a, input_size=9), "input size is 9"),
        ("hello", lambda a: replace(a, input_size="8"), "Expected `int`, got `str`"),
        ("hello", lambda a: replace(a, photos=replace(a.photos, examples=10**9)), "examples is 1000000000"),
        ("moments", lambda a: replace(a, moments=np.zeros((2, 3))), "shape (2, 3)"),
        ("moments", lambda a: Changes(), "another question"),
        ("sums", lambda a: with_root(a, "fitted", upper=a.fitted.upper * np.nan), "NaN"),
        ("sums", lambda a: with_root(a, "fitted", upper=a.fitted.upper * 3), "not those of the"),
        ("sums", lambda a: with_root(a, "held", examples=10**6), "summed examples is 10000"),
        ("scores", lambda a: replace(a, labels=a.labels + 7), "labels holds"),
    ],
)
def test_a_wrong_answer_is_refused_by_name_and_the_others_finish(stage, change, cause, tmp_path):
    def alter(board, now, answer):
        return change(answer) if (board.name, now) == ("b1", stage) else answer

    boards = dealt(write_stripes(tmp_path / "stripes"), 2)[1]
    with pytest.warns(ElasticWarning, match="The board b1 is refused"):
        finished = federate(boards, alter)
    assert cause in finished.post.refused["b1"] and boards[0].outcome and not boards[1].outcome
    summed = boards if stage == "scores" else boards[:1]
    assert finished.result.train_examples == sum(len(each.data.train) for each in summed)


def restore(fixture):
    fixtures = Path(__file__).parents[1] / "fixtures"
    shutil.copytree(fixtures / fixture, "run")
    shutil.copy(fixtures / "small.keras", "own.keras")


def test_a_stored_servers_checkpoint_resumes(tmp_path):
    restore("federation_v3")
    data, boards = dealt(write_stripes(tmp_path / "stripes"), 2)
    finished = federate(boards, resume=True)
    assert {stage for _, stage in finished.post.asked} == {"hello", "pattern", "test", "finish"}
    assert (finished.result.train_examples, finished.result.test.examples) == (
        len(data.train),
        len(data.test),
    )
    assert finished.result.estimated_accuracy == pytest.approx(8 / 22)  # as the checkpoint's rung says
    assert len(boards[0].outcome.data.train) == len(boards[0].data.train)

    # Its sums are still those of its head, under the hash that it did not store.
    statistics = HeadFile.read(Run.open("run")).statistics
    pooled = statistics.pooled
    solved = statistics.projection.before(pooled.equations.solve(statistics.tuning.penalty))
    kernel = boards[0].outcome.classifier.model.layers[-1].get_weights()[0]
    np.testing.assert_allclose(
        pooled.calibration.after(solved).kernel, kernel, atol=1e-3 * np.abs(kernel).max()
    )


def test_other_weights_are_noticed(tmp_path):
    data, boards = dealt(write_stripes(tmp_path / "stripes"), 2)
    keras.utils.set_random_seed(1)
    finished = federate([boards[0], board("odd", data, model=str(write_model("other.keras")))])
    assert list(finished.post.refused) == ["odd"]


def whole_window(windows, exits, seconds):
    return windows.between(0, exits - 1)


@pytest.fixture
def ample_rounds(instant_profile, monkeypatch):
    """Every tensor fits into a round."""
    monkeypatch.setattr(Windows, "slide", whole_window)
    monkeypatch.setattr("elastic_keras.planning.planner.Costs.step", lambda *_: 1e-3)


@pytest.mark.slow
def test_rounds_beat_the_head_and_outlast_a_lost_board_and_a_lost_server(ample_rounds, tmp_path):
    data, boards = dealt(write_stripes(tmp_path / "stripes", 600), 3)
    flags = {"budget": 3600, "learning_rate": 0.02, "rounds": 3}
    trained = []

    def alter(board, stage, answer):
        if stage == "train":
            trained.append(board.name)
        if trained.count("b0") == 2:
            raise KeyboardInterrupt
        return None if (board.name, stage) == ("b2", "train") else answer

    with pytest.raises(KeyboardInterrupt):
        federate(boards, alter, **flags)
    with pytest.raises(ElasticError, match="--learning_rate was 0.02"):
        federate(boards, resume=True, **{**flags, "learning_rate": 1})
    restarted = board("b2", boards[2].data)
    finished = federate([*boards[:2], restarted], resume=True, **flags)
    result = finished.result

    assert finished.post.stages("b2")[:3] == ["hello", "train", "judge"]
    everyone = ["b0", "b1", "b2"]
    assert [sorted(row.boards) for row in result.federation.rounds] == [["b0", "b1"], everyone, everyone]
    assert finished.row("b2").notes == ["went offline"]
    assert result.rungs[1].kept and result.estimated_accuracy > result.head_validation_accuracy + 0.05
    right = restarted.outcome.classifier.model(pixels(data.test)).numpy().argmax(axis=1) == data.test.labels
    assert result.test.metrics["accuracy"] == pytest.approx(right.mean())


@pytest.mark.slow
@pytest.mark.parametrize("fixture", ["federation_v3_rounds", "federation_v4"])
def test_a_stored_checkpoint_goes_on_after_its_round(fixture, ample_rounds, tmp_path):
    restore(fixture)
    boards = dealt(write_stripes(tmp_path / "stripes", 300), 2)[1]
    finished = federate(boards, resume=True, budget=3600, learning_rate=0.02)
    assert finished.post.stages("b0").count("train") == 1
    rounds = finished.result.federation.rounds
    assert len(rounds) == 2 and rounds[0].kept
    assert [rung.name for rung in finished.result.rungs] == ["one pass", "elastic rounds"]


@pytest.mark.slow
def test_rounds_that_harm_are_undone(ample_rounds, tmp_path):
    def alter(board, stage, answer):
        if stage != "train":
            return answer
        return replace(answer, arrays={k: -v if "exit" in k else v for k, v in answer.arrays.items()})

    boards = dealt(write_stripes(tmp_path / "stripes", 300), 2)[1]
    result = federate(boards, alter, budget=3600, learning_rate=0.02).result
    assert [row.kept for row in result.federation.rounds] == [False, False]
    assert result.backbone_tensors_trained == 0


def test_a_slow_board_slides_its_window_over_all_the_depths(instant_profile):
    backbone = Backbone(Settings(model="own.keras", profile_dir="made-up"))
    windows = local_training.LocalTraining(backbone).windows
    depths = len(backbone.taps.depths)
    body = (~backbone.anatomy.head).tolist()
    assert windows.slide(depths, 10).mask.tolist() == body
    masks = [windows.slide(depths, 0.33).mask.tolist() for _ in range(depths)]
    assert body not in masks
    assert np.any(masks, axis=0).tolist() == body


@pytest.mark.slow
@pytest.mark.parametrize(("step_seconds", "windows"), [(0.25, 2), (60, 1)])
def test_a_window_stays_until_it_has_trained_for_as_long_as_its_trace_took(
    step_seconds, windows, ample_rounds, monkeypatch, tmp_path
):
    now = [1.0]
    slid = []
    step = Loop.step

    def slide(*given):
        slid.append(given)
        now[0] += 0.1
        return whole_window(*given)

    def timed_step(*given):
        now[0] += step_seconds
        return step(*given)

    monkeypatch.setattr(local_training, "time", SimpleNamespace(perf_counter=lambda: now[0]))
    monkeypatch.setattr(Windows, "slide", slide)
    monkeypatch.setattr(Loop, "step", timed_step)
    result = federate(dealt(write_stripes(tmp_path / "stripes", 120), 1)[1], budget=3600).result
    assert (len(result.federation.rounds), len(slid)) == (2, windows)


def test_each_tensor_is_averaged_over_the_boards_that_trained_it():
    backbone = Backbone(Settings(model="own.keras"))
    merger = Merger(backbone, Weights())
    a = backbone.pretrained(2)
    b = backbone.pretrained(3)
    merger.add(Changes(arrays={"tensor-2": 0 * a + 1, "tensor-3": 0 * b + 1}), 10)
    merger.add(Changes(arrays={"tensor-2": 0 * a + 5}), 30)
    for bad in ({"tensor-2": a, "tensor-3": b * np.nan}, {"tensor-0": backbone.pretrained(0)}):
        with pytest.raises(Refusal):
            merger.add(Changes(arrays=bad), 10)
    np.testing.assert_allclose(merger.merged().arrays["tensor-2"], a + 4)
    np.testing.assert_allclose(merger.merged().arrays["tensor-3"], b + 1)
