"""What people call their good parts, and their faulty ones."""

import re

GOOD = "good"
FAULT = "fault"
_FAULTS = (
    "bad|ng|nok|nio|ko|abnormal|anomal(y|ies|ous)|defect(s|ive)?|fault[sy]?|fail(s|ed|ures?)?|reject(s|ed)?|"
    "damaged?|broken|crack(s|ed)?|scratch(es|ed)?|dent(s|ed)?|bent|holes?|missing|misplaced|contaminat(ed|ion)|"
    "scrap|flaw(s|ed)?|diseased?|sick|wrong|schlecht"
)
_GOODS = "good|ok|okay|io|gut|normal|nominal|pass|passed|accept(ed)?|healthy|sound|intact|fine|flawless"
_FAULT = re.compile(_FAULTS)
_GOOD = re.compile(f"{_GOODS}|(non?|not|un|without)({_FAULTS})|({_FAULTS})(free|less)")
_NOT_GOOD = re.compile(f"(non?|not|un)({_GOODS})")
_FILLERS = {"part", "parts", "image", "images", "photos", "samples", "ones", "more", "new", "extra"}


def _words(name: str) -> list[str]:
    found = re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return [word for word in found if word not in _FILLERS]


def sounds_good(name: str) -> bool:
    return bool(_GOOD.fullmatch("".join(_words(name))))


def mentions_good(name: str) -> bool:
    """Such as good_night, which may be good parts too."""
    return any(map(_GOOD.fullmatch, _words(name))) and not sounds_faulty(name)


def sounds_faulty(name: str) -> bool:
    words = _words(name)
    is_negated = _NOT_GOOD.fullmatch("".join(words))
    return bool(is_negated or any(map(_FAULT.fullmatch, words))) and not sounds_good(name)
