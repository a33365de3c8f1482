"""The figures of a model's scores on labelled images."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from elastic_keras.records.error_rates import ErrorRates
from elastic_keras.records.scores import LabelScore
from elastic_keras.reports.figures import COLOURS, new_figure
from elastic_keras.reports.pages import short

_SIZE = (5.0, 3.8)


def confusion(counts: np.ndarray) -> Figure:
    """For more classes than a table can hold."""
    figure, [axes] = new_figure(size=(6, 5))
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    edges = (0.5, len(counts) + 0.5, len(counts) + 0.5, 0.5)
    figure.colorbar(axes.imshow(shares, cmap="Blues", extent=edges), label="Share of the true class")
    axes.set(xlabel="Predicted class", ylabel="True class")
    axes.grid(False)
    return figure


def reliability(bands: list[list[float]]) -> Figure:
    figure, [axes] = new_figure(size=_SIZE)
    sure, true, counts = np.array(bands).T
    axes.plot([0, 100], [0, 100], color="0.7", linewidth=1)
    axes.scatter(100 * sure, 100 * true, 8 + 250 * counts / counts.sum(), COLOURS[0], zorder=2, clip_on=False)
    axes.set(xlabel="Probability given (%)", ylabel="Right (%)", xlim=(0, 100), ylim=(0, 100))
    return figure


def precision_and_recall(labels: list[LabelScore]) -> Figure:
    """Of the commonest labels."""
    figure, [axes] = new_figure(size=(6.4, 3.8))
    shown = sorted((row for row in labels if row.curve), key=lambda row: -row.examples)
    lines = [
        axes.plot(*100 * np.array(row.curve).T, color=c)[0] for row, c in zip(shown, COLOURS, strict=False)
    ]
    axes.set(xlabel="Recall (%)", ylabel="Precision (%)", xlim=(0, 100), ylim=(0, 102))
    figure.legend(
        lines,
        [short(row.name, 24) for row in shown[: len(lines)]],
        loc="outside right upper",
        frameon=False,
    )
    return figure


def trade_off(rates: ErrorRates, source: str, thresholds: list[float]) -> Figure:
    """It shows the corner in which a threshold could be of use."""
    figure, [axes] = new_figure(size=_SIZE)
    tallies = (rates.false_alarms, rates.misses)
    here = np.array([100 * tally.share for tally in tallies])
    ends = 100 * np.array([tally.interval for tally in tallies])
    curve = sorted([(100, 0), *(100 * np.array(rates.trade_off)[:, 1:]).tolist(), here.tolist()], key=_along)
    axes.plot(*np.array(curve).T, color=COLOURS[0], linewidth=2)
    across, down = np.abs(ends - here[:, None])[..., None]
    label = f"Threshold {thresholds[0]:.3g}"
    axes.errorbar(
        here[0], here[1], down, across, "o", color=COLOURS[3], elinewidth=1, capsize=3, zorder=3, label=label
    )
    most = min(max(1.5 * ends.max(), 25), 102)
    axes.set(xlabel="False alarms (% of good parts)", ylabel="Misses (% of faults)")
    axes.set(xlim=(-0.03 * most, most), ylim=(-0.03 * most, most))
    axes.set_title(f"On the {source}", loc="left", fontsize=10)
    axes.legend(frameon=False, loc="upper right")
    return figure


def _along(point: Sequence[float]) -> tuple[float, float]:
    false_alarms, misses = point
    return round(false_alarms, 6), -misses


def values(points: list[list[float]], name: str) -> Figure:
    figure, [axes, errors] = new_figure(1, 2, (8.0, 3.8))
    true, predicted = np.array(points).T
    ends = [true.min(), true.max()]
    axes.plot(ends, ends, color="0.7", linewidth=1)
    axes.scatter(true, predicted, 10, COLOURS[0], alpha=0.4, linewidths=0, zorder=2)
    axes.set(xlabel=f"True {short(name)}", ylabel="Predicted")
    errors.hist(predicted - true, 30, color=COLOURS[0])
    errors.set(xlabel="Predicted less true", ylabel="Images")
    return figure
