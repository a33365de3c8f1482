"""The model, its score and its offers, on made-up features."""

from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.linear_model import Ridge

from elastic_keras.data.readers.formats.taught import CHOSEN, DRAWN, Row, lot_of
from elastic_keras.heads import streaming
from elastic_keras.teach import offers
from elastic_keras.teach.jobs.learner import Learner
from elastic_keras.teach.jobs.space import Space
from elastic_keras.teach.labelling import CHECKED, Labelling
from elastic_keras.teach.notes import Notes

NAMES = ["a", "b", "c"]
WIDTH = 120


@dataclass
class Pupil:
    learner: Learner
    truth: dict
    labelling: Labelling

    @classmethod
    def of(cls, count, distance=0.3, seed=0):
        rng = np.random.default_rng(seed)
        centres = distance * rng.normal(size=(len(NAMES), WIDTH))
        space = Space([[WIDTH]])
        truth = {}
        for name in sorted((f"{seed}/{number}" for number in range(count)), key=lot_of):
            number = rng.integers(len(NAMES))
            truth[name] = NAMES[number]
            space.add(name, centres[number] + rng.normal(size=(1, WIDTH)))
        return cls(Learner(space, lambda x: x), truth, Labelling.of(Notes(classes=NAMES), map(Row, truth)))

    def lesson(self):
        return self.learner.lesson(self.labelling, {name: name for name in self.truth})

    def offers(self, count):
        return offers.offers(self.labelling, list(self.truth), self.lesson().unsure, count)

    def label(self, names, origin=None):
        for name in names:
            labelled = self.labelling.with_label([name], self.truth[name], origin)
            self.labelling = labelled.settled(self.truth)

    def follow(self, labels):
        while len(self.labelling.labelled) < labels:
            for name, origin in self.offers(4):
                self.label([name], origin)

    def accuracy(self, names):
        lesson = self.lesson()
        return np.mean([lesson.guess(name).name == self.truth[name] for name in names])


def test_guesses_and_the_score_are_those_of_a_stock_ridge():
    pupil = Pupil.of(90, 0.25)
    names = list(pupil.truth)
    pupil.label(names[30:60])
    pupil.lesson()
    pupil.label(names[60:])  # whose products are added to those that are kept
    lesson = pupil.lesson()
    x = np.c_[pupil.learner.space.x, np.ones(90)]
    y = np.array([NAMES.index(label) for label in pupil.truth.values()])

    def stock(taught, asked):
        return (
            Ridge(0.3, fit_intercept=False)
            .fit(x[taught], np.eye(3)[y[taught]])
            .predict(x[asked])
            .argmax(axis=1)
        )

    taught = np.arange(30, 90)
    assert [NAMES.index(lesson.guess(name).name) for name in names[:30]] == list(stock(taught, np.arange(30)))
    left_out = np.mean([stock(taught[taught != row], [row])[0] == y[row] for row in taught])
    assert 0.5 < left_out < 1 and lesson.score.value == pytest.approx(left_out, abs=0.04)
    assert lesson.score.interval[0] < lesson.score.value < lesson.score.interval[1]


def test_scored_labels_play_no_part_in_what_is_offered():
    pupil = Pupil.of(300)
    pupil.follow(60)
    rows = pupil.labelling.labelled
    hidden = [row for row in rows if row.is_hidden]
    assert len(hidden) == 20 and f"On {len(hidden)} images" in pupil.lesson().score.words
    assert {row.path for row in hidden} == set(list(pupil.truth)[:20])
    before = pupil.lesson().unsure
    pupil.labelling = pupil.labelling.with_label([row.path for row in hidden], "a")
    assert pupil.lesson().unsure == before
    pupil.labelling = pupil.labelling.with_label([row.path for row in rows if row.origin == CHOSEN][:5], "a")
    assert pupil.lesson().unsure != before


def test_the_score_is_fair_where_one_on_all_the_labels_is_not():
    gaps = []
    for seed in range(12):
        pupil = Pupil.of(600, 0.25, seed)
        unseen = {name: pupil.truth.pop(name) for name in list(pupil.truth)[::3]}
        pupil.follow(80)
        pupil.truth |= unseen
        true = pupil.accuracy(unseen)
        naive = pupil.accuracy([row.path for row in pupil.labelling.labelled])
        gaps.append([pupil.lesson().score.value - true, naive - true])
    shown, naive = np.mean(gaps, axis=0)
    assert abs(shown) < 0.05 and naive < -0.1


def test_offers_are_the_hard_photos_and_never_those_that_are_next_to_be_drawn():
    pupil = Pupil.of(400, 0.2)
    pupil.follow(48)
    chosen = [offer.name for offer in pupil.offers(20) if offer.origin == CHOSEN]
    waiting = list(filter(pupil.labelling.is_open, pupil.truth))
    assert len(chosen) == 20 and not set(chosen) & set(waiting[:40])
    guess = pupil.lesson().guess
    sureness = [np.mean([guess(name).probability for name in names]) for names in (chosen, waiting)]
    assert sureness[0] < sureness[1] - 0.05


def test_a_chosen_photo_whose_lot_comes_up_is_drawn_and_a_whole_folder_is_fair():
    pupil = Pupil.of(30)
    names = list(pupil.truth)
    pupil.label([names[1], names[20]], CHOSEN)
    pupil.label(names[:1], DRAWN)
    pupil.label([names[21]])
    assert [pupil.labelling.rows[names[n]].origin for n in (0, 1, 20, 21)] == [DRAWN, DRAWN, CHOSEN, CHOSEN]
    pupil.label(names[15:])
    assert pupil.lesson().score.value is None and pupil.lesson().score.lacks_draws
    pupil.label(names)
    assert "On 30 labelled" in pupil.lesson().score.words


def test_one_burst_for_each_class_gives_answers_but_no_score():
    pupil = Pupil.of(45, 2)
    pupil.label(pupil.truth)
    pupil.labelling = pupil.labelling.with_rows(
        row._replace(group=row.label) for row in pupil.labelling.labelled
    )
    lesson = pupil.lesson()
    assert lesson.score.value is None and "another occasion" in lesson.score.words
    assert min(lesson.guess(name).probability for name in pupil.truth) > 0.8


def test_a_stated_test_split_is_scored_and_not_learnt():
    pupil = Pupil.of(60, 2)
    pupil.label(pupil.truth)
    tested = list(pupil.truth)[:20]
    wrong = [Row(name, NAMES[NAMES.index(pupil.truth[name]) - 1], "test") for name in tested[:5]]
    pupil.labelling = pupil.labelling.with_rows(
        [Row(name, pupil.truth[name], "test") for name in tested] + wrong
    )
    assert pupil.lesson().score.value == 0.75 and pupil.accuracy(tested) == 1


@pytest.mark.parametrize("most_rows", [4096, 40])
def test_wrong_labels_are_doubted_until_they_are_confirmed(most_rows, monkeypatch):
    monkeypatch.setattr(streaming, "MOST_ROWS", most_rows)
    monkeypatch.setattr(streaming, "JUDGED", 30)
    pupil = Pupil.of(80, 1)
    pupil.label(pupil.truth)
    first, second = [name for name, label in pupil.truth.items() if label == "a"][:2]
    pupil.labelling = pupil.labelling.with_label([first, second], "b")
    assert set(pupil.lesson().doubts) == {first, second}
    pupil.labelling = pupil.labelling.with_label([first], "b", mark=CHECKED)
    assert pupil.lesson().doubts == [second]


def test_a_picture_of_something_else_is_unknown():
    pupil = Pupil.of(80, 1)
    pupil.label(pupil.truth)
    reply = pupil.lesson().reply
    rng = np.random.default_rng(0)
    centre = rng.normal(size=(3, WIDTH))[1]
    usual = reply(centre + rng.normal(size=(1, WIDTH)))
    assert usual.answer.top[0].name == "b" and not usual.is_unknown
    assert reply(5 * rng.normal(size=(1, WIDTH))).is_unknown
