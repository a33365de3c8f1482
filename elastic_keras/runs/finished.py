"""`--resume` on a run that has already finished."""

import warnings
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from elastic_keras.common import console
from elastic_keras.common.clock import Clock
from elastic_keras.data.examples import Dataset, Examples
from elastic_keras.data.known import EARLIER, TEST
from elastic_keras.errors import ElasticError, ElasticWarning, brief, some, warn
from elastic_keras.reports import places
from elastic_keras.runs import data as run_data
from elastic_keras.runs import identity
from elastic_keras.runs.folder import Outputs
from elastic_keras.runs.images import known_images
from elastic_keras.runs.results import IMAGES, Run, parent_of
from elastic_keras.runs.settings import Settings
from elastic_keras.tasks import TASKS


def reopen(settings: Settings, outputs: Outputs) -> Run:
    """The run, if it is the one that these settings and today's data ask for."""
    run = Run.open(outputs.folder)
    identity.refuse(identity.setting_differences(run.result.settings, settings), run.folder, "settings")
    for path in outputs.models:
        if not path.exists():
            raise ElasticError(
                f"{run.folder} has finished, but its model {path} is gone. Put it back, or remove the "
                "folder to train again."
            )
    data = _data_now(settings, run)
    if data and (changes := _changes(data, run)):
        raise ElasticError(
            f"{run.folder} has finished, and its data has changed since: {'; '.join(changes)}. To learn from "
            f"the data as it is now, train with another --out, or run: elastic-keras update {run.folder} "
            f"--dataset {settings.dataset}"
        )
    console.say(f"{run.folder} has already finished.")
    if not places.place_in(run.folder, places.REPORT).exists():
        from elastic_keras.reports.run_page import write_report  # it loads Matplotlib

        write_report(run.folder, run.result)
    return run


def _data_now(settings: Settings, run: Run) -> Dataset | None:
    """Photos may be deleted once they have been learnt from, so a data set that is gone is no error."""
    as_then = replace(run.settings, dataset=settings.dataset, data_dir=settings.data_dir)
    try:
        with console.verbosity(False), warnings.catch_warnings():
            warnings.simplefilter("ignore", ElasticWarning)  # the run has given them
            data = run_data.load(as_then, parent_of(settings), Clock())
    except ElasticError as error:
        warn(f"Could not check whether the data has changed: {brief(error)}")
        return None
    # Some files prove unreadable only when they are decoded, so those that did are tried again.
    suspects = {Path(name).name for name in run.result.skipped_files}
    examples = data.whole()
    examples = examples.where([Path(name).name in suspects for name in examples.names])
    with examples.ledger.lenient():
        for _ in examples.batches(range(len(examples)), 1):
            pass
    return data.map(Examples.without_unreadable)


def _changes(data: Dataset, run: Run) -> list[str]:
    """Images go by their content, so they may have moved or been renamed."""
    known = known_images(run)
    known = known.where(known.roles != EARLIER)
    now = data.whole()
    labels_then = _labels(known.examples, run.result.task, run.result.class_names)
    labels_now = _labels(now, data.task, data.class_names)
    name_of = dict(zip(now.digests, now.names, strict=True))
    common = [digest for digest in labels_now if digest in labels_then]
    found = {"have another label": [name_of[d] for d in common if labels_now[d] != labels_then[d]]}
    if not (run.folder / IMAGES).exists():
        return [*_in_words(found), *_changed_counts(now, run)]

    tested_then = set(known.having(TEST).digests)
    tested_now = set(data.test.digests if data.test else ())
    old_name_of = dict(zip(known.examples.digests, known.examples.names, strict=True))
    found["are new or altered"] = [name_of[d] for d in labels_now if d not in labels_then]
    found["are gone or altered"] = [old_name_of[d] for d in labels_then if d not in labels_now]
    if not data.has_made_test_split:
        found["are in another split"] = [
            name_of[d] for d in common if (d in tested_now) != (d in tested_then)
        ]
    return _in_words(found)


def _labels(examples: Examples, task: str, class_names: list[str]) -> dict[str, set[str]]:
    """By digest. Copies of one file may differ in their labels."""
    found = defaultdict(set)
    for digest, text in zip(examples.digests, TASKS[task].texts(examples.labels, class_names), strict=True):
        found[digest].add(text)
    return found


def _in_words(found: dict[str, list[str]]) -> list[str]:
    return [f"{len(names)} image(s) {what} ({some(names, 2)})" for what, names in found.items() if names]


def _changed_counts(now: Examples, run: Run) -> list[str]:
    """An earlier release kept less of its images, and may have thinned them in another way."""
    result = run.result
    if run.settings.max_per_class:
        return []
    then = result.train_examples + result.validation_examples + result.test.examples
    if len(now) != then:
        return [f"it had {then} images, and has {len(now)} now"]
    trained_on = run.trained_on
    altered = sum(digest not in trained_on for digest in now.digests) - result.test.examples
    return [f"{altered} image(s) are new or altered"] if trained_on and altered > 0 else []
