"""Every choice that depends on the clock or the profile, so that a run can be resumed or repeated."""

from collections.abc import Callable
from typing import Any, TypeVar

from elastic_keras.errors import ElasticError

T = TypeVar("T")


class Plan:
    """Choices by name, as JSON. Given an earlier run's `selections` too, the plan is fixed."""

    def __init__(
        self, choices: dict[str, Any] | None = None, selections: list[dict[str, Any]] | None = None
    ) -> None:
        self.choices, self._selections = choices or {}, selections

    @property
    def fixed(self) -> bool:
        return self._selections is not None

    def decide(self, name: str, choose: Callable[[], T]) -> T:
        """What was chosen before, or else what `choose` chooses now."""
        if name not in self.choices:
            if self.fixed:
                raise ElasticError(f"The plan has no '{name}'. Give --plan an unedited result of a run.")
            self.choices[name] = choose()
        return self.choices[name]

    def optional(self, name: str, choose: Callable[[], T]) -> T | None:
        """As `decide`, for a choice that the plans of earlier releases lack."""
        return self.choices.get(name) if self.fixed else self.decide(name, choose)

    def selections(self, round_number: int | None) -> list[dict[str, Any]]:
        return [selection for selection in self._selections or [] if selection.get("round") == round_number]
