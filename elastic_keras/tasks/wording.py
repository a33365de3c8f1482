"""The part of a task's interface that puts labels and scores into words."""

from typing import Any, ClassVar

import numpy as np

from elastic_keras.records.training import Scores


class Wording:
    """`Task` has the methods that give these scores. `names` are those of a model's outputs."""

    score_name: ClassVar[str]
    """Of `main_score`."""
    metrics: ClassVar[dict[str, str]]
    """The titles of what `summary` gives."""
    main_metric: ClassVar[str]
    """The one of them that a user is told first."""
    lower_is_better: ClassVar[bool] = False
    by_output_name: ClassVar[str]

    def stored(self, label: np.ndarray, names: list[str]) -> Any:
        """One label as plain values, for a result's mistakes."""
        return label.tolist()

    def in_words(self, stored: Any, names: list[str]) -> str:
        return str(stored)

    def mistake_in_words(self, answer: np.ndarray, label: np.ndarray, names: list[str]) -> str | None:
        """Where the two `in_words` do not show what is wrong."""
        return None

    def titles(self, names: list[str]) -> list[str]:
        """What the user calls the outputs, where their names say more."""
        return names

    def outputs_in_words(self, names: list[str]) -> str:
        return ", ".join(names)

    def shown(self, main_score: float) -> str:
        return f"{self.score_name} {main_score:.3f}"

    def number(self, value: float, metric: str | None = None) -> str:
        """A metric's value as text. By default it is the main metric."""
        if (metric or self.main_metric).endswith("accuracy"):
            return f"{value:.1%}"
        rounded = float(f"{value:.3g}")
        return f"{rounded:.12g}"

    def output_number(self, value: float) -> str:
        """One of `by_output` as text."""
        return self.number(value)

    def in_plain_words(self, metric: str, value: float, names: list[str]) -> str:
        """The sentence that a report opens with."""
        return f"The model's {self.metrics[metric].lower()} is {self.number(value, metric)}."

    def headline(self, scores: Scores) -> str:
        """The main metric of a `summary`, with its name."""
        value = scores.get(self.main_metric)
        number = "not measured" if value is None else self.number(value)
        return f"{self.metrics[self.main_metric].lower()} {number}"
