"""Draw the docs' two plots from one machine's rows: python -m benchmarks.plots benchmarks/results/FILE"""

import argparse
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.paper import FIRST_RATES
from benchmarks.rows import CHECKOUT, Case, Ledger
from benchmarks.sets import PET, SETS
from elastic_keras.planning.schemes import SCHEMES
from elastic_keras.reports.figures import COLOURS, new_figure

_CONTESTANTS = {
    "ours": ("elastic_keras", COLOURS[0], "o"),
    "frozen": ("Frozen MobileNet", COLOURS[4], "^"),
    "mobilenet": ("Fine-tuned MobileNet", COLOURS[5], "D"),
    "resnet50": ("Fine-tuned ResNet50", COLOURS[3], "s"),
}


def contest(ledger: Ledger) -> Figure:
    figure, panels = new_figure(1, len(SETS), (11, 3.2))
    for axes, data in zip(panels, SETS, strict=True):
        for contestant, (label, colour, marker) in _CONTESTANTS.items():
            runs = ledger.variants("contest", data.name, contestant).values()
            seconds = [run.command_seconds for run in runs]
            axes.plot(seconds, [100 * run.test_accuracy for run in runs], marker, color=colour, label=label)
        axes.set(title=data.name, xscale="log", xlim=(5, 1000), xlabel="Seconds from start to exit")
    panels[0].set(ylabel="Test accuracy (%)")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    return figure


def figure_15(ledger: Ledger) -> Figure:
    figure, [accuracy, loss] = new_figure(1, 2, (9, 3.6))
    for scheme, colour, marker in zip(FIRST_RATES, (COLOURS[i] for i in (0, 3, 4, 5)), "os^D", strict=True):
        epochs = ledger.measured[Case("paper", PET, scheme)].history
        seconds = [epoch.seconds for epoch in epochs]
        looks: dict[str, Any] = {"color": colour, "marker": marker, "label": SCHEMES[scheme].label}
        accuracy.plot(seconds, [100 * epoch.test_accuracy for epoch in epochs], **looks)
        loss.plot(seconds, [epoch.test_loss for epoch in epochs], **looks)
    accuracy.set(xlabel="Training time (seconds)", ylabel="Test accuracy (%)", xlim=(0, None))
    loss.set(xlabel="Training time (seconds)", ylabel="Test loss", xlim=(0, None))
    figure.legend(*loss.get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=Path)
    ledger = Ledger(parser.parse_args().rows)
    for name, draw in (("contest", contest), ("figure15", figure_15)):
        draw(ledger).savefig(CHECKOUT / "docs" / "figures" / f"{name}.png", dpi=110)


if __name__ == "__main__":
    main()
