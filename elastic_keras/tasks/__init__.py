"""What depends on the kind of label. Each task is a folder here, and one line in `TASKS`.

The names can be listed without loading NumPy. A task's code is loaded when it is first looked up.
"""

import pkgutil
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Protocol

from elastic_keras.errors import ElasticError

if TYPE_CHECKING:
    from elastic_keras.tasks.task import Task


class Described(Protocol):
    """A data set, a result or an export. `normal` names its good class, if it has one."""

    @property
    def task(self) -> str: ...

    @property
    def class_names(self) -> list[str]: ...

    @property
    def normal(self) -> str | None: ...


class Registry(Mapping[str, "Task"]):
    """Each task as it applies to a finished model, by name. A place is written 'module:attribute'."""

    def __init__(self, **places: str) -> None:
        self.places = places

    def __getitem__(self, name: str) -> "Task":
        return pkgutil.resolve_name(self.places[name])

    def __contains__(self, name: object) -> bool:
        return name in self.places

    def __iter__(self) -> Iterator[str]:
        return iter(self.places)

    def __len__(self) -> int:
        return len(self.places)

    def of(self, described: Described) -> "Task":
        """Its task, for its classes."""
        return self[described.task].for_classes(described.class_names, described.normal)

    def check(self, name: object) -> None:
        """Refuse a name that a user gave, if it is no task's."""
        if not isinstance(name, str) or name not in self:
            *others, last = map(repr, self)
            raise ElasticError(f"task must be {', '.join(others)} or {last}; got {name!r}.")


TASKS = Registry(
    multiclass="elastic_keras.tasks.multiclass:MULTICLASS",
    multilabel="elastic_keras.tasks.multilabel:MULTILABEL",
    regression="elastic_keras.tasks.regression:REGRESSION",
    anomaly="elastic_keras.tasks.anomaly:ANOMALY",
    detection="elastic_keras.tasks.detection:DETECTION",
)
DEFAULT_TASK = "multiclass"
INSPECTION_TASK = "anomaly"
"""That of data with a good class."""
DETECTION_TASK = "detection"
"""That of data with boxes."""
