"""A model's answers for images, with the preprocessing of training."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from elastic_keras.common import console
from elastic_keras.common.geometry import Size
from elastic_keras.data.examples import Examples
from elastic_keras.data.sizes import own_size
from elastic_keras.deploy.models import Deployed
from elastic_keras.deploy.pictures import Pictures
from elastic_keras.tasks.forms import Answer


@dataclass(frozen=True)
class Prediction:
    """`unknown_score` is None for a model that cannot tell unfamiliar images."""

    file: str
    answer: Answer
    unknown_score: float | None
    picture: Path | None = None

    @property
    def unknown(self) -> bool | None:
        return None if self.unknown_score is None else self.unknown_score >= 1

    def as_fields(self) -> dict[str, Any]:
        """As `--format json` prints it."""
        answer = msgspec.to_builtins(self.answer)
        fields = {"file": self.file, **answer, "unknown": self.unknown, "unknown_score": self.unknown_score}
        return fields | {"map": str(self.picture)} if self.picture else fields


def predict(
    model: Deployed,
    examples: Examples,
    top: int,
    size_of: Callable[[int], Size] | None = None,
    pictures: Pictures | None = None,
) -> list[Prediction]:
    """For the readable examples. Their ledger says why any others were skipped.

    Boxes are in each image's own pixels. For examples without files, `size_of` gives those by index.
    """
    about = model.about
    size_of = size_of or partial(own_size, examples)
    indices, logits, unknown, maps = model(examples, "Predicting", with_maps=bool(pictures))
    predictions = []
    with console.verbosity(bool(pictures)), console.progress("Drawing", len(indices), "image") as bar:
        for row, index in enumerate(indices):
            answer = model.task.answer(logits[row], about.class_names, about.thresholds, top)
            heat = maps[row] if maps else None
            picture = pictures.save(index, answer, logits[row], heat) if pictures else None
            if answer.objects:
                answer = answer.in_pixels(*size_of(index), about.crop)
            unknown_score = None if unknown is None else float(unknown[row])
            predictions.append(Prediction(examples.names[index], answer, unknown_score, picture))
            bar.update()
    return predictions
