"""Run the benchmark: load, train, serve twice, score, and serve concurrently, for each use case."""

import shutil
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from elastic_keras.bench.workload import Part, Stages, prepare, timed
from elastic_keras.common import console
from elastic_keras.common.clock import PROFILING, START_UP, Clock
from elastic_keras.common.files import scratch_folder
from elastic_keras.common.units import format_duration
from elastic_keras.data.examples import Examples
from elastic_keras.data.pipeline import run_padded
from elastic_keras.device import boards
from elastic_keras.device.monitor import Monitor
from elastic_keras.graph.head import install
from elastic_keras.graph.modes import preserved
from elastic_keras.heads.logistic import DEFAULT_PENALTY
from elastic_keras.planning.planner import Costs
from elastic_keras.profiling.profiler import forms_of
from elastic_keras.profiling.steps import inference
from elastic_keras.recipes import assembly
from elastic_keras.recipes.in_place.job import Job
from elastic_keras.recipes.options import Techniques
from elastic_keras.runs.model import build, open_own_model
from elastic_keras.runs.settings import Settings
from elastic_keras.session.session import Session
from elastic_keras.tasks.multiclass import MULTICLASS

_SCHEMES = {"elastic": "elastic_training", "full": "full_training"}
# Of our own full step. A fixed rho would not do, as the faster kernels alone can meet it on small images.
_ELASTIC_SHARE = 0.5
_THREAD_ROUNDS = 5


@dataclass(frozen=True)
class Shape:
    """What the flags of `bench` ask for, beside the data and the model."""

    use_cases: list[str]
    scale: float
    repeats: int
    streams: int
    threads: int


class Benchmark:
    def __init__(self, settings: Settings, shape: Shape, folder: Path, monitor: Monitor) -> None:
        self._shape, self._folder, self._monitor = shape, folder, monitor
        settings, own = open_own_model(settings)
        classes, self._input = prepare(settings.dataset, settings.data_dir, shape.scale, folder / "input")
        model, example, _ = build(settings, own, list(map(str, range(classes))), settings.weights)
        self.settings = settings = replace(
            settings, batch_size=settings.training_batch_size(3 * settings.side**2)
        )
        no_data_yet = Examples([], [], np.zeros(0, int)), None
        common = MULTICLASS, settings, Session(Clock())
        self._problem = assembly.prepare(
            model,
            example,
            no_data_yet,
            *common,
            record=settings.record,
            variant=Techniques(augmentation=False),
        )
        monitor.enter(PROFILING)
        self._anatomy, self.profile = self._problem.anatomy, self._problem.profile()
        monitor.enter(START_UP)
        self._serve = inference(self._anatomy.model, forms_of(self.profile), self.profile.conditions.xla)
        self._classify(self._input["serve"], {})  # serving is timed without its one trace

    @property
    def images(self) -> dict[str, int]:
        return {name: len(part.files) for name, part in self._input.items()}

    def repeat(self) -> dict[str, Any]:
        """Seconds for one pass through all the phases."""
        self._monitor.enter("load")
        found: dict[str, Any] = {"use_cases": {}}
        with timed(found, "load"):
            parts = {
                name: part.copied_to(self._folder / "loaded" / name) for name, part in self._input.items()
            }
        for use_case in self._shape.use_cases:
            with preserved(self._anatomy.model.variables):
                found["use_cases"][use_case] = self._use_case(use_case, parts)
        self._monitor.enter(START_UP)
        shutil.rmtree(self._folder / "loaded")
        return found

    def _use_case(self, name: str, parts: dict[str, Part]) -> dict[str, Any]:
        found: dict[str, Any] = {phase: {} for phase in ("train", "serve_1", "serve_2", "score")}
        self._monitor.enter(f"{name}: train")
        pixels = parts["train"].pixels(self.settings.side, self._shape.threads, found["train"])
        with timed(found["train"], "compute"), console.verbosity(False):
            self._train(name, Examples.from_arrays(pixels, parts["train"].labels))
        self._monitor.enter(f"{name}: serve")
        for phase in ("serve_1", "serve_2"):
            self._classify(parts["serve"], found[phase])
        self._monitor.enter(f"{name}: score")
        found["accuracy"] = float(
            np.mean(self._classify(parts["score"], found["score"]) == parts["score"].labels)
        )

        self._monitor.enter(f"{name}: throughput")
        streams: list[Stages] = [{} for _ in range(self._shape.streams)]
        with timed(found, "throughput"), ThreadPoolExecutor(len(streams)) as pool:
            list(pool.map(self._classify, [parts["serve"]] * len(streams), streams))
        found["streams"] = {
            stage: statistics.mean(stream[stage] for stream in streams) for stage in streams[0]
        }
        return found

    def _train(self, use_case: str, examples: Examples) -> None:
        """A fixed amount of work. A recipe that fills a budget would take the same time on any device."""
        problem, profile = replace(self._problem, train=examples, session=Session(Clock())), self.profile
        if use_case == "head":
            job = Job(problem)
            features = job.passes.first(np.arange(len(examples))).final
            install(job.regression().fit(features, job.examples.labels, DEFAULT_PENALTY), job.layer)
        else:
            rho = _ELASTIC_SHARE * Costs.of(profile, ("fused_adam",)).full / profile.yardstick(("adam",))
            options = replace(self.settings, recipe="paper", train_type=_SCHEMES[use_case], optimizer="adam")
            assembly.train(replace(problem, options=replace(options, rho=min(rho, 1))))

    def _classify(self, part: Part, stages: Stages) -> np.ndarray:
        pixels, inputs = part.pixels(self.settings.side, self._shape.threads, stages), self._anatomy.inputs
        with timed(stages, "compute"):
            batches = np.split(pixels, range(inputs.shape[0], len(pixels), inputs.shape[0]))
            return np.concatenate([run_padded(self._serve, x, inputs).argmax(axis=1) for x in batches])

    def preprocessing_by_threads(self) -> dict[str, Any]:
        """The training images, on one thread and on all, in turns."""
        times: dict[int, list[float]] = {1: [], self._shape.threads: []}
        for _ in range(_THREAD_ROUNDS):
            for threads, seconds in times.items():
                stages: Stages = {}
                self._input["train"].pixels(self.settings.side, threads, stages)
                seconds.append(stages["preprocessing"])
        one, many = statistics.median(times[1]), statistics.median(times[self._shape.threads])
        return {"threads": self._shape.threads, "one_thread": one, "parallel": many, "speed_up": one / many}


def run_benchmark(settings: Settings, shape: Shape) -> dict[str, Any]:
    """The measurements, as bench.json holds them."""
    with Monitor(settings.watts) as monitor, tempfile.TemporaryDirectory(dir=scratch_folder()) as folder:
        benchmark = Benchmark(settings, shape, Path(folder), monitor)
        repeats = []
        for number in range(1, shape.repeats + 1):
            start = time.perf_counter()
            repeats.append(benchmark.repeat())
            console.say(
                f"Repeat {number} of {shape.repeats} took {format_duration(time.perf_counter() - start)}."
            )
        preprocessing = benchmark.preprocessing_by_threads()
    monitor.warn_of_trouble()
    settings = benchmark.settings
    return {
        "device": benchmark.profile.conditions.device,
        "workload": {
            "dataset": Path(settings.dataset).absolute().name,
            "model": Path(settings.model).name,
            "input_size": settings.side,
            "batch_size": settings.batch_size,
            "epochs": settings.num_epochs,
            "scale_factor": shape.scale,
            "images": benchmark.images,
            "use_cases": shape.use_cases,
            "streams": shape.streams,
        },
        "preprocessing": preprocessing,
        "peak_rss_mb": round(boards.peak_rss_mb(), 1),
        "repeats": repeats,
        "telemetry": monitor.summary(),
    }
