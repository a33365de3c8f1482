"""What people mean by the names of their splits, classes and columns."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

_SPLIT_WORDS = {
    "train": "train|training|trainval",
    "validation": "val|valid|validate|validating|validation|dev|eval",
    "test": "test|tests|testing|evaluation|holdout",
}
_FILLER = "sets?|data|dataset|images?|imgs?|photos?|pics|files|split|list|labels?|is|in|for|public|private"
_SPLITS = {split: re.compile(f"({_FILLER})?({words})({_FILLER})?") for split, words in _SPLIT_WORDS.items()}
_GENERIC = re.compile(r"(jpe?g|png|all|raw)?(images?|imgs?|photos?|pics|pictures|data|dataset|files)")
_UNLABELLED = re.compile(
    r"((un|not|non)(label+ed|tagged|sorted|annotated|categori[sz]ed)|unclassified|no(label|tag)s?|to(label|sort))"
    r"(images|photos|data)?"
)
# What spreadsheets, R, pandas and databases write where there is no value.
_MISSING = re.compile(r"#(N/A|NV|REF!|VALUE!|NAME\?|NUM!|NULL!|DIV/0!)|N/?A|n/a|<NA>|NaN|nan|NULL|null|\\N")
_WHOLE = re.compile(r"([+-]?\d+)(\.0+|,00?)?")
_EXPONENT = re.compile(r"[+-]?\d(\.\d+)?[eE]\+0\d")  # as NumPy writes every number
_FRACTION = re.compile(r"[+-]?\d*[.,]\d*[1-9]\d*")
_DOUBTS = ("", "?", "-")  # no label, except among classes that are symbols
_FORMULA = re.compile(r"[=+@-]")
_TRUTHS = {
    **dict.fromkeys(("1", "true", "t", "yes", "y", "x"), True),
    **dict.fromkeys(("0", "false", "f", "no", "n", ""), False),
}


def tidy(name: str) -> str:
    """Without what cannot be seen: odd spaces, and macOS's spelling of accents in two code points."""
    visible = re.sub("[\0\u200b\u2060\ufeff]", "", unicodedata.normalize("NFC", name))
    return re.sub("[\u00a0\u2000-\u200a\u202f]", " ", visible).strip()


def words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


class SplitName(NamedTuple):
    """The split that a name mentions, if any, and what else it says."""

    split: str
    rest: str


@lru_cache(maxsize=4096)
def split_in(name: str) -> SplitName:
    """'seg_train' gives ('train', 'seg')."""
    found = {word: s for word in words(name) for s, pattern in _SPLITS.items() if pattern.fullmatch(word)}
    splits = set(found.values())
    if "train" in splits:  # train_val is for training
        splits.discard("validation")
    rest = [word for word in words(name) if word not in found and not re.fullmatch(_FILLER, word)]
    return SplitName(splits.pop() if len(splits) == 1 else "", " ".join(rest))


def split_named(name: str) -> str:
    """The split, for a name that says nothing else: 'Training' or 'test_images', but not 'test_tube'."""
    split, rest = split_in(name)
    return "" if rest else split


def is_generic(name: str) -> bool:
    """Whether a folder's name says only that it holds images, or which split they are of."""
    return bool(split_named(name) or _GENERIC.fullmatch("".join(words(name))))


def means_unlabelled(name: str) -> bool:
    """Whether a folder or a column has the name that tools give to what nobody has labelled."""
    return bool(_UNLABELLED.fullmatch("".join(words(name))))


def _whole(text: str) -> str | None:
    """The digits of a whole number, however it is spelled."""
    text = unicodedata.normalize("NFKC", text) if text.isdecimal() else text
    if _EXPONENT.fullmatch(text) and float(text).is_integer():
        return str(int(float(text)))
    return found[1] if (found := _WHOLE.fullmatch(text)) else None


def truth(cell: str) -> bool | None:
    """None for a cell that is neither yes nor no."""
    return _TRUTHS.get(_whole(cell) or cell.lower())


def is_missing(cell: str) -> bool:
    return not cell or bool(_MISSING.fullmatch(cell))


def labels_in(cells: Iterable[str]) -> dict[str, str]:
    """The label that each cell of a column stands for. It is empty where there is none."""
    texts = {cell: tidy(cell) for cell in set(cells)}
    spelled = set(texts.values())
    all_whole = not any(map(_FRACTION.fullmatch, spelled))

    has_symbols = any(text not in _DOUBTS and not any(map(str.isalnum, text)) for text in spelled)

    def label(text: str) -> str:
        if text.startswith("'") and _needs_apostrophe(text[1:]):
            return text[1:]
        if (whole := _whole(text)) and (all_whole or whole in spelled):
            return whole
        return "" if is_missing(text) or (text in _DOUBTS and not has_symbols) else text

    return {cell: label(text) for cell, text in texts.items()}


def as_cell(label: str) -> str:
    """A cell that `labels_in` reads as this label, and that a spreadsheet does not run."""
    return f"'{label}" if _needs_apostrophe(label) else label


def _needs_apostrophe(label: str) -> bool:
    label = label.lstrip("'")
    if whole := _whole(label):
        return whole != label
    return bool(_FORMULA.match(label) or _MISSING.fullmatch(label) or label == "?")
