"""Match the classes of one data set with those of another."""

import numpy as np

MOST_LABELS = 2000


def spelled_like(names: list[str], known: list[str]) -> list[str]:
    """A name that differs from just one known name only in its letter case or its spaces is that one."""
    spellings: dict[str, list[str]] = {}
    for name in known:
        spellings.setdefault(_key(name), []).append(name)
    matches = [spellings.get(_key(name), []) for name in names]
    return [found[0] if len(found) == 1 else name for name, found in zip(names, matches, strict=True)]


def places_among(names: list[str], known: list[str]) -> np.ndarray:
    """Each name's number among the `known` ones, or -1."""
    place = {name: number for number, name in enumerate(known)}
    return np.array([place.get(name, -1) for name in spelled_like(names, known)], np.int64)


def _key(name: str) -> str:
    return " ".join(name.casefold().split())
