"""What every finished run stores, however it was trained."""

from pathlib import Path
from typing import Any

import keras
from keras.src.saving import saving_lib

import elastic_keras
from elastic_keras.common.files import replacing
from elastic_keras.data.examples import Dataset
from elastic_keras.device import boards
from elastic_keras.errors import ElasticError
from elastic_keras.graph.modes import replaced
from elastic_keras.runs import data as run_data
from elastic_keras.runs.folder import Outputs
from elastic_keras.runs.kept import Kept
from elastic_keras.runs.results import FinishedRun
from elastic_keras.runs.settings import Settings


def save(model: keras.Model, kept: Kept | None, outputs: Outputs) -> None:
    path = outputs.folder
    try:
        for path in outputs.models:
            # Keras would put the whole file together in memory, and set the run's peak with it.
            with (
                replacing(path) as partial_file,
                replaced("is_memory_sufficient", [saving_lib], lambda *_: lambda _: False),
            ):
                model.save(partial_file)
        if kept and outputs.models:
            kept.write(path := outputs.folder)
    except OSError as error:
        sequel = "The training is not lost: free" if outputs.checkpoints.numbers() else "Free"
        raise ElasticError(
            f"Could not save {path}: {error.strerror or error}. {sequel} some space or make the folder "
            f"writable, and run again{' with --resume' * bool(outputs.checkpoints.numbers())}."
        ) from error


def facts(settings: Settings, data: Dataset, parent: FinishedRun | None, folder: Path) -> dict[str, Any]:
    """The result's fields about the process and the data. This writes splits.csv."""
    return {
        "peak_rss_mb": round(boards.peak_rss_mb(), 1),
        "version": elastic_keras.__version__,
        "source": _source(settings),
        **run_data.record(data, parent, folder),
    }


def _source(settings: Settings) -> dict[str, str | None]:
    """The data's flags, in a form that works from any folder."""
    flags = {"dataset": settings.dataset, "data_dir": settings.data_dir}
    paths = {name: Path(value).expanduser() for name, value in flags.items() if value and value != "digits"}
    return {**flags, **{name: str(path.resolve()) for name, path in paths.items() if path.exists()}}
