"""What goes with a model to make sense of its outputs. Beside an export, two small files hold it."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from elastic_keras.common.console import printable
from elastic_keras.common.files import read_document, write_document, write_text
from elastic_keras.errors import ElasticError
from elastic_keras.tasks.choice import TASKS

FORMAT_VERSION = 1
OUTPUTS = {"multiclass": "logits", "multilabel": "label_logits", "regression": "value"}
"""An export's output is named after its task, so that it is never misread for want of these files."""

UNKNOWN = "unknown"
_FIX = "Export the run again."


def labels_file(export: Path) -> Path:
    return export.with_name(f"{export.stem}.labels.txt")


def about_file(export: Path) -> Path:
    return export.with_name(f"{export.stem}.about.json")


@dataclass(frozen=True)
class About:
    """The fields are those of a result."""

    class_names: list[str]
    task: str = "multiclass"
    thresholds: list[float] | None = None
    pixel_ranges: dict[str, list[float]] = field(default_factory=dict)
    trained_on: str | None = None

    @classmethod
    def of(cls, result: dict[str, Any]) -> "About":
        return cls(**{name: result[name] for name in cls.__dataclass_fields__})

    @property
    def _labels(self) -> str:
        return "".join(f"{printable(name)}\n" for name in self.class_names)

    def check_place(self, export: Path) -> None:
        """Exports of one run may share these files."""
        labels, about = labels_file(export), about_file(export)
        for path, is_ours in (
            (labels, lambda: labels.read_text("utf-8", "replace") == self._labels),
            (about, lambda: read_document(about, FORMAT_VERSION, "file", "Remove it.") == asdict(self)),
        ):
            if path.exists() and not is_ours():
                raise ElasticError(f"{path} belongs to another model. Choose another --out, or remove it.")

    def write(self, export: Path) -> None:
        write_text(labels_file(export), self._labels)
        write_document(about_file(export), FORMAT_VERSION, asdict(self))

    @classmethod
    def read(cls, export: Path, outputs: dict[str, int]) -> "About":
        """`outputs` has the export's widths by name. Those of version 0.1.0 have only the file of labels."""
        labels, path = labels_file(export), about_file(export)
        name = next(name for name in outputs if name != UNKNOWN)
        task = next((task for task, output in OUTPUTS.items() if output == name), "multiclass")
        if path.exists():
            try:
                found = cls(**read_document(path, FORMAT_VERSION, "file", _FIX))
                count = len(found.thresholds or found.class_names) * (found.task in TASKS)
            except TypeError as error:
                raise ElasticError(
                    f"The file {path} is damaged: its fields are not an export's. {_FIX}"
                ) from error
        elif labels.exists() and task == "multiclass":
            path, found = labels, cls(labels.read_text("utf-8-sig", "replace").splitlines())
            count = len(found.class_names)
        else:
            raise ElasticError(
                f"{export} needs {path.name} beside it. Copy that file too. Or: {_FIX.lower()}"
            )
        if (found.task, len(found.class_names), count) != (task, outputs[name], outputs[name]):
            raise ElasticError(f"{path} belongs to another model than {export}. {_FIX}")
        return found
