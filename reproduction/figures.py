"""The paper's figures. Schemes differ in marker or hatching, and in Okabe and Ito's colours."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from elastic_keras.planning.profiles import Profile
from elastic_keras.planning.schemes import SCHEMES
from elastic_keras.recipes.options import PAPER_BATCH_SIZE, PAPER_EPOCHS
from elastic_keras.reports.figures import COLOURS, new_figure, time_unit_for
from elastic_keras.runs.results import Run

_LOOKS = list(zip(COLOURS, "oPXs^Dv", ("", "++", "oo", "//", "..", "xx", "\\\\"), strict=True))
_ACCURACY = "Test accuracy (%)"
_FAR_FROM_RHO = 0.2  # of the rho that was asked for. Steps are planned on less than all of it


def departures(run: Run, papers_dataset: str, any_model: bool) -> str:
    """How a run falls short of the paper's set-up, or '' if it does not."""
    settings = run.settings
    chosen = run.result.chosen
    weights = Path(str(settings.weights)).name.replace("none", "random")
    checks = [
        (settings.dataset != papers_dataset, f"{Path(settings.dataset).name} in place of {papers_dataset}"),
        (settings.max_per_class, f"at most {settings.max_per_class} images per class"),
        (not any_model and settings.model != "resnet50", settings.model),
        (settings.weights != "keras", f"weights: {weights}"),
        (settings.input_size != 224, f"{settings.input_size} px"),
        (chosen.num_epochs != PAPER_EPOCHS, f"{chosen.num_epochs} epoch(s)"),
        (chosen.batch_size != PAPER_BATCH_SIZE, f"batch size {chosen.batch_size}"),
    ]
    found = [text for differs, text in checks if differs]
    return f"Scaled down or changed from the paper's set-up: {', '.join(found)}." if found else ""


def missed_rhos(runs: list[Run]) -> str:
    """The runs whose labels would mislead, since their time was far from what rho asked for. Or ''."""
    has_many_models = len({run.settings.model for run in runs}) > 1
    found = []
    for run in runs:
        asked = run.result.rho_requested
        achieved = run.result.rho_achieved
        if asked and abs(achieved - asked) > _FAR_FROM_RHO * asked:
            model = f" on {run.settings.model}" if has_many_models else ""
            found.append(f"{achieved:.2f} for {_label(run)}{model}")
    return f"The achieved rho is far from the one asked for: {'; '.join(found)}." if found else ""


def _look(run: Run) -> tuple[str, str, str]:
    return _LOOKS[list(SCHEMES).index(run.settings.train_type) % len(_LOOKS)]


def _label(run: Run) -> str:
    rho = run.result.rho_requested
    return SCHEMES[run.settings.train_type].label + (f", rho {rho:g}" if rho else "")


def _title(figure: Figure, run: Run, model: bool = True) -> None:
    parts = [Path(run.settings.dataset).name, *[run.settings.model] * model, run.result.conditions.device]
    figure.suptitle(", ".join(parts), parse_math=False)


def _longest(runs: list[Run]) -> float:
    return max(run.result.train_seconds for run in runs)


def _draw_curves(axes: Axes, runs: list[Run], field: str, scale: float, label: str) -> None:
    unit, time_label = time_unit_for(_longest(runs))
    for run in runs:
        colour, marker, _ = _look(run)
        rows = [row for row in run.result.history if getattr(row, field) is not None]
        times = [row.seconds / unit for row in rows]
        values = [scale * getattr(row, field) for row in rows]
        axes.plot(times, values, color=colour, marker=marker, label=_label(run))
    axes.set(xlabel=time_label, ylabel=label, xlim=(0, 1.05 * _longest(runs) / unit))
    axes.legend(frameon=False)


def accuracy_curves(runs: list[Run]) -> Figure:
    figure, [axes] = new_figure()
    _draw_curves(axes, runs, "test_accuracy", 100, _ACCURACY)
    _title(figure, runs[0])
    return figure


def loss_curves(runs: list[Run]) -> Figure:
    figure, [axes] = new_figure()
    _draw_curves(axes, runs, "test_loss", 1, "Test loss (cross-entropy)")
    _title(figure, runs[0])
    return figure


def _draw_bars(axes: Axes, runs: list[Run], places: list[float], width: float, time: bool) -> None:
    unit, time_label = time_unit_for(_longest(runs))
    for place, run in zip(places, runs, strict=True):
        colour, _, hatch = _look(run)
        height = (
            run.result.train_seconds / unit if time else 100 * (run.result.test.metrics.get("accuracy") or 0)
        )
        bars = axes.bar(place, height, width, color=colour, hatch=hatch, edgecolor="white", label=_label(run))
        axes.bar_label(bars, fmt="%.3g", fontsize=8, padding=2)
    axes.set_ylabel(time_label if time else _ACCURACY)
    axes.margins(y=0.12)


def accuracy_and_time_bars(runs: list[Run]) -> Figure:
    figure, panels = new_figure(2, 1, (9, 6))
    for axes, time in zip(panels, (False, True), strict=True):
        _draw_bars(axes, runs, list(range(len(runs))), 0.7, time)
        axes.set_xticks(
            range(len(runs)),
            [_label(run).replace(", ", "\n").replace(" (", "\n(") for run in runs],
            fontsize=9,
        )
    panels[1].set_xlabel("Scheme")
    _title(figure, runs[0])
    return figure


def _by_model(runs: list[Run], time: bool) -> Figure:
    figure, [axes] = new_figure(size=(7.5, 4.6))
    models = list(dict.fromkeys(run.settings.model for run in runs))
    labels = list(dict.fromkeys(map(_label, runs)))
    width = 0.8 / len(labels)
    places = [
        models.index(run.settings.model) + (labels.index(_label(run)) + 0.5) * width - 0.4 for run in runs
    ]
    _draw_bars(axes, runs, places, width, time)
    axes.set_xticks(range(len(models)), models)
    axes.set_xlabel("Model")
    handles = axes.get_legend_handles_labels()[0][: len(labels)]
    axes.legend(
        handles, labels, frameon=False, ncols=len(labels), loc="lower center", bbox_to_anchor=(0.5, 1)
    )
    _title(figure, runs[0], model=False)
    return figure


def accuracy_by_model(runs: list[Run]) -> Figure:
    return _by_model(runs, time=False)


def time_by_model(runs: list[Run]) -> Figure:
    return _by_model(runs, time=True)


def _draw_selections(axes: Axes, run: Run) -> None:
    count = len(run.result.tensor_names)
    selections = run.result.selections
    epochs = run.result.chosen.num_epochs
    steps_per_epoch = run.result.chosen.steps_per_epoch
    assert epochs and steps_per_epoch
    starts = [selection.step / steps_per_epoch for selection in selections]
    colour = _look(run)[0]
    for selection, start, end in zip(selections, starts, [*starts[1:], epochs], strict=True):
        spans = [(count - position - 0.5, 1) for position in selection.positions]
        axes.broken_barh(spans, (start, end - start), color=colour, linewidth=0)
    axes.set(xlim=(0.5, count + 0.5), ylim=(epochs, 0), ylabel="Epoch")
    axes.set(xlabel="Tensor, from input to output", title=f"Trained: {_label(run)}")
    axes.title.set_fontsize(10)
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))


def selection_map(runs: list[Run]) -> Figure:
    figure, [axes] = new_figure(size=(8, 4))
    _draw_selections(axes, runs[0])
    _title(figure, runs[0])
    return figure


def importance_metrics(runs: list[Run]) -> Figure:
    figure, panels = new_figure(2, 2, (11, 7))
    _draw_curves(panels[0], runs, "test_accuracy", 100, _ACCURACY)
    for axes, run in zip(panels[1:], runs, strict=False):
        _draw_selections(axes, run)
    _title(figure, runs[0])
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
