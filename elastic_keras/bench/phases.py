"""Run the benchmark: load, train, serve twice, score, and serve concurrently, for each use case."""

import shutil
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from elastic_keras.bench.score import mean_stages
from elastic_keras.bench.workload import Part, prepare, timed
from elastic_keras.common import console
from elastic_keras.common.clock import PROFILING, START_UP, Clock
from elastic_keras.common.files import scratch_folder
from elastic_keras.common.units import format_duration
from elastic_keras.data.examples import Examples
from elastic_keras.data.pipeline import run_padded
from elastic_keras.device import boards
from elastic_keras.device.monitor import Monitor
from elastic_keras.features.keras_extractors import InPlaceExtractor
from elastic_keras.graph.head import head_layer, install
from elastic_keras.graph.modes import preserved
from elastic_keras.heads import logistic
from elastic_keras.planning.planner import Costs
from elastic_keras.profiling.profiler import forms_of
from elastic_keras.profiling.steps import inference
from elastic_keras.recipes import assembly
from elastic_keras.recipes.problem import Problem
from elastic_keras.records.bench import Bench, Preprocessing, Repeat, Stages, UseCase, Workload
from elastic_keras.runs.pretrained import Pretrained
from elastic_keras.runs.settings import Settings
from elastic_keras.session.session import Session
from elastic_keras.tasks.multiclass import MULTICLASS

_SCHEMES = {"elastic": "elastic_training", "full": "full_training"}
# Of our own full step. A fixed rho would not do, as the faster kernels alone can meet it on small images.
_ELASTIC_SHARE = 0.5
_HEAD_PENALTY = 1e-2
_THREAD_ROUNDS = 5


@dataclass(frozen=True)
class Request:
    """What the flags of `bench` ask for, beside the data and the model."""

    use_cases: list[str]
    scale: float
    repeats: int
    streams: int
    threads: int
    price: float | None


class Benchmark:
    def __init__(self, settings: Settings, request: Request, folder: Path, monitor: Monitor) -> None:
        self._request = request
        self._folder = folder
        self._monitor = monitor
        pretrained = Pretrained.open(settings)
        batch_size = settings.training_batch_size(3 * pretrained.side**2)
        self._settings = replace(settings, input_size=pretrained.side, batch_size=batch_size, augment="none")
        classes, self._input = prepare(settings.dataset, settings.data_dir, request.scale, folder / "input")
        self._network = pretrained.in_keras(list(map(str, range(classes))), self._settings)
        self._anatomy = self._network.anatomy
        monitor.enter(PROFILING)
        self.profile = self._problem(Examples([], [], np.zeros(0, int))).profile()
        monitor.enter(START_UP)
        self._serve = inference(self._anatomy.model, forms_of(self.profile), self.profile.conditions.xla)
        self._classify(self._input["serve"])  # serving is timed without its one trace

    @property
    def workload(self) -> Workload:
        settings = self._settings
        assert settings.num_epochs
        return Workload(
            dataset=Path(settings.dataset).absolute().name,
            model=Path(settings.model).name,
            input_size=settings.side,
            batch_size=self._anatomy.batch_size,
            epochs=settings.num_epochs,
            scale_factor=self._request.scale,
            images={name: len(part.files) for name, part in self._input.items()},
            use_cases=self._request.use_cases,
            streams=self._request.streams,
        )

    def repeat(self) -> Repeat:
        """One pass through all the phases."""
        self._monitor.enter("load")
        start = time.perf_counter()
        parts = {name: part.copied_to(self._folder / "loaded" / name) for name, part in self._input.items()}
        load_seconds = time.perf_counter() - start
        use_cases = {}
        for name in self._request.use_cases:
            with preserved(self._anatomy.model.variables):
                use_cases[name] = self._use_case(name, parts)
        self._monitor.enter(START_UP)
        shutil.rmtree(self._folder / "loaded")
        return Repeat(use_cases=use_cases, load=load_seconds)

    def _use_case(self, name: str, parts: dict[str, Part]) -> UseCase:
        self._monitor.enter(f"{name}: train")
        pixels, training = parts["train"].pixels(self._settings.side, self._request.threads)
        with timed(training, "compute"), console.verbosity(False):
            self._train(name, Examples.from_arrays(pixels, parts["train"].labels))
        self._monitor.enter(f"{name}: serve")
        _, first_serving = self._classify(parts["serve"])
        _, second_serving = self._classify(parts["serve"])
        self._monitor.enter(f"{name}: score")
        answers, scoring = self._classify(parts["score"])
        self._monitor.enter(f"{name}: throughput")
        start = time.perf_counter()
        with ThreadPoolExecutor(self._request.streams) as pool:
            streams = list(pool.map(self._classify, [parts["serve"]] * self._request.streams))
        throughput = time.perf_counter() - start
        return UseCase(
            train=training,
            serve_1=first_serving,
            serve_2=second_serving,
            score=scoring,
            accuracy=float(np.mean(answers == parts["score"].labels)),
            throughput=throughput,
            streams=mean_stages([stages for _, stages in streams]),
        )

    def _problem(self, examples: Examples) -> Problem:
        """With the whole model, which the paper's recipe would shorten if it were the one to prepare it."""
        return assembly.prepare(self._network, (examples, None), MULTICLASS, self._settings, Session(Clock()))

    def _train(self, use_case: str, examples: Examples) -> None:
        """A fixed amount of work. A recipe that fills a budget would take the same time on any device."""
        if use_case == "head":
            self._fit_head(examples)
            return
        full_step = Costs.of(self.profile, ("fused_adam",)).full
        rho = min(_ELASTIC_SHARE * full_step / self.profile.yardstick(("adam",)), 1)
        scheme = _SCHEMES[use_case]
        options = replace(self._settings, recipe="paper", train_type=scheme, optimizer="adam", rho=rho)
        assembly.train(replace(self._problem(examples), options=options))

    def _fit_head(self, examples: Examples) -> None:
        extractor = InPlaceExtractor(self._anatomy, self._anatomy.inputs, self.profile.conditions.xla)
        found, features = extractor.through().read(examples, np.arange(len(examples)), "Features")
        outputs = self._network.outline.outputs
        head = logistic.fit(MULTICLASS, features, examples.labels[found], outputs, _HEAD_PENALTY)
        install(head, head_layer(self._anatomy))

    def _classify(self, part: Part) -> tuple[np.ndarray, Stages]:
        pixels, stages = part.pixels(self._settings.side, self._request.threads)
        inputs = self._anatomy.inputs
        with timed(stages, "compute"):
            batches = np.split(pixels, range(inputs.shape[0], len(pixels), inputs.shape[0]))
            answers = np.concatenate([run_padded(self._serve, x, inputs).argmax(axis=1) for x in batches])
        return answers, stages

    def preprocessing_by_threads(self) -> Preprocessing:
        """The training images, on one thread and on all, in turns."""
        most = self._request.threads
        times: dict[int, list[float]] = {1: [], most: []}
        for _ in range(_THREAD_ROUNDS):
            for threads, seconds in times.items():
                _, stages = self._input["train"].pixels(self._settings.side, threads)
                seconds.append(stages["preprocessing"])
        alone = statistics.median(times[1])
        parallel = statistics.median(times[most])
        return Preprocessing(threads=most, one_thread=alone, parallel=parallel, speed_up=alone / parallel)


def run_benchmark(settings: Settings, request: Request) -> Bench:
    with Monitor(settings.watts) as monitor, tempfile.TemporaryDirectory(dir=scratch_folder()) as folder:
        benchmark = Benchmark(settings, request, Path(folder), monitor)
        repeats = []
        for number in range(1, request.repeats + 1):
            start = time.perf_counter()
            repeats.append(benchmark.repeat())
            seconds = time.perf_counter() - start
            console.say(f"Repeat {number} of {request.repeats} took {format_duration(seconds)}.")
        preprocessing = benchmark.preprocessing_by_threads()
    monitor.warn_of_trouble()
    return Bench(
        price=request.price,
        device=benchmark.profile.conditions.device,
        workload=benchmark.workload,
        preprocessing=preprocessing,
        peak_rss_mb=round(boards.peak_rss_mb(), 1),
        repeats=repeats,
        telemetry=monitor.summary(),
    )
