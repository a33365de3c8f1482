"""The interface of a task: how its labels are read, trained on, scored and shown."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from elastic_keras.errors import ElasticError
from elastic_keras.records.error_rates import ErrorRates
from elastic_keras.records.scores import Scorecard
from elastic_keras.records.training import Scores
from elastic_keras.tasks.calibration import Bounds
from elastic_keras.tasks.forms import Answer, AnswerColumn, Column, LastLayer, ModelOutput, Reading
from elastic_keras.tasks.heat import Heat, Masks
from elastic_keras.tasks.intervals import worth_of_one
from elastic_keras.tasks.wording import Wording

Thresholds = list[float] | None
"""For each label, the probability from which on it counts as present."""

Units = tuple[Any, Any]
"""A factor and an offset. Each is a number, or has one for each output."""

SURE = 0.8
"""An answer that is less likely than this is doubtful."""

_MISTAKES_SHOWN = 24
_THUMBNAIL = 112


class Task(Wording, ABC):
    """Arrays have one row per example. A model's raw outputs are called logits, whatever the task.

    `names` are those of a model's outputs. `smoothing` is the share of a target that is spread evenly.
    The defaults suit labels that have one column for each output.
    """

    name: ClassVar[str]

    has_classes: ClassVar[bool] = False
    """Whether the outputs are named after values in the data, so that more data can bring more of them."""
    is_one_class: ClassVar[bool] = False
    """Whether a label is the number of an example's one class."""
    has_boxes: ClassVar[bool] = False
    """Whether a label says where each object is. `detection/boxes.py` describes such labels."""
    has_good_class: ClassVar[bool] = False
    """Whether one class is that of good parts. Any other is then a fault, even one that training lacks."""
    method: ClassVar[str | None] = None
    """For a task that looks at each place of an image: its `Method`, as 'module:name'."""
    may_try_logistic: ClassVar[bool] = False
    """Whether a logistic head is worth trying beside the least-squares one."""
    can_keep_columns: ClassVar[bool] = False
    """Whether a trained last layer's columns serve the classes of the same names in new data."""
    is_balanced = False
    """Whether rare labels count for as much as common ones."""

    activation: ClassVar[str | None] = None
    """What `probabilities` applies, by its name in Keras."""
    output_name: ClassVar[str]
    """An export's output has this name, so that it is never taken for another task's."""
    output_meaning: ClassVar[str]
    answer_columns: ClassVar[tuple[AnswerColumn, ...]]

    @property
    def takes_several(self) -> bool:
        """Whether an example can have any number of the classes."""
        return self.has_classes and not self.is_one_class

    # Labels

    @abstractmethod
    def from_text(self, column: Column) -> tuple[list[str], np.ndarray]:
        """The names of the outputs, and the label that each of the column's texts stands for."""

    @abstractmethod
    def texts(self, labels: np.ndarray, names: list[str]) -> list[str]:
        """Each label as a table states it, so that `from_text` reads it back."""

    @abstractmethod
    def labels(self, given: np.ndarray, name: str) -> np.ndarray:
        """The array that a program gave for the data called `name`, in the form of labels."""

    def merged(self, labels: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """If it `takes_several`: a label for each owner, from those of all its rows."""
        raise NotImplementedError

    def check_labels(self, labels: np.ndarray, names: list[str], files: Sequence[str]) -> None:
        """Refuse labels that would ruin a model or its scores, and name their files."""

    def known(self, labels: np.ndarray) -> np.ndarray | None:
        """For each example and output, whether the truth is known. None if it is for all."""
        return None

    def counts(self, labels: np.ndarray, outputs: int) -> np.ndarray:
        """For each output, how many of these examples show it."""
        return np.full(outputs, len(labels))

    def renumbered(self, labels: np.ndarray, names: list[str], known: list[str]) -> np.ndarray:
        """Labels for outputs with the `names`, as labels for outputs with the `known` names."""
        return labels

    def renumbered_logits(self, logits: np.ndarray, numbers: np.ndarray) -> np.ndarray:
        """Those that name classes by their numbers get each one's new number, or lose it if that is -1."""
        return logits

    def has_output(self, labels: np.ndarray) -> np.ndarray:
        """Which examples still have a label after they were `renumbered`."""
        return np.ones(len(labels), bool)

    def outputs_of(self, labels: np.ndarray) -> int:
        """How many outputs these labels call for, where they came without names."""
        return labels.shape[1] if labels.ndim > 1 else int(labels.max()) + 1

    def numbered_names(self, outputs: int) -> list[str]:
        """For labels that came without names."""
        return [str(number) for number in range(outputs)]

    def check_outputs(self, labels: np.ndarray, outputs: int) -> None:
        """Refuse a model whose number of outputs does not suit the labels."""
        if labels.shape[1] != outputs:
            raise ElasticError(
                f"The labels have {labels.shape[1]} column(s), but the model has {outputs} output(s). "
                "Give it one output for each."
            )

    # The task as it is for some training data

    def for_labels(self, labels: np.ndarray, balance: str = "auto") -> "Task":
        outputs = self.outputs_of(labels) if labels.ndim > 1 else 0
        return self.for_counts(self.counts(labels, outputs), balance, self.units_of(labels))

    def for_counts(self, counts: np.ndarray, balance: str = "auto", units: Units = (1.0, 0.0)) -> "Task":
        """Where the labels are not at hand. `balance` is 'auto', 'on' or 'off'. `units` may be lists."""
        if balance == "on":
            raise ElasticError(
                f"Balancing is for one class per image, and this task is {self.name}. Leave it out."
            )
        return self

    def for_classes(self, names: list[str], normal: str | None) -> "Task":
        """`normal` names the good class, if the task has one."""
        return self

    def for_rates(self, miss_rate: float | None, false_alarms: float | None) -> "Task":
        """With the user's wish for its threshold, if the task has a good class."""
        return self

    def for_last_layer(self, layer: LastLayer, labels: np.ndarray) -> "Task":
        """For training a user's own model in place, on the labels as the program gave them."""
        if layer.activation != "linear":
            raise self._unsuitable(layer, f"the task {self.name}", "no activation")
        return self.for_labels(self.labels(labels, "train"), "off")

    def _unsuitable(self, layer: LastLayer, job: str, fix: str) -> ElasticError:
        if layer.activation is None:
            return ElasticError(
                "For finetune, a model must end in a trainable Dense layer with no activation, a softmax or "
                "a sigmoid. For any other model, use ElasticModel."
            )
        return ElasticError(f"A {layer.activation} at the model's end does not suit {job}. End it in {fix}.")

    def units_of(self, labels: np.ndarray) -> Units:
        """The spread and the mean of these labels, if the task trains on standardised ones."""
        return 1.0, 0.0

    @property
    def units(self) -> Units:
        """What makes a finished model's outputs of those in training."""
        return 1.0, 0.0

    def class_weights(self, counts: np.ndarray) -> np.ndarray:
        """What one example of each class counts for, where the classes have so many."""
        return np.ones(len(counts))

    def weights(self, labels: np.ndarray, class_weights: np.ndarray | None = None) -> np.ndarray:
        """How much each example counts. By default it is weighed among these alone, and the mean is 1."""
        return np.ones(len(labels), np.float32)

    # Training

    @abstractmethod
    def encoded(self, labels: np.ndarray, outputs: int) -> np.ndarray:
        """One float for each output: what a least-squares head is fitted to."""

    def targets(self, labels: np.ndarray, outputs: int, smoothing: float) -> np.ndarray:
        """What `keras_objective` compares a model's outputs with."""
        return self.encoded(labels, outputs)

    @abstractmethod
    def keras_objective(self, smoothing: float, from_logits: bool) -> tuple[Any, dict[str, Any] | None]:
        """For Keras's `get`: the loss, and a metric named 'accuracy' if one batch can show it."""

    @abstractmethod
    def losses(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Of each example."""

    def loss(self, logits: np.ndarray, labels: np.ndarray, smoothing: float = 0.0) -> float:
        return float(self.losses(logits, labels).mean())

    @abstractmethod
    def summed_loss_and_gradient(
        self, logits: np.ndarray, labels: np.ndarray
    ) -> tuple[float, np.ndarray]: ...

    def calibration(self, scores: np.ndarray, labels: np.ndarray, bounds: Bounds) -> tuple[Any, Any]:
        """The factor, within `bounds`, and the offset that make logits of held-out examples' scores."""
        return 1.0, 0.0

    def thresholds(self, logits: np.ndarray, labels: np.ndarray) -> Thresholds:
        """Chosen on held-out examples, if the task has any."""
        return None

    def about_thresholds(self, logits: np.ndarray, labels: np.ndarray, thresholds: Thresholds) -> str:
        """What the user should be told of them, going by those held-out examples. It may warn too."""
        return ""

    # Scores

    @abstractmethod
    def main_score(self, logits: np.ndarray, labels: np.ndarray) -> float:
        """The score that training goes by. It is 1 at best."""

    def interval(self, logits: np.ndarray, labels: np.ndarray) -> list[float] | None:
        """The ends of a 95% interval for the main score."""
        return None

    @abstractmethod
    def summary(self, logits: np.ndarray, labels: np.ndarray, thresholds: Thresholds = None) -> Scores:
        """The task's `metrics`."""

    @abstractmethod
    def by_output(self, logits: np.ndarray, labels: np.ndarray) -> list[float | None]:
        """Each output's own score, which is called `by_output_name`."""

    def by_class(self, logits: np.ndarray, labels: np.ndarray, thresholds: Thresholds) -> list[float | None]:
        """The same, for a task whose score depends on the thresholds."""
        return self.by_output(logits, labels)

    def error_rates(
        self, logits: np.ndarray, labels: np.ndarray, thresholds: Thresholds, worth: float = 1.0
    ) -> ErrorRates | None:
        """The misses and false alarms, if the task has a good class. An example counts for `worth`."""
        return None

    def map_scores(self, maps: Mapping[int, Heat], labels: np.ndarray, masks: Masks) -> Scores:
        """The `metrics` that go by the heat maps of these examples, by their indices."""
        return {}

    def scorecard(
        self,
        logits: np.ndarray,
        labels: np.ndarray,
        names: Sequence[str],
        thresholds: Thresholds = None,
        groups: np.ndarray | None = None,
    ) -> Scorecard:
        """All that a report says of a test, but for its mistakes. Related examples share their `groups`."""
        if not len(labels):
            return Scorecard()
        worth = 1.0 if groups is None else worth_of_one(self.losses(logits, labels), groups)
        card = self._details(logits, labels, names, thresholds, worth)
        card.examples = len(labels)
        card.metrics = {**self.summary(logits, labels, thresholds), "loss": self.loss(logits, labels)}
        return card

    def _details(
        self,
        logits: np.ndarray,
        labels: np.ndarray,
        names: Sequence[str],
        thresholds: Thresholds,
        worth: float,
    ) -> Scorecard:
        """What a report's tables and plots show; and intervals, in which an example counts for `worth`."""
        return Scorecard()

    # Answers

    def model_outputs(self, names: list[str]) -> dict[str, ModelOutput]:
        """All that a model may give, by name and in an export's order. It always gives the first."""
        return {self.output_name: ModelOutput(self.output_meaning, names)}

    def from_outputs(self, outputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """The logits, from a model's outputs by name."""
        [logits] = outputs.values()
        return logits

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return logits

    def are_logits(self, outputs: np.ndarray) -> bool:
        """Whether these outputs of a model are logits, and not probabilities."""
        return True

    def logits(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities

    def top_probabilities(self, logits: np.ndarray) -> np.ndarray | None:
        """How sure each answer is, where one number can say that."""
        return None

    @abstractmethod
    def answers(self, logits: np.ndarray, thresholds: Thresholds = None) -> np.ndarray:
        """In the form of labels."""

    def are_wrong(self, answers: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return (answers != labels).any(axis=tuple(range(1, labels.ndim)))

    def worst_mistakes(self, logits: np.ndarray, answers: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The examples that a report shows, worst first."""
        wrong = np.flatnonzero(self.are_wrong(answers, labels))
        return wrong[np.argsort(-self.losses(logits, labels)[wrong], kind="stable")[:_MISTAKES_SHOWN]]

    def worst_doubts(
        self, logits: np.ndarray, answers: np.ndarray, labels: np.ndarray, is_set_aside: np.ndarray
    ) -> np.ndarray:
        """The same for training examples, whose labels may be wrong. Training may have set some aside."""
        return self.worst_mistakes(logits, answers, labels)

    def thumbnail(self, image: Image.Image, answer: np.ndarray, label: np.ndarray) -> Image.Image:
        """Of a mistake."""
        image.thumbnail((_THUMBNAIL, _THUMBNAIL))
        return image

    @abstractmethod
    def answer(self, logits: np.ndarray, names: list[str], thresholds: Thresholds, top: int) -> Answer:
        """From one image's logits, as `predict` gives it."""

    def state(self, answer: Answer) -> str:
        """An answer in a word or a few, for `watch`."""
        return answer.top[0].name if answer.top else f"{answer.value:.15g}"

    def readings(self, answer: Answer, names: list[str]) -> list[Reading]:
        """Its parts, which `watch` steadies and publishes one by one. A model always gives the same ones."""
        return [] if answer.value is None else [Reading(self.titles(names)[0], float(answer.value))]

    def are_doubtful(self, logits: np.ndarray, thresholds: Thresholds = None) -> np.ndarray:
        """Which answers could well be otherwise, so that a label for their image would teach much."""
        sureness = self.top_probabilities(logits)
        return np.zeros(len(logits), bool) if sureness is None else sureness < SURE

    @abstractmethod
    def agreement(
        self, expected: np.ndarray, found: np.ndarray, thresholds: Thresholds = None
    ) -> tuple[np.ndarray, float]:
        """Where an export's logits give the model's answers, a row for each image; and how far they moved."""

    # Pictures

    def maps_in(self, outputs: Mapping[str, np.ndarray]) -> list[Heat]:
        """Each image's heat map, if a model's outputs have those."""
        return []

    def behind_answer(self, logits: np.ndarray, thresholds: Thresholds) -> np.ndarray:
        """Where they have none: a weight for each of one image's outputs, whose sum its map then explains."""
        return np.arange(len(logits)) == logits.argmax()

    def marked(
        self, image: Image.Image, answer: Answer, heat: Heat | None, names: list[str], thresholds: Thresholds
    ) -> Image.Image:
        """What the model saw, with where its answer comes from."""
        return heat.laid_over(image, heat.own_scale()) if heat else image
