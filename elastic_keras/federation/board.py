"""A board's answers. Each request says all that it needs, so a board can start again at any stage."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras
import numpy as np

from elastic_keras.backbones.records import SOURCES, model_names
from elastic_keras.common import console
from elastic_keras.common.clock import PROFILING, TESTING, Clock
from elastic_keras.data import sources
from elastic_keras.data.examples import Dataset, Examples
from elastic_keras.data.splits import balanced_order, hold_out, related
from elastic_keras.data.targets import spelled_like
from elastic_keras.errors import DivergedError, ElasticError, some, warn
from elastic_keras.features.classifier import Classifier
from elastic_keras.federation import outcome
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.backbone import Backbone
from elastic_keras.federation.local_training import LocalTraining, exit_scores
from elastic_keras.federation.messages import Fields, Message
from elastic_keras.federation.shared_head import Local
from elastic_keras.heads.logistic import one_thread
from elastic_keras.recipes.fast.one_pass import HELD_OUT
from elastic_keras.runs import data as run_data
from elastic_keras.runs import scoring
from elastic_keras.runs.folder import Outputs
from elastic_keras.runs.settings import Settings
from elastic_keras.tasks.choice import TASKS

_HEAD_STAGES = {
    "moments": Local.moments,
    "trial sums": Local.trial_sums,
    "sums": Local.sums,
    "scores": Local.scores,
}
_WEIGHTS_HELD = 3


class Board:
    """`stated` has those of the model's flags that the user gave. The server's stand in for the others."""

    def __init__(
        self,
        name: str,
        settings: Settings,
        stated: Fields,
        data: Dataset,
        outputs: Outputs,
        folder: Path,
        clock: Clock,
    ) -> None:
        self.name, self._settings, self._stated, self._own = name, settings, stated, data
        self._outputs, self._folder, self._clock = outputs, folder, clock
        self._weights: dict[str, Message] = {"": Message({})}
        self._made: dict[str, tuple[object, Any]] = {}
        self._reported = 0.0
        self.result: dict[str, Any] | None = None

    def _once(self, what: str, key: object, make: Callable[[], Any]) -> Any:
        """It is made again only when its key changes."""
        if what not in self._made or self._made[what][0] != key:
            self._made.pop(what, None)
            self._made[what] = key, make()
        return self._made[what][1]

    def answer(self, request: Message) -> Fields:
        stage = request.text("stage", ("hello", *_HEAD_STAGES, "train", "judge", "test", "finish"))
        trains, start = stage not in ("hello", "test", "finish"), time.process_time()
        with self._clock.during(stage if trains else PROFILING if stage == "hello" else TESTING):
            found = self._hello(request) if stage == "hello" else self._work(stage, request)
        seconds, self._reported = self._clock() - self._reported, self._clock()
        spent = {"seconds": max(seconds, 0), "processor_seconds": trains * (time.process_time() - start)}
        return {**found, **spent, "pace": self._backbone.pace, "holds": list(self._weights)}

    def _hello(self, request: Message) -> Fields:
        flags: Fields = {
            "input_size": request.count("input_size", 1),
            "seed": request.count("seed", 0, 2**31),
        }
        if "model" not in self._stated and request.fields.get("model") not in model_names():
            raise ElasticError("The server's model is in a file. Copy that here, and give it as --model.")
        flags["model"] = self._stated.get("model", request.fields.get("model"))
        if flags["model"] == request.fields.get("model") and request.fields.get("weights") in (
            *SOURCES,
            "none",
        ):
            flags["weights"] = request.text("weights")
        flags.update(self._stated)
        self._backbone: Backbone = self._once(
            "backbone", flags, lambda: Backbone(replace(self._settings, **flags))
        )
        if request.fields.get("rounds"):
            self._training()
        console.say(f"Joining as {self.name}. Training starts when the other boards have come.")
        model = {"digest": self._backbone.digest, "input_size": self._backbone.settings.side}
        return {**Agreement.describing(self._own).fields(), **model}

    def _training(self) -> LocalTraining:
        return self._once("training", self._backbone, lambda: LocalTraining(self._backbone))

    def _work(self, stage: str, request: Message) -> Fields:
        if "backbone" not in self._made:
            raise ElasticError("The server has skipped its greeting. Join again.")
        agreement, backbone, name = Agreement.read(request), self._backbone, request.text("weights")
        self._weights[name] = weights = self._weights.pop(name, None) or outcome.weights_in(request)
        for old in [key for key in self._weights if key][:-_WEIGHTS_HELD]:
            del self._weights[old]
        backbone.use(weights.fields)
        view = backbone, agreement.classes, agreement.ranges
        data, fitted, held = self._once("data", view, lambda: self._data(agreement))
        if stage in _HEAD_STAGES:
            x, labels, rows = self._once("features", (view, name), lambda: self._features(fitted, held))
            with one_thread():
                return _HEAD_STAGES[stage](Local(x, labels, rows, backbone.taps.widths, agreement), request)
        if stage == "train":
            console.say(f"Round {request.count('round')}: training.")
            try:
                return self._training().train(request, weights, fitted, agreement)
            except DivergedError:
                warn("A round has diverged here, so this board sent no changes for it.")
                self._training().forget()
                return {"trained": [], "steps": 0}
        if stage == "judge":
            judges = held.subset(np.arange(len(held))[: request.count("most")])
            with one_thread():
                return exit_scores(backbone, weights, judges, agreement.outputs)

        model = outcome.classifier(backbone, request, agreement)
        test, logits = self._once(
            "test", (view, name, request.fields["kernel"].tobytes()), lambda: self._test(model, data)
        )
        if stage == "test":
            rows = balanced_order(test.strata, 0)[: request.count("most")]
            return {"scores": logits[rows], "labels": test.labels[rows]}
        summary = outcome.Summary.read(request)
        tested = scoring.scores(TASKS[data.task], data.class_names, summary.result.thresholds, test, logits)
        self.result = outcome.save(backbone, model, request, summary, tested, data, self._outputs)
        self.result["federation"] = {**self.result["federation"], "board": self.name}
        return {}

    def _data(self, agreement: Agreement) -> tuple[Dataset, Examples, Examples]:
        """In the agreed classes; and the two parts of its training images."""
        own = self._own
        own.train.ledger.ranges.update(agreement.ranges)
        data = sources.at_size(own, self._backbone.settings.side)
        unknown = sorted(set(spelled_like(own.class_names, agreement.classes)) - set(agreement.classes))
        if unknown and own.task != "regression":
            warn(f"The boards have agreed on their classes without {some(unknown)}, which is left out.")
        data = run_data.numbered_for(data, agreement.classes)
        if not len(data.train):
            raise ElasticError(
                "None of this board's photos is of an agreed class. Add them later with update."
            )
        fitted, held = hold_out(data.train, HELD_OUT, self._backbone.settings.seed, related(data.train))
        return data, fitted, held.subset(balanced_order(held.strata, 0))

    def _features(
        self, fitted: Examples, held: Examples
    ) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        examples, file, found = fitted + held, self._folder / "features", []
        file.unlink(missing_ok=True)
        with file.open("wb") as stream, console.progress("Features", len(examples), "image") as bar:
            for indices, x in self._backbone.features(examples):
                stream.write(x.tobytes())
                found.append(indices)
                bar.update(len(x))
        indices = np.concatenate(found)
        x = np.memmap(file, np.float32, "r", shape=(len(indices), self._backbone.width))
        rows = {
            "fitted": np.flatnonzero(indices < len(fitted)),
            "held": np.flatnonzero(indices >= len(fitted)),
        }
        return np.asarray(x), examples.labels[indices], rows

    def _test(self, model: keras.Model, data: Dataset) -> tuple[Examples, np.ndarray]:
        test = data.test or data.train.subset(np.empty(0, int))
        with test.ledger.lenient():
            indices, logits = Classifier(model, self._backbone.inputs, None, False)(test, "Testing")
        return test.subset(indices), logits.reshape(len(indices), len(data.class_names))
