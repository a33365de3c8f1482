"""Numeric targets: plain numbers, with a decimal point or a decimal comma, and at most one unit."""

import re
import unicodedata
from collections.abc import Collection
from typing import NamedTuple

from elastic_keras.errors import ElasticError

_NUMBER = re.compile(r"([+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?) ?((?:[^\W\d_]|[%°])[^\d]*[23]?)?")
_MAY_BE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_LARGEST = 1e30


class _Number(NamedTuple):
    digits: str
    unit: str

    @property
    def value(self) -> float:
        return float(self.digits.replace(",", "."))


def _parsed(cell: str) -> _Number:
    found = _NUMBER.fullmatch(unicodedata.normalize("NFKC", cell).replace("\u2212", "-"))
    if found and abs((number := _Number(found[1], (found[2] or "").casefold())).value) <= _LARGEST:
        return number
    raise ElasticError(
        f"Regression needs numbers, and the label '{cell:.60}' is not one. Write it like -1234.5, with no "
        "currency and no mark between thousands, or name the column of numbers with --label_column."
    )


def unit_of(cells: Collection[str]) -> str:
    """The one unit of a column, or nothing. A zero needs none."""
    numbers = {cell: _parsed(cell) for cell in sorted(cells)}
    examples = {number.unit: cell for cell, number in numbers.items() if number.value}
    if len(examples) > 1:
        first, second, *_ = examples.values()
        raise ElasticError(f"The labels '{first}' and '{second}' have different units. Give them all in one.")
    return "".join(examples)


def numbers_in(cells: Collection[str]) -> dict[str, float]:
    """The value of each of a column's distinct cells."""
    unit_of(cells)
    numbers = {cell: _parsed(cell) for cell in sorted(cells)}
    for mark in ",.":
        _refuse_thousands(numbers, mark)
    return {cell: number.value for cell, number in numbers.items()}


def _refuse_thousands(numbers: dict[str, _Number], mark: str) -> None:
    """A mark is decimal if one number shows it, as 0,5 does. So is a point among numbers of like size."""
    marked = {cell: number for cell, number in numbers.items() if mark in number.digits}
    if not marked or not all(_MAY_BE_THOUSANDS.fullmatch(number.digits) for number in marked.values()):
        return
    largest = max(abs(number.value) for number in marked.values())
    others = [abs(number.value) for cell, number in numbers.items() if cell not in marked]
    if mark == "," or max(others, default=0) > max(2 * largest, 99):
        raise ElasticError(
            f"The mark in the label '{min(marked)}' could stand for decimals or thousands. Write decimals "
            "with a point, and thousands without a mark."
        )
