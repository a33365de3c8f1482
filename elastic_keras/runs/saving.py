"""Write a finished run's folder. Training, an update, a federation and `adapt` all end here."""

from dataclasses import dataclass, field
from pathlib import Path

import msgspec

import elastic_keras
from elastic_keras.common.files import write_document, write_table, write_text
from elastic_keras.data.decode import RESIZE_METHOD
from elastic_keras.data.examples import Dataset, Examples
from elastic_keras.data.known import KnownImages
from elastic_keras.device import boards
from elastic_keras.errors import ElasticError
from elastic_keras.features.classifier import Classifier
from elastic_keras.records.conditions import Conditions
from elastic_keras.records.federation import Federation
from elastic_keras.records.plan import Plan
from elastic_keras.records.result import FORMAT_VERSION, Result, Source
from elastic_keras.records.scores import Scorecard
from elastic_keras.records.training import Training
from elastic_keras.records.update import Update
from elastic_keras.reports.run_page import write_report
from elastic_keras.runs import data as run_data
from elastic_keras.runs.folder import Outputs
from elastic_keras.runs.head_file import HeadFile
from elastic_keras.runs.places_file import PlacesFile
from elastic_keras.runs.recording import Recording
from elastic_keras.runs.results import DOUBTS, RESULT, Run
from elastic_keras.runs.sample import write_sample
from elastic_keras.runs.scoring import Doubts
from elastic_keras.runs.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """All that a run consists of. `settings` name the model and the input size that were used.

    `head` is what an update starts from, and `parent` is the run that this one has carried on from.
    `images` are all that the run knows, where those are not just the data's and the parent's.
    Some of the `sample` are stored for an export to be checked on, where the run has no files for that.
    """

    settings: Settings
    data: Dataset
    classifier: Classifier
    head: HeadFile | PlacesFile | None
    training: Training
    conditions: Conditions
    tensor_names: list[str]
    test: Scorecard = field(default_factory=Scorecard)
    doubts: Doubts = field(default_factory=Doubts)
    parent: Run | None = None
    images: KnownImages | None = None
    plan: Plan | None = None
    update: Update | None = None
    federation: Federation | None = None
    sample: Examples | None = None


def save_run(outcome: Outcome, recording: Recording, outputs: Outputs) -> Run:
    """A folder counts as finished once it has its result, so all that the result speaks of comes first."""
    folder = outputs.folder
    try:
        with outputs.saving():
            for path in outputs.models:
                outcome.classifier.save(path)
            if outcome.head and outputs.models:
                outcome.head.write(folder)
            if outcome.doubts.table:
                write_table(folder / DOUBTS, outcome.doubts.table)
            if outcome.sample:
                write_sample(outcome.sample, outcome.settings.size, folder)
            result = _result(outcome, recording, folder)
            if outputs.text:
                write_text(outputs.text, _hours_and_percent(result))
            write_document(folder / RESULT, FORMAT_VERSION, result.as_fields())
    except OSError as error:
        raise _not_saved(error, outputs) from error
    run = Run.open(folder)
    write_report(folder, run.result)
    return run


def _result(outcome: Outcome, recording: Recording, folder: Path) -> Result:
    """This also writes the table of the images."""
    outcome.training.normal = outcome.data.normal
    settings = outcome.settings.recorded()
    settings["num_classes"] = len(outcome.data.class_names)
    settings["resize"] = RESIZE_METHOD
    return Result(
        **msgspec.structs.asdict(outcome.training),
        **run_data.record(outcome.data, outcome.parent, folder, outcome.images),
        version=elastic_keras.__version__,
        settings=settings,
        conditions=outcome.conditions,
        source=_source(outcome.settings),
        test=outcome.test,
        warnings=recording.warnings,
        peak_rss_mb=round(boards.peak_rss_mb(), 1),
        update=outcome.update,
        federation=outcome.federation,
        telemetry=recording.monitor.summary(),
        tensor_names=outcome.tensor_names,
        plan=outcome.plan,
        doubted=outcome.doubts.worst,
    )


def _source(settings: Settings) -> Source:
    def from_anywhere(name: str | None) -> str | None:
        if not name or name == "digits":
            return name
        path = Path(name).expanduser()
        return str(path.resolve()) if path.exists() else name

    return Source(dataset=from_anywhere(settings.dataset), data_dir=from_anywhere(settings.data_dir))


def _hours_and_percent(result: Result) -> str:
    accuracy = result.test.metrics.get("accuracy")
    percent = float("nan") if accuracy is None else 100 * accuracy
    return f"{result.train_seconds / 3600}\n{percent}\n"


def _not_saved(error: OSError, outputs: Outputs) -> ElasticError:
    cause = f"Could not save {error.filename or outputs.folder}: {error.strerror or error}."
    if outputs.checkpoints.numbers():
        return ElasticError(
            f"{cause} The training is not lost: free some space or make the folder writable, and run again "
            "with --resume."
        )
    return ElasticError(f"{cause} Free some space or make the folder writable, and run again.")
