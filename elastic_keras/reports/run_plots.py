"""The figures of a run's report."""

import itertools
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from msgspec import UNSET

from elastic_keras.records.result import Result
from elastic_keras.records.telemetry import Telemetry
from elastic_keras.records.training import Selection
from elastic_keras.reports.figures import COLOURS, new_figure, time_unit_for
from elastic_keras.reports.pages import short
from elastic_keras.tasks import TASKS

_RUN_COLOURS = [COLOURS[i] for i in (0, 3, 4, 2, 5, 1, 6)]
_SIZE = (6.0, 3.2)
_MAP_ROWS = 200
_LINES: dict[str, dict[str, Any]] = {
    "train": {"linestyle": ":"},
    "validation": {"linestyle": "--", "marker": "o", "fillstyle": "none"},
    "test": {"linestyle": "-", "marker": "s"},
}
_TRACES = {
    "watts": "Power (W)",
    "temperature_c": "Temperature (°C)",
    "cpu_percent": "CPU (%)",
    "gpu_percent": "GPU (%)",
    "memory_mb": "Memory (MB)",
}


def accuracy_against_time(names: list[str], results: list[Result]) -> Figure:
    figure, [axes] = new_figure(size=(9, 4))
    longest = max(result.train_seconds for result in results)
    unit, label = time_unit_for(longest)
    for number, (name, result, colour) in enumerate(zip(names, results, itertools.cycle(_RUN_COLOURS)), 1):
        prefix = f"{number}. {short(name, 24)}: " if len(results) > 1 else ""
        for kind, looks in _LINES.items():
            seconds, scores = _series(result.history, f"{kind}_accuracy")
            is_visible = len(scores) > 1 or (len(scores) == 1 and "marker" in looks)
            if is_visible:
                axes.plot(
                    seconds / unit, 100 * scores, color=colour, label=prefix + kind, clip_on=False, **looks
                )
    title = " or ".join(dict.fromkeys(TASKS[result.task].score_name for result in results))
    axes.set(
        xlabel=label,
        ylabel=f"{title.capitalize() if title.islower() else title} (%)",
        xlim=(0, 1.05 * longest / unit or 1),
    )
    axes.set_ylim(top=min(axes.get_ylim()[1], 100))
    if axes.lines:
        figure.legend(loc="outside right upper", frameon=False)
    return figure


def _series(rows: list[Any], field: str) -> tuple[np.ndarray, np.ndarray]:
    """The seconds and the values of those rows in which the field was measured."""
    measured = [row for row in rows if getattr(row, field) is not None]
    return np.array([row.seconds for row in measured]), np.array([getattr(row, field) for row in measured])


def phases(result: Result) -> Figure:
    figure, [axes] = new_figure(size=_SIZE)
    unit, label = time_unit_for(result.train_seconds)
    names = list(result.phases)
    for shift, seconds, name, colour in (
        (-0.2, result.planned_phases, "Planned", "0.7"),
        (0.2, result.phases, "Actual", COLOURS[0]),
    ):
        widths = [seconds.get(phase, 0) / unit for phase in names]
        axes.barh(np.arange(len(names)) + shift, widths, 0.4, color=colour, label=name)
    axes.set_yticks(range(len(names)), [short(name) for name in names])
    axes.set(xlabel=label)
    axes.grid(False)
    axes.invert_yaxis()
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return figure


def selected_tensors(result: Result) -> Figure:
    figure, [axes] = new_figure(size=_SIZE)
    selections = result.selections[:: 1 + len(result.selections) // _MAP_ROWS]
    cells = np.zeros((len(selections), len(result.tensor_names)))
    for row, selection in zip(cells, selections, strict=True):
        is_undone = selection.round is not UNSET and not result.rounds[selection.round - 1].kept
        row[selection.positions] = 2 if is_undone else 1
    colours = {"Frozen": "0.93", "Trained": COLOURS[0], "Trained, then undone": COLOURS[5]}
    palette = ListedColormap(list(colours.values()))
    axes.imshow(cells[:, ::-1], aspect="auto", cmap=palette, vmin=0, vmax=2, interpolation="nearest")
    rows = range(0, len(selections), 1 + len(selections) // 9)
    axes.set_yticks(rows, [_moment(selections[row]) for row in rows])
    axes.set(xlabel="Tensor, from the input to the output")
    axes.grid(False)
    handles = [Patch(color=colour, label=name) for name, colour in colours.items()]
    if cells.max() < 2:
        handles.pop()
    figure.legend(handles=handles, loc="outside upper right", ncols=3, frameon=False)
    return figure


def _moment(selection: Selection) -> str:
    step = f"step {selection.step}"
    return step if selection.round is UNSET else f"round {selection.round}, {step}"


def traces_in(telemetry: Telemetry) -> list[str]:
    return [name for name in _TRACES if len(_series(telemetry.samples, name)[0]) > 1]


def traces(telemetry: Telemetry) -> Figure:
    names = traces_in(telemetry)
    figure, panels = new_figure(len(names), 1, (6, 0.6 + 1.3 * len(names)))
    for axes, name in zip(panels, names, strict=True):
        seconds, values = _series(telemetry.samples, name)
        axes.plot(seconds, values, color=COLOURS[0])
        axes.set(ylabel=_TRACES[name], xlim=(0, telemetry.samples[-1].seconds))
        axes.set_ylim(0, 1.1 * values.max() or 1)
        axes.yaxis.set_major_locator(MaxNLocator(3))
    panels[-1].set(xlabel="Seconds since the start, with profiling and testing")
    return figure
