"""A board's answers to the server."""

import hashlib
import time
import uuid
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from elastic_keras.backbones.records import SOURCES, model_names
from elastic_keras.common import console
from elastic_keras.common.clock import PROFILING, TESTING, Clock
from elastic_keras.data.examples import Dataset, Examples
from elastic_keras.data.families import relations
from elastic_keras.data.splits import balanced_order
from elastic_keras.errors import DivergedError, ElasticError, warn
from elastic_keras.federation import disclosure, messages, outcome, wire
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.backbone import Backbone
from elastic_keras.federation.disclosure import Disclosure
from elastic_keras.federation.exits import Exits
from elastic_keras.federation.feature_file import FeatureFile
from elastic_keras.federation.local_training import LocalTraining
from elastic_keras.federation.messages import PRETRAINED, Answer, Hello, Reply, Scores, Weights, Work
from elastic_keras.federation.photos import Parts, Photos, fingerprint
from elastic_keras.heads.linear import Linear, one_thread
from elastic_keras.heads.tuning import Tuning
from elastic_keras.runs import scoring
from elastic_keras.runs.saving import Outcome
from elastic_keras.runs.settings import Settings
from elastic_keras.tasks import TASKS

_WEIGHTS_HELD = 3

Made = TypeVar("Made")


class _Latest(Generic[Made]):
    """Something dear, which is made again only when its key changes. The old one is dropped first."""

    def __init__(self) -> None:
        self._key: object = None
        self.value: Made | None = None

    def get(self, key: object, make: Callable[[], Made]) -> Made:
        if self.value is None or key != self._key:
            self.value = None
            self.value = make()
            self._key = key
        return self.value


class Board:
    """`model_flags` has those that the user gave. The server's stand in for the others.

    The board keeps its photos' features in `folder`. In the end it has an `outcome`.
    """

    def __init__(
        self,
        name: str,
        settings: Settings,
        model_flags: dict[str, Any],
        data: Dataset,
        told: Disclosure,
        folder: Path,
        clock: Clock,
    ) -> None:
        self.name = name
        self.data = data
        self.outcome: Outcome | None = None
        self._settings = settings
        self._model_flags = model_flags
        self._told = told
        self._folder = folder
        self._clock = clock
        self._reported = 0.0
        self._weights: dict[str, Weights] = {}
        self._backbone = _Latest[Backbone]()
        self._training = _Latest[LocalTraining]()
        self._photos = _Latest[Photos]()
        self._features = _Latest[FeatureFile]()
        self._test = _Latest[tuple[Examples, np.ndarray]]()

    @property
    def backbone(self) -> Backbone:
        if not self._backbone.value:
            raise ElasticError("The server has skipped its greeting. Join again.")
        return self._backbone.value

    def reply(self, request: Hello | Work) -> Reply:
        answer: Answer
        processor_seconds = 0.0
        if isinstance(request, Hello):
            with self._clock.during(PROFILING):
                answer = self._greet(request)
        elif isinstance(request.question, messages.AskToTest | messages.Finish):
            with self._clock.during(TESTING):
                answer = self._answer(request)
        else:
            start = time.process_time()
            with self._clock.during(request.stage):
                answer = self._answer(request)
            processor_seconds = time.process_time() - start
        seconds = max(self._clock() - self._reported, 0)
        self._reported += seconds
        return Reply(
            board=self.name,
            answer=answer,
            seconds=seconds,
            processor_seconds=processor_seconds,
            pace=self.backbone.pace,
            holds=list(self._weights),
        )

    def _greet(self, hello: Hello) -> messages.Greeting:
        if "model" not in self._model_flags and hello.model not in model_names():
            raise ElasticError("The server's model is in a file. Copy that here, and give it as --model.")
        flags: dict[str, Any] = {"model": hello.model, "input_size": hello.input_size, "seed": hello.seed}
        flags.update(self._model_flags)
        if flags["model"] == hello.model and hello.weights in (*SOURCES, "none"):
            flags.setdefault("weights", hello.weights)
        backbone = self._backbone.get(flags, lambda: Backbone(replace(self._settings, **flags)))
        if hello.has_rounds:
            self._local_training()
        console.say(f"Joining as {self.name}. Training starts when the other boards have come.")
        return messages.Greeting(
            identity=self._identity(),
            weights_digest=backbone.digest,
            input_size=backbone.settings.side,
            photos=Agreement.describing(self.data, self.data.train),
            test_digests=self.data.test.digests if self.data.test else [],
        )

    def _identity(self) -> str:
        """Of the command, the photos and the network card, which a copy of the disk does not share."""
        folders = [Path(name).absolute() for name in (self._settings.dataset, self._settings.out) if name]
        return hashlib.sha256(ascii([folders, fingerprint(self.data), uuid.getnode()]).encode()).hexdigest()

    def _local_training(self) -> LocalTraining:
        return self._training.get(self.backbone, lambda: LocalTraining(self.backbone))

    def _answer(self, work: Work) -> Answer:
        agreement = work.agreement
        agreement.check()
        if agreement.task_name != self.data.task:
            raise wire.Refusal(f"its task is {agreement.task_name}, and not {self.data.task}")
        weights = self._use(work.weights)
        photos = self._photos.get(
            (self.backbone, agreement.classes, agreement.ranges),
            lambda: Photos(self.data, agreement, self.backbone),
        )
        if isinstance(work.question, messages.Finish):
            return self._finish(work.question, agreement, photos, weights)
        self._told.count(work.stage)
        if isinstance(work.question, messages.AskToTest):
            return _blurred(self._test_scores(work.question, agreement, photos, weights), photos)
        return self._about_training_photos(work, photos, weights)

    def _about_training_photos(self, work: Work, photos: Photos, weights: Weights) -> Answer:
        question = work.question
        agreement = work.agreement
        told = self._told
        told.require_enough(len(set(photos.digests)), "of the classes that the boards have agreed on")
        if isinstance(question, messages.AskPattern):  # it comes before any photo is dealt to another board
            every = photos.parts([], told.fewest)
            features = self._feature_file(photos, weights)
            with one_thread():
                pattern = features.of(every, agreement).pattern(features.groups)
            return messages.LabelPattern(pattern, _counted(photos, every))

        parts = photos.parts(work.counted_elsewhere, told.fewest)
        if isinstance(question, messages.AskCount):
            return _counted(photos, parts)
        told.require_enough(len(parts.both), "that no other board has")
        told.require_same((photos.digests[parts.both].tobytes(), len(parts.held)))
        if isinstance(question, messages.AskToTrain):
            return self._train(question, agreement, photos.train.subset(parts.fitted), weights)
        if isinstance(question, messages.AskToJudge):
            judges = photos.train.subset(parts.held[: question.most])
            with one_thread():
                return _blurred(Exits(self.backbone, weights, agreement.outputs).scores(judges), photos)

        local = self._feature_file(photos, weights).of(parts, agreement)
        with one_thread():
            match question:
                case messages.AskTrialSums():
                    return local.trial_sums(question)
                case messages.AskSums():
                    return local.sums(question)
                case messages.AskScores():
                    return _blurred(local.scores(question), photos)
                case _:
                    return local.moments()

    def _use(self, sent: Weights) -> Weights:
        """Give the backbone these weights. They come without arrays if the board holds them."""
        weights = PRETRAINED
        if sent.name:
            weights = self._weights.pop(sent.name, sent)
            self._weights[sent.name] = weights
            for old in list(self._weights)[:-_WEIGHTS_HELD]:
                del self._weights[old]
        self.backbone.use(weights)
        return weights

    def _feature_file(self, photos: Photos, weights: Weights) -> FeatureFile:
        path = self._folder / "features"
        return self._features.get((photos, weights.name), lambda: FeatureFile(path, self.backbone, photos))

    def _train(
        self, question: messages.AskToTrain, agreement: Agreement, fitted: Examples, weights: Weights
    ) -> messages.Changes:
        console.say(f"Round {question.number}: training.")
        try:
            return self._local_training().train(question, weights, fitted, agreement)
        except DivergedError:
            warn("A round has diverged here, so this board sent no changes for it.")
            self._local_training().forget()
            return messages.Changes()

    def _tested(
        self, head: Linear, tuning: Tuning, agreement: Agreement, test: Examples, weights: Weights
    ) -> tuple[Examples, np.ndarray]:
        """Those that could be read, and their outputs."""

        def run() -> tuple[Examples, np.ndarray]:
            classify = outcome.classifier(self.backbone, head, tuning, agreement)
            with test.ledger.lenient():
                indices, logits = classify(test, "Testing")
            return test.subset(indices), logits.reshape(len(indices), agreement.outputs)

        return self._test.get((self._photos.value, test.names, weights.name, head.kernel.tobytes()), run)

    def _test_scores(
        self, question: messages.AskToTest, agreement: Agreement, photos: Photos, weights: Weights
    ) -> Scores:
        test, logits = self._tested(
            question.head, question.tuning, agreement, photos.unmet_test(question.met), weights
        )
        rows = balanced_order(test.strata, 0)[: question.most]
        return Scores(logits[rows], test.labels[rows], groups=relations(test)[rows])

    def _finish(
        self, finish: messages.Finish, agreement: Agreement, photos: Photos, weights: Weights
    ) -> messages.Done:
        test, logits = self._tested(
            finish.head.linear, finish.head.tuning, agreement, photos.unmet_test(finish.trained_on), weights
        )
        task = TASKS[agreement.task_name]
        scorecard = scoring.scorecard(task, agreement.classes, finish.training.thresholds, test, logits)
        is_trained = np.isin(photos.digests, finish.trained_on)
        if untrained := np.count_nonzero(~is_trained):
            warn(f"The model has not learnt from {untrained} of this board's training photos. {_why(finish)}")
        trained = photos.train.subset(np.flatnonzero(is_trained))
        data = replace(photos.data, train=trained, validation=None, test=test or None)
        self.outcome = outcome.of(self.backbone, finish, agreement, data, scorecard)
        return messages.Done()


def _why(finish: messages.Finish) -> str:
    notes = [
        note for row in finish.federation.boards if row.name == finish.federation.board for note in row.notes
    ]
    return console.printable(f"The server says that it {notes[-1]}.") if notes else "Add them with update."


def _counted(photos: Photos, parts: Parts) -> messages.Counted:
    counted = photos.train.subset(parts.both)
    described = Agreement.describing(photos.data, counted) if len(counted) else None
    return messages.Counted(described, sorted(counted.digests))


def _blurred(scores: Scores, photos: Photos) -> Scores:
    is_own = photos.data.counts(photos.train) > 0
    return msgspec.structs.replace(scores, logits=disclosure.blurred(scores.logits, is_own))
