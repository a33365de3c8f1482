"""The classes of an update: those of the earlier run as the user changes them, and then the new ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from elastic_keras.data.readers.names import tidy
from elastic_keras.errors import ElasticError, some, suggestion
from elastic_keras.tasks.names import places_among, spelled_like

REMOVED = ""


@dataclass(frozen=True)
class ClassChanges:
    """Classes that end up with one name are merged. Unlike `rename`, `merge` insists on that."""

    remove: Sequence[str] = ()
    rename: Mapping[str, str] = field(default_factory=dict)
    merge: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        names = [*self.remove, *self.rename, *self.rename.values(), *self.merge, *self.merge.values()]
        if not all(isinstance(name, str) and tidy(name) for name in names):
            raise ElasticError(f"The name of a class must be text, and not empty; got {names!r:.100}.")

    def __bool__(self) -> bool:
        return bool(self.remove or self.rename or self.merge)

    def fates(self, classes: list[str]) -> list[str]:
        """The name that each of these classes will have, or `REMOVED`."""
        wishes: dict[str, str] = {}
        for name, target in [
            *((name, REMOVED) for name in self.remove),
            *self.rename.items(),
            *self.merge.items(),
        ]:
            if wishes.setdefault(_one_of(name, classes), tidy(target)) != tidy(target):
                raise ElasticError(f"The class '{name}' is to be changed in two ways. Choose one.")
        for target in self.merge.values():
            [target] = spelled_like([tidy(target)], classes)
            if wishes.get(target, target).casefold() != target.casefold():
                raise ElasticError(
                    f"Cannot merge a class into '{target}' while that is changed too. Use two updates."
                )
        staying = [name for name in classes if name not in wishes]
        fate_of = dict(zip(wishes, spelled_like(list(wishes.values()), staying), strict=True))
        fates = [fate_of.get(name, name) for name in classes]
        for name, target in self.merge.items():
            if fates.count(fate_of[_one_of(name, classes)]) < 2:
                raise ElasticError(
                    f"Cannot merge '{name}' into '{target}', since the new run has no such class."
                    f"{suggestion(target, staying)} To give a class a new name, rename it."
                )
        return fates


def _one_of(name: str, classes: list[str]) -> str:
    [found] = spelled_like([tidy(name)], classes)
    if found not in classes:
        raise ElasticError(
            f"The run has no class '{name}'.{suggestion(name, classes)} It has {some(classes, 8)}."
        )
    return found


def remaining(classes: list[str], fates: list[str]) -> list[str]:
    """In their old order. A class that another is merged into keeps its place."""
    unchanged = {name for name, fate in zip(classes, fates, strict=True) if name == fate}
    pairs = zip(classes, fates, strict=True)
    return list(
        dict.fromkeys(fate for name, fate in pairs if fate and (name == fate or fate not in unchanged))
    )


def former_names(earlier: Mapping[str, str], classes: list[str], fates: list[str]) -> dict[str, str]:
    """What each name that is no longer in use leads to now. `earlier` is the same of the earlier run."""
    fate_of = dict(zip(classes, fates, strict=True))
    leads = {name: fate_of.get(target, REMOVED) for name, target in earlier.items()} | fate_of
    return {name: target for name, target in leads.items() if name not in fates}


def mixture(fates: list[str], names: list[str]) -> np.ndarray:
    """Whether each old output goes into each new one."""
    return places_among(fates, names)[:, None] == np.arange(len(names))
