"""`export`: convert a run's model for another runtime."""

import argparse
from typing import TYPE_CHECKING, Any

from elastic_keras.common.console import printable
from elastic_keras.deploy import formats
from elastic_keras.runs.results import Run
from elastic_keras.tasks import TASKS

if TYPE_CHECKING:
    from elastic_keras.deploy.export import Exported


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", metavar="RUN", help="the folder that train wrote")
    add("--out", required=True, metavar="PATH", help="a .tflite or .onnx file, or a SavedModel's folder")
    add("--format", choices=list(formats.FORMATS), help="default: as --out ends, or else litert")
    add("--quantize", choices=formats.quantisations(), help="for litert (default: float32)")
    add("--probabilities", action="store_true", help="end the model in its softmax or sigmoid")
    add("--unknown", action="store_true", help="add an output that tells unfamiliar images")
    add("--images", metavar="DIR", help="to calibrate and check on (default: the run's data)")
    add("--force", action="store_true", help="write the export even if its answers differ from Keras's")


def command(given: dict[str, Any]) -> None:
    run = Run.open(given["run"])
    from elastic_keras.deploy.about import about_file, labels_file
    from elastic_keras.deploy.export import export

    names = "format", "quantize", "probabilities", "unknown", "images", "force"
    found = export(run, given["out"], **{name: given[name] for name in names})

    check = found.check
    task = TASKS[run.result.task]
    print(
        f"Checked  {check.agreement:.1%} of {check.images} images get Keras's answer; drift {check.drift:.4f}"
    )
    print(f"Size     {found.size / 1e6:.1f} MB")
    print(f"Latency  {1000 * found.latency:.3g} ms for one image on this device")
    if not found.tested:
        print("Test     not measured: there are no labelled test images")
    else:
        print(f"Test     {task.headline(found.scores)} on {found.tested} images")
        if found.tested == run.result.test.examples:
            print(f"         The run has {task.headline(run.result.test.metrics)}")
    _print_interface(run, found, is_uint8=given["quantize"] == "uint8")
    print(f"Saved    {found.path}, {labels_file(found.path)}, {about_file(found.path)}")


def _print_interface(run: Run, found: "Exported", is_uint8: bool) -> None:
    task = TASKS.of(run.result)
    height, width = run.settings.size
    batch_size = formats.FORMATS[found.format].batch_size
    dtype = "uint8" if is_uint8 else "float32"
    print(f"Takes    {dtype} [{batch_size or 'N'}, {height}, {width}, 3], RGB in 0..255")
    if run.settings.crop:
        print(f"         Crop each image to {run.settings.crop} first, as left,top,right,bottom")
    for kind, (black, white) in run.result.pixel_ranges.items():
        inputs = "arrays like those it learnt from" if kind == "array" else f"deep {kind} images"
        print(f"         Scale {inputs} first, so that {black:g} becomes 0 and {white:g} becomes 255")
    (_, meaning), *others = found.outputs.items()
    print(f"Returns  {meaning} ({printable(task.outputs_in_words(run.result.class_names))})")
    if task.has_good_class and run.result.thresholds:
        print(f"         which marks a fault above {run.result.thresholds[0]:.4g}")
    for name, meaning in others:
        print(f"         and {meaning}, named {name}")
    if is_uint8:
        print("         in uint8, where q stands for scale * (q - zero_point); the file holds both")
