"""Convert a run's model, and check the export against Keras on real images before it gets its name."""

import shutil
import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from elastic_keras import runtime
from elastic_keras.common import console
from elastic_keras.common.files import nearest_existing, replacing
from elastic_keras.common.units import format_size
from elastic_keras.data.examples import Examples, strata_of
from elastic_keras.data.splits import balanced_order
from elastic_keras.deploy import formats, models
from elastic_keras.deploy.check import Check
from elastic_keras.deploy.formats import DEFAULT_FORMAT, FORMATS
from elastic_keras.deploy.lessons import Lessons
from elastic_keras.deploy.models import Deployed
from elastic_keras.errors import ElasticError, ElasticWarning, brief, warn
from elastic_keras.heads.unknown import Novelty
from elastic_keras.runs import data as run_data
from elastic_keras.runs.head_file import HeadFile, read_novelty
from elastic_keras.runs.images import known_images
from elastic_keras.runs.results import HEAD, Run
from elastic_keras.runs.sample import read_sample
from elastic_keras.tasks import TASKS

_INTEGERS = ("int8", "uint8")
_CHECKED = 128
_TESTED = 2000
_TIMED = 9
_FITTED = 1024  # images that an integer file's head is solved on
_FITTED_KEPT = 512  # and rows of the run's kept features
_CHECKED_SHARE = 0.25  # of the images, where there is no test split


@dataclass(frozen=True)
class Exported:
    """`size` is in bytes, and `latency` is one image's seconds. `scores` are on `tested` images.

    `outputs` has the meaning of each, by its name.
    """

    path: Path
    format: str
    check: Check
    size: int
    latency: float
    tested: int
    scores: dict[str, Any]
    outputs: dict[str, str]


def export(
    run: Run,
    out: str | Path,
    *,
    format: str | None = None,
    quantize: str | None = None,
    probabilities: bool = False,
    unknown: bool = False,
    images: str | Path | None = None,
    force: bool = False,
) -> Exported:
    """The arguments are the command's flags. Unless forced, nothing is written if the check fails."""
    out = Path(out).expanduser()
    kind = _format(out, format, quantize)
    if out.exists():
        raise ElasticError(f"{out} already exists. Choose another --out, or remove it.")
    activation = _activation(run) if probabilities else None
    novelty = _novelty(run) if unknown else None

    runtime.start_quietly()
    from elastic_keras.deploy.conversion import Conversion, in_float32
    from elastic_keras.runs.model import load_classifier

    model = in_float32(load_classifier(run))
    original = models.from_keras(model, run)
    original.about.check_place(out)
    _check_room(out, model.count_params())
    given = original.unlabelled([str(images)]) if images else None
    lessons = Lessons.of(run, given) if quantize in _INTEGERS and original.task.has_good_class else None
    train, test = _real_images(run, given)
    fitted, checked = (train, test) if test else _set_apart(train)
    expected = original(_first(checked, _CHECKED), "Keras")
    if not len(expected.indices):
        raise ElasticError("None of the images to check on is readable. Give typical ones as --images.")
    checked = checked.subset(expected.indices)

    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=out.parent) as scratch:
        console.say(f"Converting {run.model_file}.")
        conversion = Conversion(
            model=model,
            about=original.about,
            quantize=quantize,
            activation=activation,
            novelty=novelty,
            images=_first(fitted, _FITTED),
            kept_features=lambda: _kept_features(run),
            lessons=lessons,
            scratch=Path(scratch),
        )
        draft = Path(scratch, "draft")
        FORMATS[kind].code.write(conversion, draft)
        converted = models.from_export(draft, kind, original.about)
        check = Check.of(original, expected, converted(checked, "Checking"), quantize)
        if not check.passed:
            _object(check, kind, quantize, force)
        tested, scores = _scores(converted, test, run)
        outputs = {name: output.meaning for name, output in conversion.outputs.items()}
        latency = _latency(converted, checked)
        exported = Exported(out, kind, check, _size(draft), latency, tested, scores, outputs)
        original.about.write(out)
        _move(draft, out)
    return exported


def _format(out: Path, stated: str | None, quantize: str | None) -> str:
    implied = formats.by_suffix(out)
    kind = stated or implied or DEFAULT_FORMAT
    if kind not in FORMATS:
        raise ElasticError(f"--format must be one of {', '.join(FORMATS)}; got {stated!r}.")
    if implied not in (None, kind):
        raise ElasticError(
            f"{out.name} names a file of {implied}, but --format is {kind}. Change one of them."
        )
    if quantize is not None and quantize not in FORMATS[kind].quantisations:
        able = [name for name, found in FORMATS.items() if quantize in found.quantisations]
        if able:
            raise ElasticError(f"--quantize needs --format {' or '.join(able)}.")
        raise ElasticError(
            f"--quantize must be one of {', '.join(formats.quantisations())}; got {quantize!r}."
        )
    return kind


def _activation(run: Run) -> str:
    task = TASKS[run.result.task]
    if not task.activation:
        raise ElasticError(
            f"This model gives {task.output_meaning}, which no softmax or sigmoid turns into probabilities. "
            "Leave out --probabilities."
        )
    return task.activation


def _novelty(run: Run) -> Novelty:
    task = TASKS[run.result.task]
    if task.method:
        raise ElasticError(
            f"This model gives {task.output_meaning}, and has no other score for unknown images. "
            "Leave out --unknown."
        )
    if novelty := read_novelty(run.folder):
        return novelty
    raise ElasticError(
        f"{run.folder} keeps no record of what its images look like. Leave out --unknown, or train it "
        "again with the fast recipe."
    )


def _kept_features(run: Run) -> np.ndarray:
    """Of all classes, also those whose photos are gone. A large run keeps only a projection of them."""
    statistics = HeadFile.read(run).statistics if (run.folder / HEAD).exists() else None
    if statistics is None or statistics.projection:
        return np.empty(0, np.float32)
    return statistics.features.read(balanced_order(strata_of(statistics.labels), 0)[:_FITTED_KEPT])


def _check_room(out: Path, weights: int) -> None:
    """For the export, and the SavedModel that it is made from."""
    needed = 12 * weights + 2**21
    free = shutil.disk_usage(nearest_existing(out.parent)).free
    if free < needed:
        raise ElasticError(
            f"The disk of {out} has {format_size(free)} free, and exporting needs {format_size(needed)}. "
            "Free some space, or choose another --out."
        )


def _real_images(run: Run, given: Examples | None) -> tuple[Examples, Examples | None]:
    """Those to calibrate on, and any labelled test images. Each is in a balanced order."""
    if given:
        return _balanced(given), None
    if sample := read_sample(run):
        return _balanced(sample), None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ElasticWarning)  # the run has given them
            data = run_data.load_again(run)
    except ElasticError as error:
        raise ElasticError(
            f"The export is checked on real images, and the run's data does not open: {brief(error)}\n"
            "Give a folder of typical images as --images."
        ) from error
    return _balanced(data.train), _balanced(data.test) if data.test else None


def _set_apart(images: Examples) -> tuple[Examples, Examples]:
    """Those to fit to, and others to check on. A handful must serve for both."""
    count = min(int(_CHECKED_SHARE * len(images)), _CHECKED)
    if count < 2:
        return images, images
    return images.subset(np.arange(count, len(images))), _first(images, count)


def _balanced(examples: Examples) -> Examples:
    return examples.subset(balanced_order(examples.strata, 0))


def _first(examples: Examples, count: int) -> Examples:
    return examples.subset(np.arange(len(examples))[:count])


def _object(check: Check, kind: str, quantize: str | None, force: bool) -> None:
    found = (
        f"The export does not match the Keras model: on {check.images} images {check.agreement:.1%} of the "
        f"answers agree, and they drift by {check.drift:.3f}."
    )
    if force:
        warn(found)
        return
    fix = "Try another --format"
    if quantize:
        choices = FORMATS[kind].quantisations
        finer = choices[: choices.index(quantize)]
        fix = f"Use --quantize {' or '.join(reversed(finer))}" if finer else "Leave out --quantize"
    raise ElasticError(
        f"{found} It was not written.\n{fix}. Or write it anyway with --force, and evaluate it."
    )


def _size(export: Path) -> int:
    return sum(file.stat().st_size for file in [export, *export.rglob("*")] if file.is_file())


def _latency(model: Deployed, examples: Examples) -> float:
    x = next(examples.batches([0], 1))[1].astype(np.float32)
    times = []
    for _ in range(_TIMED):
        start = time.perf_counter()
        model.serve(x)
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def _scores(model: Deployed, test: Examples | None, run: Run) -> tuple[int, dict[str, Any]]:
    """On how many images, and the scores. A taught image counts with the prediction made without it."""
    if not test:
        return 0, {}
    found = model(_first(test, _TESTED), "Testing")
    left_out = known_images(run).left_out if run.result.update else {}
    for row, digest in enumerate(test.subset(found.indices).digests):
        if digest in left_out:
            found.logits[row] = left_out[digest]
    labels = test.labels[found.indices]
    return len(labels), model.task.summary(found.logits, labels, model.about.thresholds)


def _move(draft: Path, out: Path) -> None:
    if draft.is_dir():
        draft.rename(out)
        return
    with replacing(out) as partial:
        draft.rename(partial)
