"""The fast recipe against full fine-tuning in stock Keras, on the same images, with a plot."""

import json
import tempfile
from pathlib import Path
from typing import Any

from elastic_keras import runtime
from elastic_keras.cli import flags
from elastic_keras.cli.guard import guarded
from elastic_keras.common.clock import TESTING, Clock
from elastic_keras.common.units import format_duration
from elastic_keras.runs.folder import Outputs
from elastic_keras.runs.settings import Settings
from elastic_keras.tasks.multiclass import MULTICLASS


def compare(given: dict[str, Any]) -> None:
    settings = Settings.from_flags(given)
    runtime.start_quietly()
    import keras

    from benchmarks import stock
    from elastic_keras.backbones.build import build_classifier
    from elastic_keras.data import sources
    from elastic_keras.reports import figures
    from elastic_keras.runs.run import run

    print("elastic_keras, with its defaults", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        ours = run(settings, Outputs(Path(scratch), []))

    print("\nFull fine-tuning in stock Keras", flush=True)
    data = sources.load(settings.dataset, settings.data_dir, settings.side, settings.max_per_class)
    keras.utils.set_random_seed(settings.seed)
    model = build_classifier(settings.record, settings.weights, settings.side, len(data.class_names))
    history: list[dict[str, float]] = []
    clock = Clock("training")

    def test(epoch: int, logs: Any) -> None:
        """For the plot alone: the last epoch's model is the one reported."""
        assert data.test is not None
        with clock.during(TESTING):
            history.append({"seconds": clock(), **stock.score(model, data.test, MULTICLASS, 32)})

    callback = keras.callbacks.LambdaCallback(on_epoch_end=test)
    stock.fine_tune(model, data.train, given["stock_epochs"], given["stock_rate"], callbacks=(callback,))
    full: dict[str, Any] = {**history[-1], "history": history, "train_seconds": history[-1]["seconds"]}

    print()
    figure, [axes] = figures.new_figure()
    for name, result, colour, marker in (("elastic_keras", ours, 0, "o"), ("Full fine-tuning", full, 3, "s")):
        took = format_duration(result["train_seconds"])
        label = f"{name}: {result['test_accuracy']:.1%} on test images after {took}"
        print(label)
        rows = [row for row in result["history"] if "test_accuracy" in row]
        x, y = [row["seconds"] for row in rows], [100 * row["test_accuracy"] for row in rows]
        axes.plot(x, y, color=figures.COLOURS[colour], marker=marker, label=label)
    axes.set(xlabel="Training time (seconds)", ylabel="Test accuracy (%)", xlim=(0, None))
    axes.legend(frameon=False, loc="lower right")
    figure.suptitle(f"{Path(settings.dataset).name}, {settings.model}, {settings.side} px", parse_math=False)
    stem = Path(given["out"]) / "demo"
    print(f"Drew {figures.save(figure, stem).with_suffix('.png')}")
    stem.with_suffix(".json").write_text(json.dumps({"format_version": 1, "ours": ours, "stock": full}))


def main() -> None:
    parser = flags.Parser("run_demo.sh", description=__doc__)
    for name, default in (
        ("dataset", "digits"),
        ("data_dir", None),
        ("model", "resnet18"),
        ("weights", None),
        ("input_size", 32),
        ("seed", 0),
        ("stock_epochs", 4),
        ("stock_rate", 1e-3),
        ("out", "figures"),
    ):
        kind = str if default is None else type(default)
        parser.add_argument(f"--{name}", type=kind, default=default, help="default: %(default)s")
    parser.add_argument("--max_per_class", type=int)
    given = vars(parser.parse_args())
    guarded(lambda: compare(given))


if __name__ == "__main__":
    main()
