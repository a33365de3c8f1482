"""The page of `fleet compare`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from elastic_keras.common.files import plain
from elastic_keras.fleet.compare import Comparison
from elastic_keras.fleet.statistics import Samples
from elastic_keras.reports.figures import COLOURS, new_figure
from elastic_keras.reports.pages import drawn, short, write_page


def deviations(samples: Samples, outliers: set[str]) -> Figure:
    """Each observation's deviation from the mean over all boards."""
    figure, [axes] = new_figure(size=(7.5, 1.2 + 0.35 * len(samples)))
    mean = np.mean([sample.mean() for sample in samples.values()])
    for place, (name, sample) in enumerate(samples.items()):
        low, first, median, third, high = np.percentile(100 * (sample / mean - 1), [0, 25, 50, 75, 100])
        axes.plot([low, high], [place, place], color="0.3", marker="|", linewidth=1, zorder=1)
        colour = COLOURS[5 if name in outliers else 1]
        axes.barh(place, third - first, 0.6, first, color=colour, edgecolor="0.3", zorder=2)
        axes.plot([median, median], [place - 0.3, place + 0.3], color="black", zorder=3)
    axes.axvline(0, color="0.7", zorder=0)
    titles = [f"{short(name)} (outlier)" if name in outliers else short(name) for name in samples]
    axes.set_yticks(range(len(samples)), titles)
    axes.set(xlabel="Deviation from the mean over all boards (%): range, quartiles and median")
    axes.invert_yaxis()
    return figure


def write_fleet_page(comparison: Comparison, path: Path) -> None:
    sections = []
    for setting in comparison.content.settings:
        for quantity, samples in comparison.samples[setting.setting].items():
            analysis = getattr(setting, quantity)
            plot = drawn(deviations, samples, analysis.outliers)
            sections.append(
                {"setting": setting.setting, "quantity": quantity, "plot": plot, **plain(analysis)}
            )
    write_page(path, "fleet.html", title="Fleet comparison", fleet=comparison.content, sections=sections)
