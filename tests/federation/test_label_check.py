"""Which boards are found to contradict the others, on made-up features."""

import numpy as np
import pytest

from elastic_keras.federation.label_check import Pattern, contradicts, outvoted

SEEDS = range(4)


class World:
    """Features are the targets' effects, a few loud directions of noise, and many quiet ones."""

    def __init__(self, seed, outputs, strength=0.5):
        self.rng = np.random.default_rng(seed)
        self.effects = strength * self.rng.normal(size=(outputs, 48))
        self.noise = np.geomspace(3, 0.3, 48)

    def pattern(self, truth, stated=None, burst=1):
        z = (
            truth @ self.effects
            + self.noise * self.rng.normal(size=(len(truth), 48))
            + self.rng.normal(size=48)
        )
        rows = np.repeat(np.arange(len(truth)), burst)
        return Pattern.of(z[rows], (truth if stated is None else stated)[rows], rows)

    def classes(self, count, among=None):
        outputs = len(self.effects)
        return np.eye(outputs)[self.rng.choice(among or outputs, count)]

    def labels(self, count):
        return 1.0 * (self.rng.random((count, len(self.effects))) < 0.3)

    def numbers(self, count):
        return self.rng.normal(size=(count, len(self.effects)))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("draw", "outputs", "spoil"),
    [
        (World.classes, 6, lambda y: np.roll(y, 1, axis=1)),
        (World.classes, 6, lambda y: y[:, [0, 1, 4, 3, 2, 5]]),
        (World.classes, 2, lambda y: 1 - y),
        (World.classes, 6, lambda y: np.roll(y, 1, axis=0)),
        (World.labels, 4, lambda y: y[:, ::-1]),
        (World.labels, 4, lambda y: np.c_[1 - y[:, 0], y[:, 1:]]),
        (World.numbers, 1, lambda y: 1000 * y),
        (World.numbers, 1, lambda y: y / 100),
        (World.numbers, 1, lambda y: -y),
    ],
    ids=["shifted", "swapped", "flipped", "a row off", "columns", "inverted", "grams", "metres", "negated"],
)
def test_the_board_with_spoilt_labels_is_found(draw, outputs, spoil, seed):
    world = World(seed, outputs)
    good = {name: world.pattern(draw(world, 200)) for name in ("a", "z")}
    truth = draw(world, 400)
    bad = world.pattern(truth, spoil(truth))
    assert outvoted({**good, "m": bad}) == (["m"], [])
    assert contradicts(bad, good) and not contradicts(world.pattern(truth), good)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("strength", [0, 0.1, 1])
def test_honest_boards_pass_however_unlike_they_are(strength, seed):
    world = World(seed, 6, strength)
    sloppy = world.classes(150)
    patterns = {
        "large": world.pattern(world.classes(600)),
        "small": world.pattern(world.classes(20)),
        "three classes": world.pattern(world.classes(100, [0, 1, 2])),
        "three others": world.pattern(world.classes(100, [2, 3, 4])),
        "one class": world.pattern(world.classes(50, [5])),
        "bursts": world.pattern(world.classes(25), burst=12),
        "sloppy": world.pattern(sloppy, np.r_[world.classes(15), sloppy[15:]]),
        "another camera": World(seed + 100, 6, strength).pattern(world.classes(300)),
    }
    assert outvoted(patterns) == ([], [])


def test_a_majority_is_needed():
    world = World(0, 3)

    def pattern(shift):
        truth = world.classes(150)
        return world.pattern(truth, np.roll(truth, shift, axis=1))

    even = {"a": pattern(0), "b": pattern(0), "c": pattern(1), "d": pattern(1)}
    wrong, undecided = outvoted(even)
    assert not wrong and {"a", "c", "d"} <= set(undecided)
    assert outvoted({**even, "e": pattern(0)}) == (["c", "d"], [])
