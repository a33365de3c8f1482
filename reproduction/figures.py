"""The paper's figures. Schemes differ in marker or hatching, and in Okabe and Ito's colours."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from elastic_keras.planning.profiles import Profile
from elastic_keras.planning.schemes import SCHEMES
from elastic_keras.recipes.options import PAPER_BATCH_SIZE, PAPER_EPOCHS
from elastic_keras.reports.figures import COLOURS, Results, new_figure, time_unit

_LOOKS = list(zip(COLOURS, "oPXs^Dv", ("", "++", "oo", "//", "..", "xx", "\\\\"), strict=True))
_ACCURACY = "Test accuracy (%)"


def departures(result: dict[str, Any], papers_dataset: str, any_model: bool) -> str:
    """How a run falls short of the paper's set-up, or '' if it does not."""
    settings, chosen = result["settings"], result["chosen"]
    checks = [
        (
            settings["dataset"] != papers_dataset,
            f"{Path(settings['dataset']).name} in place of {papers_dataset}",
        ),
        (settings["max_per_class"], f"at most {settings['max_per_class']} images per class"),
        (not any_model and settings["model"] != "resnet50", settings["model"]),
        (
            settings["weights"] != "keras",
            f"weights: {Path(settings['weights']).name.replace('none', 'random')}",
        ),
        (settings["input_size"] != 224, f"{settings['input_size']} px"),
        (chosen["num_epochs"] != PAPER_EPOCHS, f"{chosen['num_epochs']} epoch(s)"),
        (chosen["batch_size"] != PAPER_BATCH_SIZE, f"batch size {chosen['batch_size']}"),
    ]
    found = [text for differs, text in checks if differs]
    return f"Scaled down or changed from the paper's set-up: {', '.join(found)}." if found else ""


def _look(result: dict[str, Any]) -> tuple[str, str, str]:
    return _LOOKS[list(SCHEMES).index(result["settings"]["train_type"]) % len(_LOOKS)]


def _label(result: dict[str, Any]) -> str:
    rho = result["rho_requested"]
    return SCHEMES[result["settings"]["train_type"]].label + (f", rho {rho:g}" if rho else "")


def _title(figure: Figure, result: dict[str, Any], model: bool = True) -> None:
    settings = result["settings"]
    parts = [Path(settings["dataset"]).name, *[settings["model"]] * model, result["conditions"]["device"]]
    figure.suptitle(", ".join(parts), parse_math=False)


def _draw_curves(axes: Axes, results: Results, key: str, scale: float, label: str) -> None:
    unit, time_label = time_unit(results)
    for result in results:
        colour, marker, _ = _look(result)
        rows = [row for row in result["history"] if key in row]
        x, y = [row["seconds"] / unit for row in rows], [scale * row[key] for row in rows]
        axes.plot(x, y, color=colour, marker=marker, label=_label(result))
    axes.set(
        xlabel=time_label, ylabel=label, xlim=(0, 1.05 * max(r["train_seconds"] for r in results) / unit)
    )
    axes.legend(frameon=False)


def accuracy_curves(results: Results) -> Figure:
    figure, [axes] = new_figure()
    _draw_curves(axes, results, "test_accuracy", 100, _ACCURACY)
    _title(figure, results[0])
    return figure


def loss_curves(results: Results) -> Figure:
    figure, [axes] = new_figure()
    _draw_curves(axes, results, "test_loss", 1, "Test loss (cross-entropy)")
    _title(figure, results[0])
    return figure


def _draw_bars(axes: Axes, results: Results, places: list[float], width: float, time: bool) -> None:
    unit, time_label = time_unit(results)
    for place, result in zip(places, results, strict=True):
        colour, _, hatch = _look(result)
        height = result["train_seconds"] / unit if time else 100 * (result["test_accuracy"] or 0)
        bars = axes.bar(
            place, height, width, color=colour, hatch=hatch, edgecolor="white", label=_label(result)
        )
        axes.bar_label(bars, fmt="%.3g", fontsize=8, padding=2)
    axes.set_ylabel(time_label if time else _ACCURACY)
    axes.margins(y=0.12)


def accuracy_and_time_bars(results: Results) -> Figure:
    figure, panels = new_figure(2, 1, (9, 6))
    for axes, time in zip(panels, (False, True), strict=True):
        _draw_bars(axes, results, list(range(len(results))), 0.7, time)
        axes.set_xticks(
            range(len(results)),
            [_label(r).replace(", ", "\n").replace(" (", "\n(") for r in results],
            fontsize=9,
        )
    panels[1].set_xlabel("Scheme")
    _title(figure, results[0])
    return figure


def _by_model(results: Results, time: bool) -> Figure:
    figure, [axes] = new_figure(size=(7.5, 4.6))
    models = list(dict.fromkeys(result["settings"]["model"] for result in results))
    labels = list(dict.fromkeys(map(_label, results)))
    width = 0.8 / len(labels)
    places = [
        models.index(r["settings"]["model"]) + (labels.index(_label(r)) + 0.5) * width - 0.4 for r in results
    ]
    _draw_bars(axes, results, places, width, time)
    axes.set_xticks(range(len(models)), models)
    axes.set_xlabel("Model")
    handles = axes.get_legend_handles_labels()[0][: len(labels)]
    axes.legend(
        handles, labels, frameon=False, ncols=len(labels), loc="lower center", bbox_to_anchor=(0.5, 1)
    )
    _title(figure, results[0], model=False)
    return figure


def accuracy_by_model(results: Results) -> Figure:
    return _by_model(results, time=False)


def time_by_model(results: Results) -> Figure:
    return _by_model(results, time=True)


def _draw_selections(axes: Axes, result: dict[str, Any]) -> None:
    count, chosen = len(result["tensor_names"]), result["chosen"]
    starts = [selection["step"] / chosen["steps_per_epoch"] for selection in result["selections"]]
    colour = _look(result)[0]
    for selection, start, end in zip(
        result["selections"], starts, [*starts[1:], chosen["num_epochs"]], strict=True
    ):
        axes.broken_barh(
            [(count - position - 0.5, 1) for position in selection["positions"]],
            (start, end - start),
            color=colour,
            linewidth=0,
        )
    axes.set(xlim=(0.5, count + 0.5), ylim=(chosen["num_epochs"], 0), ylabel="Epoch")
    axes.set(xlabel="Tensor, from input to output", title=f"Trained: {_label(result)}")
    axes.title.set_fontsize(10)
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))


def selection_map(results: Results) -> Figure:
    figure, [axes] = new_figure(size=(8, 4))
    _draw_selections(axes, results[0])
    _title(figure, results[0])
    return figure


def importance_metrics(results: Results) -> Figure:
    figure, panels = new_figure(2, 2, (11, 7))
    _draw_curves(panels[0], results, "test_accuracy", 100, _ACCURACY)
    for axes, result in zip(panels[1:], results, strict=False):
        _draw_selections(axes, result)
    _title(figure, results[0])
    return figure


def tensor_timings(profile: Profile) -> Figure:
    figure, panels = new_figure(2, 1, (8, 5.5))
    kind = "fused_sgd" if profile.conditions.kernels == "measured" else "sgd"
    own = np.array([tensor.gradient + tensor.update[kind] for tensor in profile.tensors])
    carry = np.diff([tensor.reach for tensor in profile.tensors], prepend=0)
    titles = ("Its own gradient and update", "Carrying the error signal to it from its output-side neighbour")
    for axes, seconds, title, colour in zip(
        panels, (own, carry), titles, (COLOURS[0], COLOURS[3]), strict=True
    ):
        axes.bar(np.arange(len(seconds), 0, -1), 1000 * seconds, 1, color=colour)
        axes.set(ylabel="Time per step (ms)", xlabel="Tensor, from input to output")
        axes.set_title(title, fontsize=10)
    figure.suptitle(f"{profile.model}, {profile.conditions.device}", parse_math=False)
    return figure
