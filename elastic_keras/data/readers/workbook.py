"""A program that prints the visible sheets of an Excel or ODS workbook as JSON, or else why it cannot.

It runs in a process of its own. A tiny file can declare millions of cells, and calamine holds them all.
"""

import json
import sys
from contextlib import suppress

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from elastic_keras.errors import brief

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers")
MAX_MEMORY = 2**29


def _as_text(value: object) -> str:
    """A workbook stores every number as a float, and shows 15 digits of it."""
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def _merged_cells(sheet: CalamineSheet) -> list[tuple[tuple[int, int], tuple[int, int]]]:
    """Calamine does not read those of ODS. Its earlier releases then give None, and the later ones raise."""
    try:
        return sheet.merged_cell_ranges or []
    except CalamineError:
        return []


def _rows(sheet: CalamineSheet) -> list[list[str]]:
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in _merged_cells(sheet):  # such as one label beside many images
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return [list(map(_as_text, row)) if row.count("") < len(row) else [] for row in rows]


def main(file: str) -> None:
    with suppress(ImportError, ValueError):  # only Linux has this limit
        import resource

        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY, MAX_MEMORY))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        with open(file, "rb") as content:  # so that its content decides its format, and not its name
            book = CalamineWorkbook.from_filelike(content)
        shown = [tab for tab in book.sheets_metadata if tab.visible == SheetVisibleEnum.Visible]
        names = [tab.name for tab in shown if tab.typ == SheetTypeEnum.WorkSheet]
        print(json.dumps({name: _rows(book.get_sheet_by_name(name)) for name in names}))
    except MemoryError:
        sys.exit(1)
    except BaseException as error:  # a panic in calamine is no Exception
        print(f"it is cut short, locked, too large or of another format ({brief(error)})", end="")
        sys.exit(1)


if __name__ == "__main__":
    main(sys.argv[1])
