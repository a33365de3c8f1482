"""Where the benchmark's time goes, on one device or several."""

from matplotlib.figure import Figure

from elastic_keras.bench.score import STAGES, summarise
from elastic_keras.records.bench import Bench
from elastic_keras.reports.figures import COLOURS, new_figure
from elastic_keras.reports.pages import short

_PANELS = {
    "train": "Training",
    "serve_2": "Serving, the second time",
    "streams": "One of the concurrent streams",
}
_LOOKS = ((COLOURS[4], "//"), (COLOURS[5], ".."), (COLOURS[0], ""))


def time_breakdown(benches: list[Bench]) -> Figure:
    """A panel per phase, each on its own scale, since training takes far longer than serving."""
    rows = [(case, bench) for case in benches[0].workload.use_cases for bench in benches]
    figure, panels = new_figure(1, len(_PANELS), (11, 1.8 + 0.4 * len(rows)))
    for axes, (phase, title) in zip(panels, _PANELS.items(), strict=True):
        ends = [0.0] * len(rows)
        for stage, (colour, hatch) in zip(STAGES, _LOOKS, strict=True):
            widths = [summarise(bench).use_cases[case].stages[phase][stage] for case, bench in rows]
            axes.barh(
                range(len(rows)), widths, 0.65, ends, color=colour, hatch=hatch, label=stage.capitalize()
            )
            ends = [end + width for end, width in zip(ends, widths, strict=True)]
        labels = [f"{case}, {short(bench.device, 24)}" if axes is panels[0] else "" for case, bench in rows]
        axes.set_yticks(range(len(rows)), labels, parse_math=False)
        axes.set(title=title, xlabel="Seconds")
        axes.grid(False)
        axes.invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure
