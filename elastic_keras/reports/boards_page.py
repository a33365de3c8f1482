"""The tables about the boards of a federated run."""

from typing import Any

from elastic_keras.common.units import format_duration
from elastic_keras.tasks.choice import TASKS


def boards(result: dict[str, Any]) -> list[list[object]]:
    """With a row of titles. Empty for a run on one machine."""
    task, found = TASKS[result["task"]], (result["federation"] or {}).get("boards", [])
    rows: list[list[object]] = [
        [
            board["name"],
            board["examples"],
            format_duration(board["seconds"]),
            *(f"{board[way] / 1e6:.1f} MB" for way in ("bytes_sent", "bytes_received")),
            f"{task.shown(board['test_accuracy'])} on {board['test_examples']}"
            if board.get("test_examples")
            else "not tested",
            "; ".join(board["notes"] + ["its photos are not in the head"] * (not board["in_head"])),
        ]
        for board in found
    ]
    return rows and [["Board", "Examples", "Time", "Sent", "Received", "Test", "Notes"], *rows]


def rounds(result: dict[str, Any]) -> list[list[object]]:
    rows: list[list[object]] = [
        [
            number,
            format_duration(row["seconds"]),
            "; ".join(
                "{}: {tensors} tensors, {steps} steps, {seconds:.1f}s".format(name, **part)
                for name, part in sorted(row["boards"].items())
            ),
            TASKS[result["task"]].shown(row["validation_accuracy"]),
            "kept" if row["kept"] else "undone",
        ]
        for number, row in enumerate((result["federation"] or {}).get("rounds", []), 1)
    ]
    return rows and [["Round", "Deadline", "Boards", "Held out", "Outcome"], *rows]
