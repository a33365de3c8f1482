"""What goes with a model to make sense of its outputs. Beside an export, two small files hold it."""

from pathlib import Path

import msgspec

from elastic_keras.common.console import printable
from elastic_keras.common.crop import Crop
from elastic_keras.common.files import plain, read_versioned, write_document, write_text
from elastic_keras.errors import ElasticError
from elastic_keras.migrations.exports import about_from_labels
from elastic_keras.runs.results import Run
from elastic_keras.tasks import DEFAULT_TASK, TASKS
from elastic_keras.tasks.forms import ModelOutput

FORMAT_VERSION = 3
PROBABILITIES = "probabilities"
UNKNOWN = "unknown"
_UNNAMED = "output_0"  # what TensorFlow calls logits that are returned bare
_FIX = "Export the run again."


def labels_file(export: Path) -> Path:
    return export.with_name(f"{export.stem}.labels.txt")


def about_file(export: Path) -> Path:
    return export.with_name(f"{export.stem}.about.json")


def as_lines(labels: list[str]) -> str:
    return "".join(f"{printable(label)}\n" for label in labels)


class About(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """`run` is the folder that the model came from. The other fields are those of its result."""

    class_names: list[str]
    task: str = DEFAULT_TASK
    thresholds: list[float] | None = None
    pixel_ranges: dict[str, list[float]] = {}
    crop: Crop | None = None
    trained_on: str | None = None
    run: str | None = None
    normal: str | None = None
    tiles: list[int] | None = None

    @classmethod
    def of(cls, run: Run) -> "About":
        result = run.result
        return cls(
            class_names=result.class_names,
            task=result.task,
            normal=result.normal,
            thresholds=result.thresholds,
            pixel_ranges=result.pixel_ranges,
            crop=run.settings.crop,
            tiles=run.settings.tiles,
            trained_on=result.trained_on,
            run=str(run.folder.resolve()),
        )

    @property
    def labels(self) -> str:
        return as_lines(self.class_names)

    def outputs(self, with_probabilities: bool) -> dict[str, ModelOutput]:
        """All that an export of this model may give, in order. It always gives the first."""
        task = TASKS[self.task]
        own = task.model_outputs(self.class_names)
        if with_probabilities and task.activation:
            own = {PROBABILITIES: ModelOutput(PROBABILITIES, self.class_names)}
        return {**own, UNKNOWN: ModelOutput("a score that is 1 or more for an unknown image", [UNKNOWN])}

    def check_place(self, export: Path) -> None:
        """Exports of one run may share these files, even if its folder has moved."""
        labels = labels_file(export)
        if labels.exists() and labels.read_text("utf-8", "replace") != self.labels:
            raise _taken(labels)
        about = about_file(export)
        if about.exists() and msgspec.structs.replace(_read(about, "Remove it."), run=self.run) != self:
            raise _taken(about)

    def write(self, export: Path) -> None:
        write_text(labels_file(export), self.labels)
        write_document(about_file(export), FORMAT_VERSION, plain(self))

    @classmethod
    def read(cls, export: Path, widths: dict[str, int]) -> "About":
        """`widths` are those of the export's outputs. Their names tell one task's from another's."""
        logits = TASKS[DEFAULT_TASK].output_name
        widths = {logits if name == _UNNAMED else name: width for name, width in widths.items()}
        path = about_file(export)
        if path.exists():
            found = _read(path, _FIX)
        elif labels_file(export).exists() and set(widths) - {UNKNOWN} == {logits}:
            path = labels_file(export)
            found = cls(**about_from_labels(path))
        else:
            raise ElasticError(
                f"{export} needs {path.name} beside it. Copy that file too. Or: {_FIX.lower()}"
            )
        if not found._describes(widths):
            raise ElasticError(f"{path} belongs to another model than {export}. {_FIX}")
        return found

    def _describes(self, widths: dict[str, int]) -> bool:
        if self.task not in TASKS:
            return False
        outputs = self.outputs(PROBABILITIES in widths)
        if next(iter(outputs)) not in widths or not set(widths) <= set(outputs):
            return False
        labelled = {name: output.labels for name, output in outputs.items() if name != UNKNOWN}
        if any(labels and widths.get(name, len(labels)) != len(labels) for name, labels in labelled.items()):
            return False
        if TASKS[self.task].has_good_class:
            return self.normal in self.class_names and len(self.thresholds or []) == 1
        return len(self.thresholds or self.class_names) == len(self.class_names)


def _read(path: Path, fix: str) -> About:
    """Earlier versions lack only fields that have a default."""
    _, fields = read_versioned(path, FORMAT_VERSION, "file", fix)
    try:
        return msgspec.convert(fields, About)
    except msgspec.ValidationError as error:
        raise ElasticError(f"The file {path} is damaged: {error}. {fix}") from error


def _taken(path: Path) -> ElasticError:
    return ElasticError(f"{path} belongs to another model. Choose another --out, or remove it.")
