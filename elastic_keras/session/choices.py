"""Every choice that depends on the clock or the profile, so that a run can be resumed or repeated."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import Any, TypeVar, cast

from elastic_keras.errors import ElasticError

Method = TypeVar("Method", bound=Callable[..., Any])


@dataclass
class Choices:
    """The choices `made` so far by name, as JSON. With an earlier run's `selections` too, they are fixed."""

    made: dict[str, Any] = field(default_factory=dict)
    selections: list[dict[str, Any]] | None = None

    @property
    def fixed(self) -> bool:
        return self.selections is not None

    @property
    def follow_first_release(self) -> bool:
        """Whether they are from a plan or a checkpoint of version 0.1.0, whose data is split as it was."""
        return not self.decide("related together", lambda: True, optional=True)

    def decide(self, name: str, choose: Callable[[], Any], optional: bool = False) -> Any:
        """What was chosen before, or else what `choose` chooses now.

        The plans of earlier releases may lack an `optional` choice, which then counts as None.
        """
        if name not in self.made and not self.fixed:
            self.made[name] = choose()
        if name not in self.made and not optional:
            raise ElasticError(f"The plan has no '{name}'. Give --plan an unedited result of a run.")
        return self.made.get(name)


def recorded(name: str, optional: bool = False) -> Callable[[Method], Method]:
    """Makes a method a choice in its object's `choices`. Its arguments fill the braces in `name`."""

    def decorate(method: Method) -> Method:
        @wraps(method)
        def decide(self: Any, *arguments: Any) -> Any:
            return self.choices.decide(name.format(*arguments), partial(method, self, *arguments), optional)

        return cast(Method, decide)

    return decorate
