"""Messages, agreements and sums, without a model."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from sklearn.linear_model import Ridge

from elastic_keras.federation import messages, pooled, wire
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.board_head import LocalFeatures
from elastic_keras.federation.photos import Parts
from elastic_keras.federation.totals import BoardTotals, RunningTotal
from elastic_keras.federation.wire import Refusal
from elastic_keras.heads.equations import Projection
from elastic_keras.heads.scaling import Scaling


def classes(names, counts):
    units = np.stack([np.zeros(len(names)), np.ones(len(names))])
    return Agreement(
        task_name="multiclass", classes=names, examples=sum(counts), counts=np.array(counts), units=units
    )


def test_a_file_that_is_no_message_is_refused_unread():
    np.save("pickled.npy", np.array([print], object))
    with pytest.raises(Refusal, match="damaged"):
        wire.read(Path("pickled.npy"), messages.Reply)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"format_version": 1}, "format version 1, and this side uses 2"),
        ({"format_version": 3}, "format version 3"),
        ({"answer": {"kind": "Riddle"}}, "malformed"),
        ({"answer": {"kind": "Done"}, "seconds": float("nan")}, "malformed"),
        ({"answer": {"kind": "Scores", "logits": "0", "labels": "absent"}}, "malformed"),
        ({"answer": {"kind": "Scores", "logits": "0", "labels": "0"}}, "malformed"),
        ({"answer": {"kind": "Scores", "logits": "0", "labels": [1]}}, "malformed"),
        ({"answer": {"kind": "Counted", "photos": None, "digests": ["=1+1"]}}, "malformed"),
    ],
)
def test_a_message_that_is_not_ours_is_refused_with_its_senders_name(fields, cause):
    text = json.dumps({"format_version": 2, "board": "barn", **fields})
    save_file({"0": np.zeros(2)}, "message", {"fields": text})
    with pytest.raises(Refusal, match=cause) as caught:
        wire.read(Path("message"), messages.Reply)
    assert caught.value.board == "barn"


def test_names_are_matched_whatever_their_case_and_order():
    agreed = Agreement.between(
        [classes(["dog", "cat"], [1, 2]), classes(["Cat ", "ant", "none"], [4, 8, 0])], "auto"
    )
    assert (agreed.classes, agreed.counts.tolist(), agreed.balanced) == (
        ["ant", "cat", "dog"],
        [8, 6, 1],
        True,
    )


def stacked(head):
    return np.vstack([head.kernel, head.bias])


def root(rows):
    width = rows.shape[1]
    return pooled.unpacked_root(pooled.root_of(pooled.chunks_of(rows, 7), width), len(rows), width)


@pytest.mark.parametrize("seed", range(5))
def test_roots_and_moments_add_up_to_those_of_all_the_rows(seed):
    rng = np.random.default_rng(seed)
    boards = [rng.normal(rng.normal(), 1, (rng.integers(1, 60), 20)).astype("f") for _ in range(6)]
    total = RunningTotal(16, 3)
    moments = pooled.Moments()
    for x in boards:
        total.add(root(x), len(x), np.ones(3, bool))
        moments.add(len(x), x.mean(axis=0), x.var(axis=0))
    rows = np.vstack(boards)
    np.testing.assert_allclose(moments.arrays(), [rows.mean(axis=0), rows.std(axis=0)], atol=1e-5)
    expected = Ridge(2.0, fit_intercept=False).fit(rows[:, :17], rows[:, 17:])
    head = total.solve(2.0)
    kernel = stacked(head)
    np.testing.assert_allclose(kernel, expected.coef_.T, atol=1e-4)
    errors = np.square(expected.predict(rows[:, :17]) - rows[:, 17:]).sum(axis=1)
    assert total.filled(head).error(head) == pytest.approx(errors.mean(), 1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_each_output_is_the_ridge_of_the_boards_that_have_labels_for_it(seed):
    rng = np.random.default_rng(seed)
    boards = [rng.normal(size=(rng.integers(5, 60), 14)).astype("f") for _ in range(5)]
    labelled = rng.random((5, 4)) < 0.6
    labelled[rng.integers(5, size=4), range(4)] = True
    total = RunningTotal(9, 4)
    for rows, outputs in zip(boards, labelled, strict=True):
        total.add(root(rows), len(rows), outputs)
    head = total.solve(2.0)
    kernel = stacked(head)
    for output in range(4):
        rows = np.vstack([boards[n] for n in np.flatnonzero(labelled[:, output])])
        expected = Ridge(2.0, fit_intercept=False).fit(rows[:, :10], rows[:, 10 + output])
        np.testing.assert_allclose(kernel[:, output], expected.coef_, atol=1e-4)
    np.testing.assert_allclose(
        stacked(total.filled(head).solve(2.0)), kernel, atol=1e-4
    )  # as an update solves it


@pytest.mark.slow
def test_the_servers_memory_does_not_grow_with_the_boards():
    widths = [[100], [100]]
    agreement = classes(["a", "b"], [50000] * 2)
    x = np.random.default_rng(0).normal(size=(50, 200)).astype("f")
    local = LocalFeatures(x, np.arange(50) % 2, Parts(np.arange(40), np.arange(40, 50)), widths, agreement)
    moments = local.moments().moments
    wire.write(Path("sums"), local.sums(messages.AskSums(moments, [0.5, 0.5])))
    projection = Projection.of(Scaling.of_moments(moments, widths))

    def peak(boards):
        tracemalloc.start()
        totals = BoardTotals(projection, agreement)
        for _ in range(boards):
            totals.add(wire.read(Path("sums"), messages.FeatureSums), 50)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert totals.counts.tolist() == [25 * boards] * 2
        return found

    assert peak(1000) < 1.2 * peak(10)
