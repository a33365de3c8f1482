"""The part that each image has after updates, and what becomes of classes. No model is trained here."""

import numpy as np
import pytest

from elastic_keras import ElasticError
from elastic_keras.data.classes import ClassChanges, former_names, remaining
from elastic_keras.data.examples import Dataset, Examples
from elastic_keras.data.known import TAUGHT, TEST, TRAIN, KnownImages
from elastic_keras.data.revision import revised

pytestmark = pytest.mark.filterwarnings("ignore::elastic_keras.ElasticWarning")


def dataset(pixels, labels, people=None):
    examples = Examples.from_arrays(np.array(pixels), np.array(labels))
    if people:
        examples.ledger.groups.update(zip(examples.names, people, strict=True))
    return Dataset(["a", "b"], examples, None, None)


def nothing():
    return KnownImages.of(dataset(np.empty((0, 12, 12, 3)), np.empty(0, int)))


@pytest.mark.parametrize("seed", range(8))
def test_no_chain_of_updates_divides_a_person_or_loses_a_label(seed, monkeypatch):
    """New frames state no person, so only their likeness ties them to one. No photo is ever deleted."""
    monkeypatch.setattr("elastic_keras.data.revision.at_hand", lambda examples: np.ones(len(examples), bool))
    rng = np.random.default_rng(seed)
    pixels_of = {}
    label_of = {}
    person_of = {}
    known = nothing()
    trained = set()
    for kind in ["photos", *rng.choice(["photos", "frames", "fixes", "everything"], 7)]:
        old = list(pixels_of) if kind == "everything" else rng.permutation(list(pixels_of))[:8]
        pixels = [pixels_of[digest] for digest in old]
        labels = [label_of[digest] for digest in old]
        people = [person_of[digest] for digest in old]
        if kind == "photos":
            pixels = rng.uniform(0, 200, (60, 12, 12, 3))
            labels = rng.integers(2, size=60)
            people = [str(number) for number in rng.integers(80, size=60)]
        elif kind == "frames":
            pixels = [x * rng.uniform(1.01, 1.1) for x in pixels]
        elif kind == "fixes":
            labels = rng.integers(2, size=len(old))
        data = dataset(pixels, labels, people if kind == "photos" else None)
        for facts, values in ((pixels_of, pixels), (label_of, labels), (person_of, people)):
            facts.update(zip(data.train.digests, values, strict=True))
        before = dict(zip(known.examples.digests, known.roles, strict=True))
        known = revised(known, data, set()).known

        role_of = dict(zip(known.examples.digests, known.roles, strict=True))
        assert dict(zip(known.examples.digests, known.examples.labels, strict=True)) == label_of
        assert len({(person_of[d], role) for d, role in role_of.items()}) == len(set(person_of.values()))
        trained |= {digest for digest, role in role_of.items() if role == TRAIN}
        assert not trained & set(known.having(TEST, TAUGHT).digests)
        assert kind != "everything" or role_of == before
    assert 0.07 < len(known.having(TEST, TAUGHT)) / len(label_of) < 0.3


def test_a_taught_images_relation_is_not_scored_while_it_is_gone_and_is_taught_once_it_is_back():
    pixels = np.random.default_rng(0).uniform(0, 255, (80, 12, 12, 3))
    labels = np.arange(80) // 2 % 2
    people = [str(number // 2) for number in range(80)]
    known = revised(nothing(), dataset(pixels, labels, people), set()).known
    fixed, relation = np.flatnonzero(known.roles == TEST)[:2]
    labels[fixed] = 1 - labels[fixed]
    gone = revised(known, dataset(pixels[[fixed]], labels[[fixed]]), set())
    assert gone.known.roles[fixed] == TAUGHT and not gone.is_at_hand[relation]
    back = revised(gone.known, dataset(pixels, labels), set())
    assert back.known.roles[relation] == TAUGHT and back.is_at_hand[relation]


def test_small_updates_make_the_test_set_grow():
    rng = np.random.default_rng(0)
    known = nothing()
    for _ in range(20):
        known = revised(known, dataset(rng.uniform(0, 255, (6, 12, 12, 3)), [0, 1] * 3), set()).known
    assert np.bincount(known.having(TEST).labels).tolist() == [6, 6]


def test_a_test_image_that_proves_related_to_a_training_image_is_no_longer_scored():
    pixels = np.random.default_rng(0).uniform(0, 255, (40, 12, 12, 3))
    known = revised(nothing(), dataset(pixels, [0, 1] * 20), set()).known
    pair = [list(known.roles).index(role) for role in (TRAIN, TEST)]
    after = revised(known, dataset(pixels[pair], known.examples.labels[pair], ["Ada", "Ada"]), set()).known
    assert after.roles[pair].tolist() == [TRAIN, TRAIN]


def test_a_label_that_lies_in_sums_is_not_called_corrected():
    pixels = np.random.default_rng(0).uniform(0, 255, (6, 12, 12, 3))
    known = KnownImages.of(dataset(pixels, [0, 1] * 3))
    revision = revised(known, dataset(pixels[:2], [1, 0]), {known.examples.digests[0]})
    assert revision.known.examples.labels[:2].tolist() == [0, 0]
    assert revision.corrections.fixed == {known.examples.digests[0]}


def test_classes_keep_their_order_and_former_names_follow_them():
    classes = ["a", "b", "c", "d"]
    fates = ClassChanges(remove=["B"], rename={"d": "e"}, merge={"a": "C"}).fates(classes)
    assert (fates, remaining(classes, fates)) == (["c", "", "c", "e"], ["c", "e"])
    assert former_names({"z": "d"}, classes, fates) == {"z": "e", "a": "c", "b": "", "d": "e"}
    swapped = ClassChanges(rename={"a": "b", "b": "a"}).fates(classes)
    assert remaining(classes, swapped) == ["b", "a", "c", "d"] and not former_names({}, classes, swapped)


@pytest.mark.parametrize("change", [{"rename": {"c": "e"}}, {"remove": ["C"]}])
def test_classes_are_not_merged_into_one_that_goes_elsewhere(change):
    with pytest.raises(ElasticError, match="into 'c' while that is changed too"):
        ClassChanges(merge={"a": "c", "b": "c"}, **change).fates(["a", "b", "c", "d"])


def test_taught_images_are_scored_only_with_the_test_images_that_came_with_them():
    roles = np.array([TRAIN, TEST, TAUGHT, TEST, TRAIN, TAUGHT, TEST, TEST])
    known = KnownImages(dataset(np.zeros((8, 4, 4, 3), np.uint8), [0] * 8).train, roles)
    is_early = np.arange(8) < 4
    assert np.flatnonzero(known.fairly_taught(is_early)).tolist() == [2]
    assert np.flatnonzero(known.fairly_taught(~is_early)).tolist() == [5]
