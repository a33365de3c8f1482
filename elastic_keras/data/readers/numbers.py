"""Numeric targets as people type them: with a decimal comma, marks between thousands, or a unit."""

import re
import unicodedata
from collections.abc import Collection

from elastic_keras.errors import ElasticError

_NUMBER = re.compile(r"([$€£¥]?) ?([+-]?[.,]?\d[\d.,' ]*?(?:[eE][+-]?\d+)?\.?) ?([^\d\s.,+-][^\d]*[23]?)?")
_GROUPED = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
_LARGEST = 1e30


def _split(cell: str) -> tuple[str, str]:
    """The digits and the unit."""
    text = re.sub(r"^-([$€£¥])", r"\1-", unicodedata.normalize("NFKC", cell).replace("\u2212", "-"))
    if not (found := _NUMBER.fullmatch(text)) or re.search(r"[' ](?!\d{3}(?!\d))", found[2]):
        raise _no_number(cell)
    return re.sub("[' ]", "", found[2]), re.sub(r"(?<=\w{3})s$", "", (found[1] + (found[3] or "")).casefold())


def unit_of(cells: Collection[str]) -> str:
    """The one unit of a column, or nothing. A zero needs none."""
    units = {unit: cell for cell in sorted(cells) for digits, unit in [_split(cell)] if digits.strip("0.,")}
    if len(units) > 1:
        first, second, *_ = units.values()
        raise ElasticError(f"The labels '{first}' and '{second}' have different units. Give them all in one.")
    return "".join(units)


def numbers_in(cells: Collection[str]) -> dict[str, float]:
    """The value of each of a column's distinct cells."""
    parts = {cell: _split(cell) for cell in sorted(cells)}
    unit_of(cells)
    readings = [{cell: _value(text, point) for cell, (text, _) in parts.items()} for point in ".,"]
    whole = [{c: value for c, value in reading.items() if value is not None} for reading in readings]
    if len(whole[0]) == len(whole[1]) == len(parts):
        marked = [cell for cell in parts if whole[0][cell] != whole[1][cell]]
        # Three decimals are common. But not where the other numbers are whole, and all are larger.
        largest = max((abs(whole[0][cell]) for cell in marked), default=0)
        others = [abs(value) for cell, value in whole[0].items() if cell not in marked]
        if marked and ("," in marked[0] or max(others, default=0) > max(2 * largest, 99)):
            raise ElasticError(
                f"The mark in the label '{marked[0]}' could stand for decimals or thousands. Write decimals "
                "with a point, and thousands without a mark."
            )
    best, other = sorted(whole, key=len, reverse=True)
    # A column typed by several people has both 2.5 and 2,5.
    values = {**other, **best} if len(best) == len(parts) or not _disagree(best, other) else best
    if odd := [cell for cell in parts if cell not in values]:
        raise _no_number(odd[0])
    return values


def _disagree(one: dict[str, float], other: dict[str, float]) -> bool:
    return any(one[cell] != other[cell] for cell in one.keys() & other.keys())


def _value(text: str, point: str) -> float | None:
    thousands = "," if point == "." else "."
    if thousands in text and not _GROUPED[point].fullmatch(text):
        return None
    try:
        value = float(text.replace(thousands, "").replace(point, "."))
    except ValueError:
        return None
    return value if abs(value) <= _LARGEST else None


def _no_number(cell: str) -> ElasticError:
    return ElasticError(
        f"Regression needs numbers, and the label '{cell:.60}' is not one like the others. Correct it, or "
        "name the column of numbers with --label_column."
    )
