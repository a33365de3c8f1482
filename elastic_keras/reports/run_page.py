"""The report: one page that shows whether one or more runs are any good."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import jinja2

from elastic_keras.errors import ElasticError, brief
from elastic_keras.records.result import Result
from elastic_keras.reports import facts, places, run_plots, tables, verdict
from elastic_keras.reports.facts import Facts
from elastic_keras.reports.pages import drawn, write_page
from elastic_keras.reports.scores_page import Column, ScoresView
from elastic_keras.reports.tables import Table

_ODD_CONTENT = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, jinja2.UndefinedError)


@dataclass(frozen=True)
class RunColumn(Column):
    changes: Table
    boards: Table
    shared_rounds: Table
    device: Facts
    phases: str | None
    tensors: str | None
    traces: str | None


def write_report(folder: Path, result: Result) -> Path:
    """A run's own page. It goes beside any file of the user's that has its name."""
    path = places.chosen_place(folder, places.REPORT)
    write_run_page({folder: result}, path)
    return path


def write_run_page(results: dict[Path, Result], path: Path) -> None:
    """`results` are by their runs' folders."""
    names = [folder.resolve().name for folder in results]
    if len(set(names)) < len(names):
        names = [str(folder) for folder in results]
    columns = []
    for name, (folder, result) in zip(names, results.items(), strict=True):
        with _blaming([folder]):
            columns.append(_column(name, result))
    with _blaming(results):
        accuracy = None
        if not all(column.task.has_good_class for column in columns):  # inspection has only one rung
            accuracy = drawn(run_plots.accuracy_against_time, names, list(results.values()))
        write_page(path, "run.html", title=", ".join(names), runs=columns, accuracy=accuracy)


@contextmanager
def _blaming(folders: Iterable[Path]) -> Iterator[None]:
    """A result's fields can each be of the right kind, and still not fit together."""
    try:
        yield
    except ElasticError:
        raise
    except _ODD_CONTENT as error:
        files = " or ".join(str(folder / "result.json") for folder in folders)
        raise ElasticError(
            f"The result {files} is damaged: {brief(error)}. Restore it from a copy."
        ) from error


def _column(name: str, result: Result) -> RunColumn:
    telemetry = result.telemetry
    return RunColumn(
        name=name,
        result=result,
        scores=ScoresView.of(result),
        verdict=verdict.of_run(result),
        facts=facts.of_run(result),
        changes=tables.changes(result),
        boards=tables.boards(result),
        shared_rounds=tables.shared_rounds(result),
        device=facts.of_device(telemetry) if telemetry else {},
        phases=drawn(run_plots.phases, result) if result.phases else None,
        tensors=drawn(run_plots.selected_tensors, result) if result.selections else None,
        traces=drawn(run_plots.traces, telemetry) if telemetry and run_plots.traces_in(telemetry) else None,
    )
