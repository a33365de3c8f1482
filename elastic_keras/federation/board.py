"""A board's answers to the server."""

import hashlib
import time
import uuid
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np

from elastic_keras.backbones.records import SOURCES, model_names
from elastic_keras.common import console
from elastic_keras.common.clock import PROFILING, TESTING, Clock
from elastic_keras.data.examples import Dataset, Examples
from elastic_keras.data.families import relations
from elastic_keras.data.splits import balanced_order
from elastic_keras.errors import DivergedError, ElasticError, warn
from elastic_keras.federation import disclosure, messages, outcome, terms, wire
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.backbone import Backbone
from elastic_keras.federation.board_places import LocalPlaces
from elastic_keras.federation.disclosure import Disclosure
from elastic_keras.federation.exits import Exits
from elastic_keras.federation.feature_file import FeatureFile
from elastic_keras.federation.local_training import LocalTraining
from elastic_keras.federation.messages import PRETRAINED, Answer, Hello, Reply, Scores, Weights, Work
from elastic_keras.federation.photos import Parts, Photos, fingerprint
from elastic_keras.federation.place_backbone import PlaceBackbone, layout_of
from elastic_keras.heads.linear import Linear, one_thread
from elastic_keras.heads.tuning import Tuning
from elastic_keras.runs import scoring
from elastic_keras.runs.places import for_places
from elastic_keras.runs.pretrained import Pretrained
from elastic_keras.runs.saving import Outcome
from elastic_keras.runs.settings import Settings
from elastic_keras.session.session import Session
from elastic_keras.tasks import TASKS
from elastic_keras.tasks.heat import Heat

_WEIGHTS_HELD = 3
_OTHER_TASK = "its question is for another task"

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


class _Tested(NamedTuple):
    """The test photos that could be read, their outputs, and any heat maps."""

    examples: Examples
    logits: np.ndarray
    maps: list[Heat]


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
        self._as_read = data
        self.outcome: Outcome | None = None
        self._settings = settings
        self._model_flags = model_flags
        self._told = told
        self._folder = folder
        self._clock = clock
        self._reported = 0.0
        self._weights: dict[str, Weights] = {}
        self._backbone = _Latest[Backbone | PlaceBackbone]()
        self._training = _Latest[LocalTraining]()
        self._photos = _Latest[Photos]()
        self._features = _Latest[FeatureFile]()
        self._places = _Latest[LocalPlaces]()
        self._test = _Latest[_Tested]()

    @property
    def backbone(self) -> Backbone | PlaceBackbone:
        if not self._backbone.value:
            raise ElasticError("The server has skipped its greeting. Join again.")
        return self._backbone.value

    @property
    def _pooled(self) -> Backbone:
        if not isinstance(self.backbone, Backbone):
            raise wire.Refusal(_OTHER_TASK)
        return self.backbone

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
            pace=self._backbone.value.pace if self._backbone.value else 0.0,
            holds=list(self._weights),
        )

    def _greet(self, hello: Hello) -> messages.Greeting:
        settled = hello.terms or messages.Terms(self._as_read.task)
        states_task = bool(self._settings.task)
        data = self.data = terms.in_terms(self._as_read, settled, keeps_task=states_task)
        greeting = messages.Greeting(
            identity=self._identity(),
            weights_digest="",
            input_size=0,
            photos=Agreement.describing(data, data.train),
            test_digests=data.test.digests if data.test else [],
            states_task=states_task,
        )
        if data.task != settled.task:  # the server will say so
            return greeting
        if TASKS[data.task].method and not settled.layout:
            greeting.wish = self._wish(hello)
            console.say("Waiting for the other boards, to agree on the task and the size.")
            return greeting
        backbone = self._built(hello, settled)
        greeting.weights_digest = backbone.digest
        greeting.input_size = backbone.settings.side
        console.say(f"Joining as {self.name}. Training starts when the other boards have come.")
        return greeting

    def _flags(self, hello: Hello, model: str | None) -> dict[str, Any]:
        """For the server's `model`."""
        if "model" not in self._model_flags and model not in model_names():
            raise ElasticError("The server's model is in a file. Copy that here, and give it as --model.")
        flags: dict[str, Any] = {"model": model, "input_size": hello.input_size, "seed": hello.seed}
        flags.update(self._model_flags)
        if flags["model"] == model and hello.weights in (*SOURCES, "none"):
            flags.setdefault("weights", hello.weights)
        return flags

    def _wish(self, hello: Hello) -> messages.Layout:
        """What `train` would choose for these photos."""
        leeway = hello.leeway
        flags = self._flags(hello, leeway.model or hello.model)
        settings = replace(self._settings, **flags, budget=leeway.budget or None)
        any_size = leeway.any_size and "input_size" not in self._model_flags
        task = TASKS.of(self.data)
        pretrained = Pretrained.open(settings)
        return layout_of(for_places(pretrained, task, self.data.train, settings, Session(Clock()), any_size))

    def _built(self, hello: Hello, settled: messages.Terms) -> Backbone | PlaceBackbone:
        flags = self._flags(hello, hello.model)
        settings = replace(self._settings, **flags)
        if TASKS[settled.task].method:
            return self._backbone.get((flags, settled), lambda: PlaceBackbone(settings, settled))
        backbone = self._backbone.get(flags, lambda: Backbone(settings))
        if hello.has_rounds:
            self._local_training()
        return backbone

    def _identity(self) -> str:
        """Of the command, the photos and the network card, which a copy of the disk does not share."""
        folders = [Path(name).absolute() for name in (self._settings.dataset, self._settings.out) if name]
        return hashlib.sha256(
            ascii([folders, fingerprint(self._as_read), uuid.getnode()]).encode()
        ).hexdigest()

    def _local_training(self) -> LocalTraining:
        return self._training.get(self.backbone, lambda: LocalTraining(self._pooled))

    def _answer(self, work: Work) -> Answer:
        agreement = work.agreement
        agreement.check()
        if agreement.task_name != self.data.task:
            raise wire.Refusal(f"its task is {agreement.task_name}, and not {self.data.task}")
        weights = self._use(work.weights)
        photos = self._photos.get(
            (self.backbone, agreement.classes, agreement.normal, agreement.ranges),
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
        told.require_same("sums", (photos.digests[parts.both].tobytes(), len(parts.held)))
        if isinstance(question, messages.AskStatistics):
            return self._local_places(photos, parts, agreement).offer()
        if isinstance(question, messages.AskLeftOut):
            told.require_same("scores", question.about)
            with one_thread():
                return self._local_places(photos, parts, agreement).left_out(question)
        if isinstance(question, messages.AskToTrain):
            return self._train(question, agreement, photos.train.subset(parts.fitted), weights)
        if isinstance(question, messages.AskToJudge):
            judges = photos.train.subset(parts.held[: question.most])
            with one_thread():
                return _blurred(Exits(self._pooled, weights, agreement.outputs).scores(judges), photos)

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
        return self._features.get((photos, weights.name), lambda: FeatureFile(path, self._pooled, photos))

    def _local_places(self, photos: Photos, parts: Parts, agreement: Agreement) -> LocalPlaces:
        backbone = self.backbone
        if not isinstance(backbone, PlaceBackbone):
            raise wire.Refusal(_OTHER_TASK)
        train = photos.train.subset(np.sort(parts.both))
        return self._places.get(photos, lambda: LocalPlaces(backbone, agreement, train, self._told.fewest))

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
        self,
        head: Linear | None,
        tuning: Tuning | None,
        agreement: Agreement,
        test: Examples,
        weights: Weights,
    ) -> _Tested:
        def run() -> _Tested:
            classify = self.backbone.classifier(head, tuning, agreement)
            with test.ledger.lenient():
                indices, logits, maps = classify.with_maps(test, "Testing")
            shape = len(indices), *self.backbone.row_shape(agreement)
            return _Tested(test.subset(indices), logits.reshape(shape), maps)

        kernel = head.kernel.tobytes() if head else None
        return self._test.get((self._photos.value, test.names, weights.name, kernel), run)

    def _test_scores(
        self, question: messages.AskToTest, agreement: Agreement, photos: Photos, weights: Weights
    ) -> Scores:
        test, logits, _ = self._tested(
            question.head, question.tuning, agreement, photos.unmet_test(question.met), weights
        )
        rows = balanced_order(test.strata, 0)[: question.most]
        return Scores(logits[rows], test.labels[rows], groups=relations(test)[rows])

    def _finish(
        self, finish: messages.Finish, agreement: Agreement, photos: Photos, weights: Weights
    ) -> messages.Done:
        head, tuning = finish.head_and_tuning
        test, logits, maps = self._tested(
            head, tuning, agreement, photos.unmet_test(finish.trained_on), weights
        )
        task = agreement.finished_task
        scorecard = scoring.scorecard(
            task, agreement.classes, finish.training.thresholds, test, logits, dict(enumerate(maps))
        )
        is_trained = np.isin(photos.digests, finish.trained_on)
        if untrained := np.count_nonzero(~is_trained):
            warn(f"The model has not learnt from {untrained} of this board's training photos. {_why(finish)}")
        trained = photos.train.subset(np.flatnonzero(is_trained))
        data = replace(photos.data, train=trained, validation=None, test=test or None)
        self.outcome = outcome.of(self.backbone, finish, agreement, data, scorecard)
        if places := self._places.value:
            self.outcome = replace(self.outcome, doubts=places.doubts(finish.training.thresholds))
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
    if TASKS[photos.data.task].method:  # its logits are not one for each class
        return scores
    is_own = photos.data.counts(photos.train) > 0
    return msgspec.structs.replace(scores, logits=disclosure.blurred(scores.logits, is_own))
