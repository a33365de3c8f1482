"""Which columns of a table hold the labels, the splits and the groups."""

import re
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

from elastic_keras.data.readers.listing import Form
from elastic_keras.data.readers.names import is_missing, split_named, truth, words
from elastic_keras.data.readers.sheet import Sheet, column_called
from elastic_keras.errors import ElasticError, some
from elastic_keras.tasks import TASKS

LABEL_TITLES = (  # from the surest to the least sure
    {"label", "labels"},
    {"class", "class name", "classname", "category", "target"},
    {"label name", "label id", "class id", "class label", "category id", "diagnosis", "dx"},
)
_SPLIT_TITLES = {"split", "set", "subset"}
_GROUP_TITLES = {"group", "group id", "groups"}
_MOST_ROWS_ALL_DIFFERENT = 20
_FEWEST_LISTS = 3
_MOSTLY = 0.85
_STARTS_AS_NUMBER = re.compile(r"\W{0,2}\d")


@dataclass(frozen=True)
class Columns:
    """The user's choice for each role: a title, a number from 1, or 'none'. None leaves it to us.

    `label` may name several columns, with commas between. `task` says what kind of label to look for,
    and `normal` names the good class.
    """

    path: str | None = None
    label: str | None = None
    split: str | None = None
    group: str | None = None
    task: str | None = field(default=None, compare=False)
    normal: str | None = field(default=None, compare=False)

    @property
    def form(self) -> Form | None:
        """How the labels of the task are written, if the user has stated one."""
        if self.task is None:
            return None
        TASKS.check(self.task)
        if TASKS[self.task].has_boxes:
            return "boxes"
        if TASKS[self.task].takes_several:
            return "list"
        return "name" if TASKS[self.task].has_classes else "number"


def task_suggested_by(form: Form) -> str | None:
    """None for the default one."""
    return None if form == "name" else next(name for name in TASKS if Columns(task=name).form == form)


def shows_lists(several: int, images: int) -> bool:
    """Whether so many images with several labels are more than slips of the finger can explain."""
    return several >= max(_FEWEST_LISTS, images / 100)


class Roles:
    """Each role is a list of columns. Several for `label` are one for each class.

    `first` is the data set's main table. Another has labels only where its titles show that.
    """

    def __init__(self, sheet: Sheet, wanted: Columns, first: "Roles | None" = None) -> None:
        self.sheet = sheet
        self._wanted = wanted
        self._first = first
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
                f"{self.sheet.table} has no column '{name}'. Give --{role}_column a number, or one of: "
                f"{some([self.sheet.name(column) for column in self._values], 10)}."
            )
        return []

    @cached_property
    def titled_label(self) -> list[int]:
        """The columns that the user, or their titles, call labels."""
        if (stated := self._stated("label")) is not None:
            return stated
        same = [c for c in self._values if self.sheet.titles[c] in self._first_labels]
        if len(same) == 1:
            return same
        tiers = ([c for c in self._values if self._titles[c] in titles] for titles in LABEL_TITLES)
        return next(filter(None, tiers), [])

    @cached_property
    def _first_labels(self) -> set[str]:
        """The titles of the main table's labels."""
        return {self._first.sheet.titles[c] for c in self._first.label} - {""} if self._first else set()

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
            titled = self._titles[column] in _SPLIT_TITLES
            named = self._names_splits(column)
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
        free = [c for c in self._filled if c not in taken]
        flags = [c for c in self._flags if c not in taken]
        if self._first and any(self.sheet.titles):
            has_its_classes = any(self.sheet.titles[c] in self._first_labels for c in flags)
            return flags if len(flags) > 1 and has_its_classes else []
        if self._wanted.form == "number":
            return self._numeric(free)
        ticked = [c for c in flags if any(map(truth, self._values[c]))]
        if self._wanted.form == "list" and (len(ticked) > 1 or (len(free) > 1 and set(free) <= set(flags))):
            return flags
        if len(ticked) > 1 and (self._one_hot(flags) >= _MOSTLY or not self._varied(set(free) - set(flags))):
            return flags
        if len(self.sheet.rows) > _MOST_ROWS_ALL_DIFFERENT and not self._varied(set(free), least=1):
            raise self._unclear([])
        return self._only_one(free)

    @property
    def has_ticks(self) -> bool:
        """Whether the titles of the label columns are the labels. One such column may also be two classes."""
        if not self.label or not set(self.label) <= set(self._flags):
            return False
        if len(self.label) > 1:
            return True
        return self._wanted.form == "list" and self._titles[self.label[0]] not in LABEL_TITLES[0]

    def _numeric(self, free: list[int]) -> list[int]:
        """The one column that mostly holds numbers, and does not count the rows."""

        def fits(column: int) -> bool:
            cells = [row.cells[column] for row in self.sheet.rows if not is_missing(row.cells[column])]
            counts = [str(number) for number in range(len(cells) + 1)]
            if len(cells) > 3 and cells in (counts[:-1], counts[1:]):
                return False
            return sum(bool(_STARTS_AS_NUMBER.match(cell)) for cell in cells) > len(cells) / 2

        def is_id(column: int) -> bool:
            return self._titles[column].rpartition(" ")[2] in ("id", "index", "unnamed")

        found = list(filter(fits, free))
        found = [column for column in found if not is_id(column)] or found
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
            f"Cannot tell which column of {self.sheet.table} holds the labels; candidates: "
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
        if not self.label and not self._wanted.label:
            taken.append("no labels")
        return f"{self.sheet.table}: {'; '.join(taken)}."
