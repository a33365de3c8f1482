"""A board, and a server that asks for more than a run needs."""

from types import SimpleNamespace

import numpy as np
import pytest
from boards import board, loaded
from helpers import write_model, write_stripes
from msgspec.structs import replace

from elastic_keras.errors import ElasticError
from elastic_keras.federation import messages
from elastic_keras.federation.disclosure import MOST_ANSWERS, blurred
from elastic_keras.federation.wire import Refusal

pytestmark = pytest.mark.filterwarnings("ignore::elastic_keras.errors.ElasticWarning")


@pytest.fixture
def asked(tmp_path):
    write_model("own.keras")
    gate = board("gate", loaded(write_stripes(tmp_path / "stripes", 90)))
    agreement = gate.reply(messages.Hello(None, None, 8, 0, False)).answer.photos

    def ask(question, **more):
        return gate.reply(messages.Work(question, **{"agreement": agreement, **more})).answer

    return SimpleNamespace(board=gate, agreement=agreement, ask=ask)


def test_many_sums_are_refused(asked):
    moments = asked.ask(messages.AskMoments()).moments
    for _ in range(MOST_ANSWERS):
        asked.ask(messages.AskTrialSums(moments))
    with pytest.raises(Refusal, match="could give single photos away"):
        asked.ask(messages.AskTrialSums(moments))


@pytest.mark.parametrize("factor", [0, 1e6, 1e-6])
def test_sums_of_one_tap_alone_are_refused(factor, asked):
    moments = asked.ask(messages.AskMoments()).moments.copy()
    moments[1, asked.board.backbone.taps.widths[0][0] :] *= factor
    with pytest.raises(Refusal, match="a few features alone"):
        asked.ask(messages.AskTrialSums(moments))


def test_no_second_sum_leaves_one_photo_out(asked):
    asked.ask(messages.AskMoments())
    with pytest.raises(Refusal, match="other photos than before"):
        asked.ask(messages.AskMoments(), counted_elsewhere=asked.board.data.train.digests[:1])
    with pytest.raises(Refusal, match="other photos than before"):
        asked.ask(messages.AskMoments(), agreement=replace(asked.agreement, classes=["a", "b", "x"]))


def test_a_server_cannot_narrow_a_board_or_a_class_to_one_photo(asked):
    train = asked.board.data.train
    with pytest.raises(ElasticError, match="no training photo that no other board has"):
        asked.ask(messages.AskMoments(), counted_elsewhere=train.digests[1:])
    of_first_class = train.subset(np.flatnonzero(train.labels == 0)).digests
    found = asked.ask(messages.AskMoments(), counted_elsewhere=of_first_class[1:])
    assert found.examples == len(train) - len(of_first_class)


def test_invented_classes_do_not_read_a_photos_features():
    scores = np.random.default_rng(0).normal(size=(5, 2000))
    sent = blurred(scores, np.arange(2000) < 3)
    assert max(len(set(row)) for row in sent) < 40
    np.testing.assert_array_equal(sent[:, :3], scores[:, :3])
    np.testing.assert_array_equal(sent.argmax(axis=1), scores.argmax(axis=1))
