"""What all figures share: their frame, Okabe and Ito's colours, and a unit of time."""

import textwrap
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

COLOURS = ("#0072B2", "#56B4E9", "#CC79A7", "#D55E00", "#009E73", "#E69F00", "#777777")


def new_figure(
    rows: int = 1, columns: int = 1, size: tuple[float, float] = (6.4, 4.4)
) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=size, layout="constrained")
    panels = list(figure.subplots(rows, columns, squeeze=False).ravel())
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.set_axisbelow(True)
        axes.grid(axis="y", color="0.9")
    return figure, panels


def save(figure: Figure, stem: Path, note: str = "") -> Path:
    """Write a PDF and a PNG, with `note` on their face."""
    if note:
        figure.supxlabel(
            textwrap.fill(note, int(14 * figure.get_figwidth())), fontsize=9, style="italic", parse_math=False
        )
    stem.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(stem.with_suffix(".png"), dpi=130)
    figure.savefig(stem.with_suffix(".pdf"))
    return stem.with_suffix(".pdf")


def time_unit_for(longest: float) -> tuple[float, str]:
    """Its seconds, and an axis's title. It is hours, as in the paper, unless the runs are too short."""
    if longest > 1800:
        return 3600, "Training time (hours)"
    if longest > 180:
        return 60, "Training time (minutes)"
    return 1, "Training time (seconds)"
