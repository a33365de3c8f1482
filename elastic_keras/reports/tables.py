"""Tables that both a page and the terminal show. Each starts with a row of titles, or is empty."""

from collections.abc import Callable

from elastic_keras.common.units import format_duration
from elastic_keras.records.federation import BoardRow, SharedRound
from elastic_keras.records.result import Result
from elastic_keras.records.scores import ObjectScore, Scorecard
from elastic_keras.reports.inspection import Inspection, span
from elastic_keras.reports.weakness import objects_worst_first, worst_first
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.task import Task

Table = list[list[str]]


def outputs(card: Scorecard) -> Table:
    """Each tested class or label, worst first."""
    if card.classes:
        rows = [
            [row.name, f"{row.found} of {row.examples}", _percent(row.recall), _percent(row.precision)]
            for _, row in worst_first(card.classes)
            if row.examples
        ]
        return _titled(["Class", "Found", "Recall", "Precision"], rows)
    if card.objects:
        rows = list(map(_objects, objects_worst_first(card.objects)))
        return _titled(["Class", "Found", "False finds", "F1", "Average precision", "Count error"], rows)
    tested = sorted((row for row in card.labels if row.examples), key=lambda row: row.average_precision or 0)
    rows = [
        [
            row.name,
            str(row.examples),
            _percent(row.recall),
            _percent(row.precision),
            f"{row.average_precision:.3f}",
        ]
        for row in tested
    ]
    return _titled(["Label", "Images", "Recall", "Precision", "Average precision"], rows)


def kinds_of_fault(inspection: Inspection) -> Table:
    rows = [
        [name, f"{tally.errors} of {tally.examples}", f"{tally.share:.1%}", span(tally)]
        for name, tally in inspection.kinds
    ]
    return _titled(["Kind of fault", "Missed", "Share", "95% interval"], rows)


def changes(result: Result) -> Table:
    """Each output before and after an update. Its score is the task's `by_output_name`."""
    task = TASKS[result.task]
    rows = [
        [
            row.name,
            _change(row.examples_before, row.examples_after, "{:.15g}".format),
            _change(row.estimated_before, row.estimated_after, task.output_number),
            _change(row.test_before, row.test_after, task.output_number),
        ]
        for row in (result.update.classes if result.update else [])
    ]
    table = _titled(["", "Training images", "Cross-validated", "On test images"], rows)
    filled = [column for column in zip(*table, strict=True) if any(column[1:])]
    return [list(row) for row in zip(*filled, strict=True)]


def boards(result: Result) -> Table:
    found = result.federation.boards if result.federation else []
    rows = [_board(board, TASKS[result.task]) for board in found]
    return _titled(["Board", "Examples", "Time", "Sent", "Received", "Test", "Notes"], rows)


def shared_rounds(result: Result) -> Table:
    found = result.federation.rounds if result.federation else []
    rows = [[str(number), *_round(row, TASKS[result.task])] for number, row in enumerate(found, 1)]
    return _titled(["Round", "Deadline", "Boards", "Held out", "Outcome"], rows)


def _titled(titles: list[str], rows: Table) -> Table:
    return [titles, *rows] if rows else []


def _objects(row: ObjectScore) -> list[str]:
    scores = ["" if score is None else f"{score:.3f}" for score in (row.f1, row.average_precision)]
    return [
        row.name,
        f"{row.found} of {row.examples}",
        str(row.false_finds),
        *scores,
        f"{row.count_error:.2f}",
    ]


def _percent(share: float | None) -> str:
    return "never named" if share is None else f"{share:.0%}"


def _change(before: float | None, after: float | None, number: Callable[[float], str]) -> str:
    if after is None:
        return ""
    return f"{'new' if before is None else number(before)} -> {number(after)}"


def _board(board: BoardRow, task: Task) -> list[str]:
    test = "not tested"
    if board.test_examples:
        score = "no score" if board.test_accuracy is None else task.shown(board.test_accuracy)
        test = f"{score} on {board.test_examples}"
    notes = board.notes if board.in_head else [*board.notes, "its photos are not in the head"]
    return [
        board.name,
        str(board.examples),
        format_duration(board.seconds),
        f"{board.bytes_sent / 1e6:.1f} MB",
        f"{board.bytes_received / 1e6:.1f} MB",
        test,
        "; ".join(notes),
    ]


def _round(row: SharedRound, task: Task) -> list[str]:
    efforts = [
        f"{name}: {effort.tensors} tensors, {effort.steps} steps, {effort.seconds:.1f}s"
        for name, effort in sorted(row.boards.items())
    ]
    return [
        format_duration(row.seconds),
        "; ".join(efforts),
        task.shown(row.validation_accuracy),
        "kept" if row.kept else "undone",
    ]
