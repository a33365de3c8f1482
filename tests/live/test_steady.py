from itertools import groupby

import numpy as np
import pytest

from elastic_keras.live.steady import Steadier, Verdict
from elastic_keras.tasks.forms import Reading


def steadied(verdicts, frames=3):
    steadier = Steadier(frames)
    return [steadier.add(verdict) for verdict in verdicts]


def words(letters, frames=3):
    """A capital is a frame that is unknown."""
    verdicts = (Verdict(letter.lower(), [], letter.isupper()) for letter in letters)
    return "".join("?" if verdict.is_unknown else verdict.state for verdict in steadied(verdicts, frames))


def numbers(rows):
    verdicts = [Verdict("", [Reading("", value) for value in row], False) for row in rows]
    return [[reading.value for reading in verdict.readings] for verdict in steadied(verdicts)]


@pytest.mark.parametrize(
    ("seen", "states"),
    [
        ("aabaabba", "aaaaaaaa"),
        ("aabbbb", "aaaabb"),
        ("aabbc", "aaaab"),
        ("abcbcbcbc", "aaabbbbbb"),
        ("aaAaBBBCaaa", "aaaaaa????a"),
        ("aabBBB", "aaaa??"),
    ],
)
def test_a_state_changes_when_three_frames_in_a_row_speak_against_it(seen, states):
    assert words(seen) == states


def test_one_frame_is_enough_if_that_is_asked_for():
    assert words("abAa", frames=1) == "ab?a"


def test_no_single_frame_flips_a_settled_state():
    rng = np.random.default_rng(0)
    for _ in range(100):
        stretches = [str(letter) * int(rng.integers(7, 10)) for letter in rng.choice(list("abcA"), 5)]
        odd = [stretch[:3] + rng.choice(list("abcAB")) + stretch[4:] for stretch in stretches]
        assert words("".join(odd)) == words("".join(stretches))


def test_a_count_that_wavers_stays_and_one_that_is_left_behind_follows():
    counts = [[14, 1], [15, 1], [13, 1], [40, 0], [14, 1], [20, 1], [22, 1], [90, 1]]
    assert numbers(counts) == [[14, 1]] * 7 + [[22, 1]]


def test_a_noisy_number_changes_seldom_and_follows_a_step():
    truth = np.repeat([50.0, 80.0], 500)
    noisy = truth + np.random.default_rng(0).normal(size=1000)
    noisy[250] = 1000
    held = np.ravel(numbers([value] for value in noisy.tolist()))
    assert len(list(groupby(held))) < 100 and np.abs(np.delete(held - truth, [500, 501])).max() < 4
