"""A setting is declared once, as a field of a dataclass. Its flag, its help and its check come from there."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any, Literal

from elastic_keras.common.units import LARGEST, check_positive
from elastic_keras.errors import ElasticError

Check = Callable[[str, Any], object]
"""Takes a setting's name and a value other than its default, and raises ElasticError if that is bad."""


@dataclass(frozen=True, kw_only=True)
class Flag:
    """How a user states a setting. `parse` takes the text and what to call it, where the type is not enough.

    `on_resume` says whether a resumed run must keep the value, may change it, or does not depend on it.
    """

    group: str
    help: str
    metavar: str | None = None
    alias: str | None = None
    choices: Collection[str] | None = None
    parse: Callable[[str, str], Any] | None = None
    check: Check | None = None
    on_resume: Literal["keep", "may change", "no effect"] = "keep"


def setting(default: Any, **flag: Any) -> Any:
    """A field with a `Flag`."""
    return field(default=default, metadata={Flag: Flag(**flag)})


def flags_of(settings: Any) -> dict[str, Flag]:
    """Of a dataclass or an instance of one, by the settings' names."""
    return {each.name: each.metadata[Flag] for each in fields(settings) if Flag in each.metadata}


def check_declared(settings: Any) -> None:
    for name, flag in flags_of(settings).items():
        value = getattr(settings, name)
        if value is getattr(type(settings), name):
            continue
        if flag.choices is not None:
            _check_choice(name, value, flag.choices)
        if flag.check:
            flag.check(name, value)


def _check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        *others, last = map(repr, choices)
        raise ElasticError(f"{name} must be {', '.join(others)} or {last}; got {value!r}.")


def count_up_to(most: float = LARGEST) -> Check:
    return partial(check_positive, whole=True, most=most)


def or_zero(check: Check) -> Check:
    return lambda name, value: check(name, value or None)
