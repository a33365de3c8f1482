"""The figures of a run's report."""

import itertools
from typing import Any

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from elastic_keras.reports.figures import COLOURS, new_figure, time_unit
from elastic_keras.reports.pages import short
from elastic_keras.tasks.choice import TASKS

Result = dict[str, Any]
_RUN_COLOURS = [COLOURS[i] for i in (0, 3, 4, 2, 5, 1, 6)]
_SIZE = (6.0, 3.2)
_MAP_ROWS = 200
_TRACES = {
    "watts": "Power (W)",
    "temperature_c": "Temperature (°C)",
    "cpu_percent": "CPU (%)",
    "gpu_percent": "GPU (%)",
    "memory_mb": "Memory (MB)",
}


def accuracy_against_time(names: list[str], results: list[Result]) -> Figure:
    figure, [axes] = new_figure(size=(9, 4))
    unit, label = time_unit(results)
    kinds = {
        "train": {"linestyle": ":"},
        "validation": {"linestyle": "--", "marker": "o", "fillstyle": "none"},
        "test": {"linestyle": "-", "marker": "s"},
    }
    for number, (name, result, colour) in enumerate(zip(names, results, itertools.cycle(_RUN_COLOURS)), 1):
        for kind, looks in kinds.items():
            rows = [row for row in result["history"] if row.get(f"{kind}_accuracy") is not None]
            x, y = [row["seconds"] / unit for row in rows], [100 * row[f"{kind}_accuracy"] for row in rows]
            if len(rows) > (kind == "train"):
                prefix = f"{number}. {short(name, 24)}: " * (len(results) > 1)
                axes.plot(x, y, color=colour, label=prefix + kind, clip_on=False, **looks)  # type: ignore[arg-type]
    title = " or ".join(dict.fromkeys(TASKS[result["task"]].score_name for result in results))
    longest = max(result["train_seconds"] for result in results) / unit
    axes.set(xlabel=label, ylabel=f"{title[0].upper()}{title[1:]} (%)", xlim=(0, 1.05 * longest))
    axes.set_ylim(top=min(axes.get_ylim()[1], 100))
    if axes.lines:
        figure.legend(loc="outside right upper", frameon=False)
    return figure


def phases(result: Result) -> Figure:
    figure, [axes] = new_figure(size=_SIZE)
    unit, label = time_unit([result])
    names = list(result["phases"])
    for shift, key, name, colour in (
        (-0.2, "planned_phases", "Planned", "0.7"),
        (0.2, "phases", "Actual", COLOURS[0]),
    ):
        widths = [result[key].get(phase, 0) / unit for phase in names]
        axes.barh(np.arange(len(names)) + shift, widths, 0.4, color=colour, label=name)
    axes.set_yticks(range(len(names)), [short(name) for name in names])
    axes.set(xlabel=label)
    axes.grid(False)
    axes.invert_yaxis()
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return figure


def selected_tensors(result: Result) -> Figure:
    figure, [axes] = new_figure(size=_SIZE)
    count, selections = len(result["tensor_names"]), result["selections"]
    selections = selections[:: 1 + len(selections) // _MAP_ROWS]
    cells = np.zeros((len(selections), count))
    for row, selection in zip(cells, selections, strict=True):
        undone = "round" in selection and not result["rounds"][selection["round"] - 1]["kept"]
        row[selection["positions"]] = 2 if undone else 1
    colours = {"Frozen": "0.93", "Trained": COLOURS[0], "Trained, then undone": COLOURS[5]}
    palette = ListedColormap(list(colours.values()))
    axes.imshow(cells[:, ::-1], aspect="auto", cmap=palette, vmin=0, vmax=2, interpolation="nearest")
    rows = range(0, len(selections), 1 + len(selections) // 9)
    labels = [f"round {s['round']}, " if "round" in s else "" for s in selections]
    axes.set_yticks(rows, [short(f"{labels[i]}step {selections[i]['step']}") for i in rows])
    axes.set(xlabel="Tensor, from the input to the output")
    axes.grid(False)
    handles = [Patch(color=colour, label=name) for name, colour in colours.items()][: 2 + (cells.max() == 2)]
    figure.legend(handles=handles, loc="outside upper right", ncols=3, frameon=False)
    return figure


def traces_in(telemetry: dict[str, Any]) -> list[str]:
    return [name for name in _TRACES if sum(name in sample for sample in telemetry["samples"]) > 1]


def traces(telemetry: dict[str, Any]) -> Figure:
    names = traces_in(telemetry)
    figure, panels = new_figure(len(names), 1, (6, 0.6 + 1.3 * len(names)))
    for axes, name in zip(panels, names, strict=True):
        samples = [sample for sample in telemetry["samples"] if name in sample]
        axes.plot([s["seconds"] for s in samples], [s[name] for s in samples], color=COLOURS[0])
        axes.set(ylabel=_TRACES[name], xlim=(0, telemetry["samples"][-1]["seconds"]))
        axes.set_ylim(0, 1.1 * max(s[name] for s in samples) or 1)
        axes.yaxis.set_major_locator(MaxNLocator(3))
    panels[-1].set(xlabel="Seconds since the start, with profiling and testing")
    return figure
