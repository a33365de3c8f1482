"""head.npz: what a run keeps of its training images, for `update` and for telling unknown inputs."""

import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from elastic_keras.common.files import NewerFormatError, parse_document, replacing
from elastic_keras.data.examples import Examples
from elastic_keras.errors import ElasticError, brief
from elastic_keras.heads import unknown
from elastic_keras.heads.evidence import Evidence
from elastic_keras.heads.unknown import Novelty
from elastic_keras.recipes.state import TappedHead
from elastic_keras.runs.results import HEAD
from elastic_keras.tasks.task import Task

FORMAT_VERSION = 1
_MOST_BYTES = 2**31
_DAMAGE = OSError, EOFError, LookupError, TypeError, ValueError, zipfile.BadZipFile


@dataclass(frozen=True, eq=False)
class Kept:
    """`labels`, `digests` and `groups` are those of the evidence's rows. The first `judged` were scored.

    For each output, `counts` has its training images, `class_weights` what one of them counts for in any
    totals, and `cross_validated` its score. `units` are the task's.
    """

    evidence: Evidence
    familiar: Novelty | None
    labels: np.ndarray
    digests: np.ndarray
    groups: np.ndarray
    judged: int
    counts: list[int]
    class_weights: list[float]
    cross_validated: list[float | None]
    units: list[Any]

    @classmethod
    def of(
        cls, head: TappedHead, train: Examples, task: Task, counts: np.ndarray, class_weights: np.ndarray
    ) -> "Kept":
        assert head.evidence
        evidence = Evidence(**head.evidence)
        rows = train.subset(head.examples[: len(evidence.codes)])
        top = task.probabilities(head.left_out).max(axis=1) if task.name == "multiclass" else None
        return cls(
            evidence,
            Novelty.of(evidence.features(slice(unknown.EXAMPLES)), evidence.widths, evidence.tuning, top),
            rows.labels,
            np.array(rows.digests, str),
            np.array([rows.ledger.groups.get(name, "") for name in rows.names], str),
            len(head.left_out),
            counts.tolist(),
            class_weights.tolist(),
            task.by_output(head.left_out, train.labels[head.judged]),
            [np.asarray(part).tolist() for part in task.units],
        )

    def write(self, folder: Path) -> None:
        parts = {"": vars(self), "evidence.": vars(self.evidence), "totals.": self.evidence.totals or {}}
        parts["familiar."] = vars(self.familiar) if self.familiar else {}
        fields = {prefix + name: value for prefix, part in parts.items() for name, value in part.items()}
        arrays: dict[str, Any] = {
            name: value for name, value in fields.items() if isinstance(value, np.ndarray)
        }
        about = {name: value for name, value in fields.items() if isinstance(value, int | float | list)}
        text = json.dumps({"format_version": FORMAT_VERSION, **about})
        with replacing(folder / HEAD) as partial, partial.open("wb") as file:
            np.savez(file, about=np.frombuffer(text.encode(), np.uint8), **arrays)

    @classmethod
    def read(cls, folder: Path) -> "Kept":
        with _opened(folder) as part:
            evidence = Evidence(**part("evidence"), totals=part("totals") or None)
            kept = cls(evidence, Novelty(**found) if (found := part("familiar")) else None, **part(""))
            if not len(evidence.codes) == len(kept.labels) == len(kept.digests) == len(kept.groups):
                raise ValueError("its arrays differ in length")
        return kept


def read_familiar(folder: Path) -> Novelty | None:
    """None for a run that has no such record."""
    if not (folder / HEAD).exists():
        return None
    with _opened(folder) as part:
        return Novelty(**found) if (found := part("familiar")) else None


@contextmanager
def _opened(folder: Path) -> Iterator[Any]:
    """Yields a function that reads the fields of one part."""
    path = folder / HEAD
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            if sum(member.file_size for member in zipfile.ZipFile(file).infolist()) > _MOST_BYTES:
                raise ValueError("it is larger than 2 GB")
            text = arrays["about"].tobytes()
            about = parse_document(io.BytesIO(text), len(text), FORMAT_VERSION, f"file {path}")

            def part(name: str) -> dict[str, Any]:
                keys = [
                    key
                    for key in {*about, *arrays} - {"about", "format_version"}
                    if key.rpartition(".")[0] == name
                ]
                return {key.rpartition(".")[2]: about[key] if key in about else arrays[key] for key in keys}

            yield part
    except NewerFormatError:
        raise
    except _DAMAGE as error:
        raise ElasticError(
            f"{path} is damaged: {brief(error)}. Restore it from a copy. Or remove it: the model works "
            "without it, but can then neither be updated nor tell unknown images."
        ) from error
