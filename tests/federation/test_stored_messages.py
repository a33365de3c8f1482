"""The messages of version 0.2.0, in format 2. tests/release/write_fixtures.py wrote them."""

import shutil
from pathlib import Path

import numpy as np
from boards import dealt
from helpers import write_stripes

from elastic_keras.federation import messages, wire

FIXTURES = Path(__file__).parents[1] / "fixtures"


def stored(kind):
    files = sorted((FIXTURES / "release_0.2.0" / "messages").glob(f"*-{kind.__name__.lower()}.*"))
    return [wire.read(file, kind) for file in files]


def test_a_board_answers_the_stored_requests_as_it_did_then():
    shutil.copy(FIXTURES / "small.keras", "own.keras")
    _, [board] = dealt(write_stripes(Path("stripes")), 1)
    kinds = []
    for request, then in zip(stored(messages.Request), stored(messages.Reply), strict=True):
        now = board.reply(request.body).answer
        kinds.append(type(now))
        assert type(now) is type(then.answer)
        if isinstance(now, messages.FeatureMoments):
            np.testing.assert_allclose(now.moments, then.answer.moments, atol=1e-3)
        if isinstance(now, messages.Scores):
            np.testing.assert_allclose(now.logits, then.answer.logits, atol=0.02)
    assert {messages.Greeting, messages.FeatureMoments, messages.FeatureSums, messages.Scores} <= set(kinds)
    assert board.outcome.test.examples
