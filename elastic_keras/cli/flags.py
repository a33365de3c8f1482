"""Flags, made from the settings' fields. `--help` has to be instant, so nothing here may import NumPy."""

import argparse
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import fields
from typing import Any, NoReturn, get_args

from elastic_keras.common.declared import Flag, flags_of
from elastic_keras.errors import ElasticError
from elastic_keras.runs.settings import Settings

AddArgument = Callable[..., Any]
Changes = dict[str, dict[str, Any]]
"""By the setting's name, what one command gives argparse in place of what the setting declares."""

_OURS: Changes = {"dataset": {"required": True}}
_ELASTIC_TRAINERS: Changes = {
    "dataset": {
        "default": "caltech_birds2011",
        "help": f"{flags_of(Settings)['dataset'].help} (default: %(default)s)",
    },
    "recipe": {"default": "paper"},
    "test_every": {"default": 1},
}
_OUR_TRAINING: Changes = {
    **_OURS,
    "model": {
        "default": None,
        "help": flags_of(Settings)["model"].help.replace(
            "%(default)s", f"a mobile model, or a larger one if a budget pays; for paper, {Settings.model}"
        ),
    },
}
_ADDRESS = re.compile(r"(\w://)\S+")
_FIRST_GROUPS = ("data", "learning from the data", "inspection", "ceilings", "model")


class Parser(argparse.ArgumentParser):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # An abbreviation that works today would break when a later release adds a flag.
        super().__init__(*args, **{**kwargs, "allow_abbrev": False})

    def error(self, message: str) -> NoReturn:
        message = _ADDRESS.sub(r"\1...", message)  # it quotes what was typed, and that may hold a password
        self.exit(2, f"error: {message}. See '{self.prog} --help'.\n")

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Dashes in a flag's name count as underscores."""

        def spelled(word: str) -> str:
            name, equals, value = word.partition("=")
            return "--" + name[2:].replace("-", "_") + equals + value if word.startswith("--") else word

        words = sys.argv[1:] if args is None else args
        return super().parse_known_args([spelled(word) for word in words], namespace)


def parsed_by(parse: Callable[[str, str], Any]) -> Callable[[str], Any]:
    def convert(text: str) -> Any:
        try:
            return parse(text, "it")
        except ElasticError as error:
            raise argparse.ArgumentTypeError(str(error).rstrip(".")) from error

    return convert


def add_setting(add: AddArgument, name: str, **changes: Any) -> None:
    """Add the flag of one field of `Settings`. `changes` are argparse's, such as another default or help."""
    flag = flags_of(Settings)[name]
    field = next(field for field in fields(Settings) if field.name == name)
    how: dict[str, Any] = {"default": field.default, "help": flag.help}
    if field.type is bool and not flag.parse:
        how.update(action="store_true")
    else:
        how.update(type=_converter(flag, field.type), choices=flag.choices, metavar=flag.metavar)
    if field.type is bool and flag.parse:  # the word after it may be left out
        how.update(nargs="?", const=True)
    spellings = [f"--{spelling}" for spelling in (name, flag.alias) if spelling]
    add(*spellings, **(how | changes))


def _converter(flag: Flag, annotation: Any) -> Callable[[str], Any]:
    if flag.parse:
        return parsed_by(flag.parse)
    if flag.choices:
        return str
    optional = get_args(annotation)  # as in `int | None`
    return optional[0] if optional else annotation


def add_group(parser: argparse.ArgumentParser, group: str, changes: Changes | None = None) -> AddArgument:
    """Add the flags of all the settings in a group. Returns the group's add_argument."""
    add = parser.add_argument_group(group).add_argument
    for name, flag in flags_of(Settings).items():
        if flag.group == group:
            add_setting(add, name, **(changes or {}).get(name, {}))
    return add


def add_data(parser: argparse.ArgumentParser) -> AddArgument:
    return add_group(parser, "data", _OURS)


def add_device(parser: argparse.ArgumentParser) -> AddArgument:
    """For a command that neither plans its memory nor chooses its kernels."""
    add = parser.add_argument_group("device").add_argument
    for name in ("profile_dir", "device_name", "watts"):
        add_setting(add, name)
    return add


def add_training(parser: argparse.ArgumentParser, original: bool = False) -> None:
    every_group = [flag.group for flag in flags_of(Settings).values()]
    add_groups(parser, dict.fromkeys([*_FIRST_GROUPS, *every_group]), original, _OUR_TRAINING)


def add_groups(
    parser: argparse.ArgumentParser, groups: Iterable[str], original: bool, ours: Changes = _OURS
) -> None:
    """With `original`, the defaults are those of ElasticTrainer's scripts."""
    for group in groups:
        add_group(parser, group, _ELASTIC_TRAINERS if original else ours)
    parser.set_defaults(original=original)
