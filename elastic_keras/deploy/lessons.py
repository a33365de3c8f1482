"""What an inspection model has learnt from, for an export that must solve its head again."""

from dataclasses import dataclass, replace

import numpy as np

from elastic_keras.data import survey
from elastic_keras.data.examples import Dataset, Examples
from elastic_keras.data.known import TAUGHT, TRAIN, at_hand
from elastic_keras.data.readers.entry import restore
from elastic_keras.errors import ElasticError, warn
from elastic_keras.recipes.places.method import method_of
from elastic_keras.runs.images import known_images
from elastic_keras.runs.places_file import PlacesFile
from elastic_keras.runs.results import Run
from elastic_keras.runs.sample import read_sample
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.task import Task

_MOST_MISSING = 0.1


@dataclass(frozen=True, eq=False)
class Lessons:
    """The `task` has the user's wish for the threshold.

    Of the `images`, the run `has_learnt` all but those that it set aside. Those that a user `has_picked`
    as its mistakes did not set its threshold.
    """

    task: Task
    images: Examples
    has_learnt: np.ndarray
    has_picked: np.ndarray

    @classmethod
    def of(cls, run: Run, elsewhere: Examples | None) -> "Lessons":
        """Images that have moved may be among those `elsewhere`."""
        task = TASKS.of(run.result).for_rates(run.settings.miss_rate, run.settings.false_alarms)
        method = method_of(task)
        learnt = PlacesFile.read(run).learnt
        given = set(learnt.digests)
        trusted = given - set(method.set_aside(learnt.statistics))
        typical = method.solve(learnt.statistics, task, len(run.result.class_names)).held_out.examples

        known = known_images(run).having(TRAIN, TAUGHT)
        known = known.where([digest in given for digest in known.digests])
        sample = read_sample(run)
        images = sample or _found_again(known, elsewhere)
        _check_count(run, len(images), len(known), is_random=sample is not None)
        has_learnt = np.isin(images.digests, list(trusted))
        return cls(task, images, has_learnt, has_learnt & ~np.isin(images.digests, typical))


def _found_again(known: Examples, elsewhere: Examples | None) -> Examples:
    restore(known.names)
    is_found = at_hand(known)
    loaders = list(known.loaders)
    if elsewhere:
        files = survey.surveyed(Dataset([], elsewhere, None, None), known.ledger.ranges).train
        loader_of = dict(zip(files.digests, files.loaders, strict=True))
        for index, digest in enumerate(known.digests):
            if digest in loader_of:
                loaders[index] = loader_of[digest]
                is_found[index] = True
    return replace(known, loaders=loaders).where(is_found)


def _check_count(run: Run, found: int, wanted: int, is_random: bool) -> None:
    """Good parts like the missing ones would raise alarms. An update's few may be all of their kind."""
    if found >= wanted > 0:
        return
    is_enough = is_random or found >= (1 - _MOST_MISSING) * wanted > 0
    if run.result.update or not is_enough:
        fix = "" if is_random else "Give the folder that has them as --images. Or: "
        raise ElasticError(
            f"In integers, an inspection model must learn from its images again, and {run.folder} has only "
            f"{found} of its {wanted} at hand. {fix}Use --quantize float16, which needs none of them."
        )
    warn(f"The export learns from only {found} of the run's {wanted} images, so it may miss more faults.")
