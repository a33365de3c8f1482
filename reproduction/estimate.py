"""How long runs of the paper recipe will take on this device, from its profiles."""

import math
from dataclasses import replace
from functools import cache

from elastic_keras.data import sources
from elastic_keras.engine.policies import make_policy
from elastic_keras.planning.profiles import Profile
from elastic_keras.planning.schemes import find_scheme
from elastic_keras.recipes.options import PAPER_EPOCHS, PAPER_RHO
from elastic_keras.recipes.paper import make_optimizer, planned_step_seconds
from elastic_keras.runs.pretrained import Pretrained
from elastic_keras.runs.settings import Settings

# Starting a run and tracing its steps, in units of the time to trace the model's forward pass.
_START_UP_TRACES = 30


def estimate(runs: list[Settings]) -> list[tuple[float, Profile]]:
    """Seconds for each run, testing included, and its profile, which is made if there is none.

    It opens every data set and fetches every set of weights, so a missing one fails now and not in two days.
    """

    @cache
    def sizes(dataset: str, data_dir: str | None, size: int, max_per_class: int | None) -> tuple[int, int]:
        data = sources.load(dataset, data_dir, size, max_per_class)
        return len(data.train) + len(data.validation or ()), len(data.test or ())

    counts = [sizes(s.dataset, s.data_dir, s.side, s.max_per_class) for s in runs]
    by_model = {settings.model: settings for settings in runs}
    networks = {model: Pretrained.open(its).in_keras(options=its) for model, its in by_model.items()}
    found = []
    for settings, (train, test) in zip(runs, counts, strict=True):
        anatomy = networks[settings.model].anatomy
        profiler = networks[settings.model].profiler
        epochs = settings.num_epochs or PAPER_EPOCHS
        profile = replace(profiler, kernels=settings.kernels).obtain(anatomy, settings.yardstick_batch_size)
        optimizer = make_optimizer(settings, 1.0, 1)
        policy = make_policy(
            find_scheme(settings.train_type), anatomy, settings.rho or PAPER_RHO, optimizer, profile
        )
        tests = math.ceil(epochs / settings.test_every) if settings.test_every else 1
        seconds = epochs * math.ceil(train / anatomy.batch_size) * planned_step_seconds(policy)
        seconds += tests * math.ceil(test / anatomy.batch_size) * profile.measured("inference")
        found.append((seconds + _START_UP_TRACES * anatomy.trace_seconds, profile))
    return found
