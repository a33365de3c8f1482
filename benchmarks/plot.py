"""Draw the contest: test accuracy against training time, one panel for each task."""

from pathlib import Path
from typing import Any

from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

from benchmarks.contest import Table
from elastic_keras.reports import figures

_LOOKS = {
    "fast": ("Fast recipe, defaults", 0, "o"),
    "budgets": ("Fast recipe, a quarter of stock's time", 1, "o"),
    "full": ("Stock Keras, whole model", 3, "s"),
    "last_stage": ("Stock Keras, last stage", 5, "D"),
    "probe": ("Last layer's probe", 4, "^"),
}


def draw(races: dict[str, Table], stem: Path) -> None:
    rows = (len(races) + 1) // 2
    figure, panels = figures.new_figure(rows, min(len(races), 2), (10, 1 + 3.4 * rows))
    handles: dict[str, Any] = {}
    for axes, (title, table) in zip(panels, races.items(), strict=False):
        for name, row in table.items():
            label, colour, marker = _LOOKS.get(name, _LOOKS["budgets"])
            handles[label] = axes.errorbar(
                row["seconds"],
                100 * row["accuracy"],
                100 * row["error"],
                c=figures.COLOURS[colour],
                fmt=marker,
            )
        axes.set(title=title, xscale="log", xlabel="Training time (seconds)", ylabel="Test accuracy (%)")
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter=ScalarFormatter())
        axes.xaxis.set_minor_formatter(NullFormatter())
    for axes in panels[len(races) :]:
        axes.remove()
    figure.legend(list(handles.values()), list(handles), loc="outside upper center", ncols=3, frameon=False)
    figures.save(figure, stem, "Bars are one standard error from the size of the test split.")
