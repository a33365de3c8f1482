"""Several labels in one cell, as in `rust; miner` or `["rust", "miner"]`."""

import ast
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable

from elastic_keras.data.readers.names import tidy

_SEPARATORS = ";|\n,"
_BRACKETED = re.compile(r"\[[^\[\]]*\]|\([^()]*\)|\{[^{}]*\}")
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
_NO_TAGS = {"none", "-"}


def as_list(tags: Iterable[str]) -> str:
    """The one spelling of a set of labels, which reads back the same whatever they hold."""
    return json.dumps(sorted(set(tags)), ensure_ascii=False)


def are_lists(cells: Collection[str]) -> bool:
    """Whether these distinct cells can only be lists. The parts of the name 'tabby, cat' do not recur."""
    if cells and all(cell.startswith("[") and cell.endswith("]") for cell in cells):
        tags = tags_in(cells).values()
        return any(len(found) != 1 for found in tags) and _recur(list(tags), alone=False)
    return any(are_joined_by(separator, cells) for separator in _SEPARATORS)


def are_joined_by(separator: str, cells: Collection[str], alone: bool = True) -> bool:
    return _recur([_parts(cell, separator) for cell in cells], alone)


def _recur(lists: list[list[str]], alone: bool) -> bool:
    """Whether most long lists are made of parts that others have too, some of them `alone`."""
    uses = Counter(part for parts in lists for part in set(parts))
    long = [parts for parts in lists if len(parts) > 1]
    single = {parts[0] for parts in lists if len(parts) == 1}
    made_of_known = [parts for parts in long if all(uses[part] > 1 for part in parts)]
    stands_alone = not alone or any(single.intersection(parts) for parts in made_of_known)
    return 2 * len(made_of_known) >= len(long) > 0 and stands_alone


def tags_in(cells: Collection[str]) -> dict[str, list[str]]:
    """The labels in each of a column's distinct cells. Spaces separate them only where the words recur."""
    separators = _separators_in([cell for cell in cells if not _is_bracketed(cell)])

    def tags(cell: str) -> list[str]:
        if not _is_bracketed(cell):
            return [] if cell.casefold() in _NO_TAGS else _parts(cell, separators)
        if quoted := _QUOTED.findall(cell):
            return list(filter(None, map(_unquoted, quoted)))
        return _parts(cell[1:-1], _SEPARATORS if "," in cell or not cell[1:2].isdigit() else " ")

    return {cell: tags(cell) for cell in cells}


def _separators_in(cells: list[str]) -> str:
    used = {separator for cell in cells for separator in _SEPARATORS if separator in cell}
    if not used and are_joined_by(" ", cells, alone=False):
        return " "
    # Beside other separators, a comma is part of a name, unless what it parts are labels elsewhere.
    others = _SEPARATORS.replace(",", "")
    parts = {part for cell in cells for part in _parts(cell, others)}
    commas_part_labels = any(parts.intersection(_parts(part, ",")) for part in parts if "," in part)
    return others if used - {","} and not commas_part_labels else _SEPARATORS


def _is_bracketed(cell: str) -> bool:
    return bool(_BRACKETED.fullmatch(_QUOTED.sub("", cell)))


def _unquoted(text: str) -> str:
    try:
        return tidy(ast.literal_eval(text))
    except (SyntaxError, ValueError):
        return tidy(text[1:-1])


def _parts(cell: str, separators: str) -> list[str]:
    return list(filter(None, (" ".join(part.split()) for part in re.split(f"[{separators}]", cell))))
