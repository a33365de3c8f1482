"""Which columns of a table hold the labels, the splits and the groups."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from elastic_keras.data.readers.names import is_missing, split_named, truth, words
from elastic_keras.data.readers.sheet import Sheet, column_called
from elastic_keras.errors import ElasticError, some

_LABEL_TITLES = (  # from the surest to the least sure
    {"label", "labels"},
    {"class", "class name", "classname", "category", "target"},
    {"label name", "label id", "class id", "class label", "category id", "diagnosis", "dx"},
)
_SPLIT_TITLES = {"split", "set", "subset"}
_GROUP_TITLES = {"group", "group id", "groups"}
_MOST_ROWS_ALL_DIFFERENT = 20
_MOSTLY = 0.85
_STARTS_AS_NUMBER = re.compile(r"\W{0,2}\d")


@dataclass(frozen=True)
class Columns:
    """The user's choice for each role: a title, a number from 1, or 'none'. None leaves it to us.

    `label` may name several columns, with commas between. `task` says what kind of label to look for.
    """

    path: str | None = None
    label: str | None = None
    split: str | None = None
    group: str | None = None
    task: str | None = field(default=None, compare=False)


class Roles:
    """Each role is a list of columns. Several for `label` are one for each class.

    `first` is the data set's main table. Another has labels only where its titles show that.
    """

    def __init__(self, sheet: Sheet, wanted: Columns, first: "Roles | None" = None) -> None:
        self.sheet, self._wanted, self._first = sheet, wanted, first
        self._titles = [" ".join(words(title)) for title in sheet.titles]
        others = [column for column in range(len(sheet.titles)) if column != sheet.path_column]
        self._values = {c: {row.cells[c] for row in sheet.rows} for c in others}
        self._filled = [column for column in others if not all(map(is_missing, self._values[column]))]

    def _stated(self, role: str) -> list[int] | None:
        if (name := getattr(self._wanted, role)) is None:
            return None
        if (column := column_called(name, self.sheet.titles)) is not None:
            return [column]
        several = [column_called(part, self.sheet.titles) for part in name.split(",")]
        if role == "label" and None not in several:
            return [column for column in several if column is not None]
        if not self._first and name.lower() != "none":
            raise ElasticError(
                f"{self.sheet.file} has no column '{name}'. Give --{role}_column a number, or one of: "
                f"{some([self.sheet.name(column) for column in self._values], 10)}."
            )
        return []

    @cached_property
    def titled_label(self) -> list[int]:
        """The columns that the user, or their titles, call labels."""
        if (stated := self._stated("label")) is not None:
            return stated
        known = [{self._first.sheet.titles[c] for c in self._first.label} - {""}] if self._first else []
        if len(same := [c for c in self._values if known and self.sheet.titles[c] in known[0]]) == 1:
            return same
        tiers = ([c for c in self._values if self._titles[c] in titles] for titles in _LABEL_TITLES)
        return next(filter(None, tiers), [])

    @cached_property
    def _flags(self) -> list[int]:
        """Titled columns of yes and no."""
        titled = [c for c in self._values if self.sheet.titles[c]]
        return [c for c in titled if all(is_missing(v) or truth(v) is not None for v in self._values[c])]

    @cached_property
    def split(self) -> list[int]:
        """One column of names of splits, or columns of yes and no that are titled like splits."""
        if (stated := self._stated("split")) is not None:
            return stated
        free = [c for c in self._filled if c not in self.titled_label]
        for column in free:
            titled, named = self._titles[column] in _SPLIT_TITLES, self._names_splits(column)
            if (titled and named) or ((titled or named) and self._has_spare(free)):
                return [column]
        marks = [c for c in free if c in self._flags and split_named(self.sheet.titles[c])]
        all_classes = (
            not self.titled_label and len(self._flags) > len(marks) and self._one_hot(self._flags) == 1
        )
        return marks if self._has_spare(free) and not all_classes else []  # as in the columns bus, car, train

    @cached_property
    def group(self) -> list[int]:
        if (stated := self._stated("group")) is not None:
            return stated
        free = [c for c in self._filled if c not in self.titled_label + self.split]
        return [c for c in free if self._titles[c] in _GROUP_TITLES][:1] if self._has_spare(free) else []

    @cached_property
    def label(self) -> list[int]:
        if self._wanted.label and len(self.titled_label) > 1:
            return self.titled_label
        if self.titled_label:
            return self._only_one(self.titled_label)
        if self._wanted.label:
            return []
        taken = self.split + self.group
        free, flags = ([c for c in among if c not in taken] for among in (self._filled, self._flags))
        if self._first and any(self.sheet.titles):
            theirs = {self._first.sheet.titles[c] for c in self._first.label}
            return (
                flags if len(flags) > 1 and theirs.intersection(self.sheet.titles[c] for c in flags) else []
            )
        if self._wanted.task == "regression":
            return self._numeric(free)
        ticked = [c for c in flags if any(map(truth, self._values[c]))]
        if len(ticked) > 1 and self._wanted.task == "multilabel":
            return flags
        if len(ticked) > 1 and (self._one_hot(flags) >= _MOSTLY or not self._varied(set(free) - set(flags))):
            return flags
        if len(self.sheet.rows) > _MOST_ROWS_ALL_DIFFERENT and not self._varied(set(free), least=1):
            raise self._unclear([])
        return self._only_one(free)

    @property
    def has_ticks(self) -> bool:
        """Whether the titles of the label columns are the labels. One such column may also be two classes."""
        lone = self._wanted.task == "multilabel" and any(column in self._flags for column in self.label)
        return (len(self.label) > 1 and set(self.label) <= set(self._flags)) or (
            lone and self._titles[self.label[0]] not in _LABEL_TITLES[0]
        )

    def _numeric(self, free: list[int]) -> list[int]:
        """The one column that mostly holds numbers, and does not count the rows."""

        def fits(cells: list[str]) -> bool:
            counts_rows = len(cells) > 3 and cells in (
                [str(n + first) for n in range(len(cells))] for first in (0, 1)
            )
            return (
                sum(bool(_STARTS_AS_NUMBER.match(cell)) for cell in cells) > len(cells) / 2
                and not counts_rows
            )

        found = [c for c in free if fits([r.cells[c] for r in self.sheet.rows if not is_missing(r.cells[c])])]
        found = [
            c for c in found if self._titles[c].split()[-1:] not in (["id"], ["index"], ["unnamed"])
        ] or found
        if len(found) != 1 and len(free) != 1:
            raise self._unclear(found)
        return found or free

    def _has_spare(self, free: list[int]) -> bool:
        """Whether one of these columns can take another role, and the labels are still provided for."""
        return bool(self.titled_label or self._wanted.label) or len(free) > 1

    def _names_splits(self, column: int) -> bool:
        """Whether most of its cells do. An odd one is then refused by its line."""
        cells = Counter(row.cells[column] for row in self.sheet.rows if not is_missing(row.cells[column]))
        return sum(n for cell, n in cells.most_common(10) if split_named(cell)) >= _MOSTLY * cells.total()

    def _one_hot(self, columns: list[int]) -> float:
        """The share of the rows that tick exactly one of the columns."""
        ticks = [sum(bool(truth(row.cells[c])) for c in columns) for row in self.sheet.rows]
        return ticks.count(1) / len(ticks)

    def _varied(self, columns: set[int], least: int = 2) -> list[int]:
        """Row numbers and remarks differ in every row, and classes do not."""
        return [c for c in sorted(columns) if least <= len(self._values[c]) < len(self.sheet.rows)]

    def _only_one(self, columns: list[int]) -> list[int]:
        columns = self._varied(set(columns)) or self._varied(set(columns), least=1) or columns
        combinations = len({tuple(row.cells[c] for c in columns) for row in self.sheet.rows})
        if all(len(self._values[c]) == combinations for c in columns):  # such as a number and a name
            columns = [c for c in columns if not all(map(str.isdigit, self._values[c]))] or columns
        if len(columns) != 1:
            raise self._unclear(columns)
        return columns

    def _unclear(self, columns: list[int]) -> ElasticError:
        return ElasticError(
            f"Cannot tell which column of {self.sheet.file} holds the labels; candidates: "
            f"{some(list(map(self.sheet.name, columns)), 8) or 'none'}. "
            "Name it with --label_column, or title it 'label'. For a number, add --task regression too."
        )

    def describe(self) -> str:
        roles = {"paths": [self.sheet.path_column], "labels": self.label, "splits": self.split}
        taken = [
            f"{role} from {some(list(map(self.sheet.name, columns)))}"
            for role, columns in {**roles, "groups": self.group}.items()
            if columns
        ]
        lacking = [] if self.label or self._wanted.label else ["no labels"]
        return f"{self.sheet.file}: {'; '.join(taken + lacking)}."
