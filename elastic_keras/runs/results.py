"""result.json, and finding a finished run's files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from elastic_keras.common.files import read_document, write_document
from elastic_keras.errors import ElasticError
from elastic_keras.tasks.scores import METRICS, scores_from

FORMAT_VERSION = 5
RESULT, MODEL, REPORT, CHECKPOINTS = "result.json", "model.keras", "report.html", "checkpoints"
SPLITS, DOUBTS, HEAD = "splits.csv", "doubts.csv", "head.npz"
UNTESTED: dict[str, Any] = {
    **{f"test_{name}": None for name in (*METRICS, "loss")},
    "test_examples": 0,
    **scores_from([], []),
    **{name: [] for name in ("confusion", "reliability", "test_labels", "test_points", "mistakes")},
}
_FIX = "Restore it from a copy, or remove its folder and run it again."
_REQUIRED = {
    "settings": dict,
    "class_names": list,
    "history": list,
    "selections": list,
    "train_seconds": int | float,
}


def write_result(folder: Path, content: dict[str, Any]) -> None:
    write_document(folder / RESULT, FORMAT_VERSION, content)


def read_result(folder: Path) -> dict[str, Any]:
    """In the present format. What earlier versions did not record is empty."""
    content = read_document(folder / RESULT, FORMAT_VERSION, "result", _FIX)
    for field, kind in _REQUIRED.items():
        if not isinstance(content.get(field), kind):  # type: ignore[arg-type]
            raise damaged(folder, f"its {field} is missing or of the wrong kind")
    since_version_2: dict[str, Any] = {
        "source": {key: content["settings"].get(key) for key in ("dataset", "data_dir")},
        "skipped_reasons": {},
        "phases": {},
        "planned_phases": {},
        "telemetry": None,
        "plan": None,
    }
    since_version_4: dict[str, Any] = {
        **dict.fromkeys(
            ("estimated_accuracy", "estimated_accuracy_interval", "validation_accuracy_interval")
        ),
        **{"rungs": [], "depths": [], "warnings": [], "pixel_ranges": {}, "trained_on": None},
    }
    since_version_5: dict[str, Any] = {
        **{"task": "multiclass", "thresholds": None, "estimated_scores": {}, "validation_scores": {}},
        **{"doubted": [], "candidates": [], "latency_seconds": None, "update": None, "federation": None},
    }
    try:
        scores = scores_from(content.get("confusion", []), content["class_names"])
    except (ArithmeticError, TypeError, ValueError) as error:
        raise damaged(folder, "its confusion is not a list of counts") from error
    added = {
        **UNTESTED,
        **since_version_2,
        "yardstick_estimated": False,
        **since_version_4,
        **since_version_5,
    }
    return {**added, **scores, **content}


def damaged(folder: Path, cause: str) -> ElasticError:
    return ElasticError(f"The result {folder / RESULT} is damaged: {cause}. {_FIX}")


@dataclass(frozen=True)
class FinishedRun:
    folder: Path
    result: dict[str, Any]

    @classmethod
    def open(cls, path: str | Path) -> "FinishedRun":
        """`path` is the run's folder, or its result or model file."""
        folder = Path(path).expanduser()
        if folder.name in (RESULT, MODEL):
            folder = folder.parent
        if not (folder / RESULT).exists():
            fix = (
                "Finish it with --resume."
                if (folder / CHECKPOINTS).exists()
                else "Give the folder that train wrote."
            )
            raise ElasticError(f"{path} is not a finished run: there is no {folder / RESULT}. {fix}")
        return cls(folder, read_result(folder))

    @property
    def trained_on(self) -> frozenset[str]:
        return frozenset((self.result["trained_on"] or "").split())

    @property
    def model_file(self) -> Path:
        folder = self.folder.resolve()
        for path in (self.folder / MODEL, folder.parent.parent / "saved_models" / f"{folder.name}.keras"):
            if path.is_file():
                return path
        raise ElasticError(
            f"The run {self.folder} has no {MODEL}. main.py saves one only with --save_model or --out."
        )
