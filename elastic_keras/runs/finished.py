"""`--resume` on a run that has already finished."""

from elastic_keras.common import console
from elastic_keras.errors import ElasticError
from elastic_keras.reports import places
from elastic_keras.runs import identity
from elastic_keras.runs.folder import Outputs
from elastic_keras.runs.results import Run
from elastic_keras.runs.settings import Settings


def reopen(settings: Settings, outputs: Outputs) -> Run:
    """The run, if it is the one that these settings ask for."""
    run = Run.open(outputs.folder)
    identity.refuse(identity.setting_differences(run.result.settings, settings), run.folder, "settings")
    for path in outputs.models:
        if not path.exists():
            raise ElasticError(
                f"{run.folder} has finished, but its model {path} is gone. Put it back, or remove the "
                "folder to train again."
            )
    console.say(f"{run.folder} has already finished.")
    write_missing_report(run)
    return run


def write_missing_report(run: Run) -> None:
    if not places.place_in(run.folder, places.REPORT).exists():
        from elastic_keras.reports.run_page import write_report  # it loads Matplotlib

        write_report(run.folder, run.result)
