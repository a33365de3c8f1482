"""The fast recipe against full fine-tuning in stock Keras, on the same images, with a plot."""

import json
import tempfile
import time
from pathlib import Path
from typing import Any

from elastic_keras import runtime
from elastic_keras.cli import flags
from elastic_keras.cli.guard import guarded
from elastic_keras.common.units import format_duration
from elastic_keras.data import sources
from elastic_keras.data.examples import Examples
from elastic_keras.records.training import Moment
from elastic_keras.reports import figures
from elastic_keras.runs.folder import Outputs
from elastic_keras.runs.results import Run
from elastic_keras.runs.run import run
from elastic_keras.runs.settings import Settings


def compare(given: dict[str, Any]) -> None:
    print(f"elastic_keras, on at most {given['max_per_class']} training images of each class", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        ours = run(Settings.from_flags(given), Outputs(Path(scratch), []))
    epochs = given["stock_epochs"]
    print("\nFull fine-tuning of the same model in stock Keras, which is silent until it ends", flush=True)
    ends = {
        "elastic_keras": ours.result.history[-1],
        f"Full fine-tuning for {epochs} epochs": _in_stock_keras(ours, epochs, given["stock_rate"]),
    }

    print()
    figure, [axes] = figures.new_figure()
    for (name, end), colour, marker in zip(ends.items(), figures.COLOURS[::3], "os", strict=False):
        assert end.test_accuracy is not None
        label = f"{name}: {end.test_accuracy:.1%} on test images after {format_duration(end.seconds)}"
        print(label)
        axes.plot(end.seconds, 100 * end.test_accuracy, marker, color=colour, label=label, clip_on=False)
    axes.set(xlabel="Training time (seconds)", ylabel="Test accuracy (%)", xlim=(0, None), ylim=(0, 100))
    axes.legend(frameon=False, loc="lower right")
    used = ours.settings
    figure.suptitle(f"{Path(used.dataset).name}, {used.model}, {used.side} px", parse_math=False)
    stem = Path(given["out"]) / "demo"
    print(f"Drew {figures.save(figure, stem).with_suffix('.png')}")
    rows = {
        key: {"train_seconds": end.seconds, "test_accuracy": end.test_accuracy}
        for key, end in zip(("ours", "stock"), ends.values(), strict=True)
    }
    stem.with_suffix(".json").write_text(json.dumps({"format_version": 1, **rows}))


def _in_stock_keras(ours: Run, epochs: int, rate: float) -> Moment:
    runtime.start_quietly()
    import keras

    from benchmarks import stock
    from elastic_keras.backbones.build import build_classifier

    def arrays(examples: Examples) -> stock.Images:
        indices, pixels = next(examples.batches(range(len(examples)), len(examples)))
        return pixels, examples.labels[indices]

    used = ours.settings
    data = sources.load(used.dataset, used.data_dir, used.side, used.max_per_class)
    assert data.test is not None
    keras.utils.set_random_seed(used.seed)
    model = build_classifier(used.record, used.weights, used.side, len(data.class_names))
    start = time.perf_counter()
    stock.fine_tune(model, arrays(data.train), rate, epochs)
    seconds = time.perf_counter() - start
    return Moment(seconds=seconds, test_accuracy=stock.score(model, arrays(data.test))["test_accuracy"])


def main() -> None:
    parser = flags.Parser("run_demo.sh", description=__doc__)
    for name, default in (
        ("dataset", "digits"),
        ("data_dir", None),
        ("model", None),
        ("weights", None),
        ("max_per_class", 30),
        ("seed", 0),
        ("stock_epochs", 4),
        ("stock_rate", 1e-3),
        ("out", "figures"),
    ):
        kind = str if default is None else type(default)
        parser.add_argument(f"--{name}", type=kind, default=default, help="default: %(default)s")
    parser.add_argument("--input_size", type=int)
    given = vars(parser.parse_args())
    guarded(lambda: compare(given))


if __name__ == "__main__":
    main()
