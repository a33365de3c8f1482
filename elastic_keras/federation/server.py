"""The server's stages: gather the boards, agree, climb the ladder, test, and hand the model out.

A checkpoint follows each stage and each round. A resumed server starts from the top, and finds what is done.
"""

import math

from msgspec.structs import replace

from elastic_keras.backbones.records import SOURCES, model_names
from elastic_keras.common import console
from elastic_keras.common.clock import TESTING, Clock
from elastic_keras.common.units import format_duration
from elastic_keras.data.examples import Dataset, Examples
from elastic_keras.errors import ElasticError
from elastic_keras.federation import outcome, scored
from elastic_keras.federation.agreement import MOST_EXAMPLES, Agreement
from elastic_keras.federation.backbone import Backbone, tensor_key
from elastic_keras.federation.enrolment import Enrolment
from elastic_keras.federation.messages import (
    PRETRAINED,
    AskToTest,
    Done,
    Finish,
    Greeting,
    Hello,
    Scores,
    Weights,
    Work,
)
from elastic_keras.federation.progress import Progress
from elastic_keras.federation.roster import Member, Roster, none_answered
from elastic_keras.federation.scored import ScoresByBoard
from elastic_keras.federation.sent_head import SentHead
from elastic_keras.federation.shared_head import AT_ONCE
from elastic_keras.federation.site import ManyBoards
from elastic_keras.federation.wire import Refusal
from elastic_keras.heads.head import Head
from elastic_keras.planning import estimates
from elastic_keras.recipes import ladder
from elastic_keras.recipes.assembly import note_time, warn_if_late
from elastic_keras.recipes.options import PAPER_BATCH_SIZE, PAPER_EPOCHS
from elastic_keras.records.federation import Federation
from elastic_keras.records.training import Depth
from elastic_keras.runs import identity
from elastic_keras.runs.folder import Outputs
from elastic_keras.runs.saving import Outcome
from elastic_keras.tasks import TASKS

_PART = "federation"  # of a checkpoint
_TESTED = 2**23  # test scores, over all the outputs and all the boards


class Server:
    def __init__(self, backbone: Backbone, outputs: Outputs, clock: Clock, most_rounds: int) -> None:
        self._backbone = backbone
        self._settings = backbone.settings
        self._clock = clock
        self._most_rounds = most_rounds
        self._checkpoints = outputs.checkpoints
        self._progress = self._resumed(outputs) or Progress(weights_digest=backbone.digest)
        agreement = self._progress.agreement
        self._task_name = agreement.task_name if agreement else self._settings.task

    def _resumed(self, outputs: Outputs) -> Progress | None:
        found = self._checkpoints.read() if self._settings.resume else None
        if not found:
            return None
        if _PART not in found.parts:
            raise ElasticError(f"{outputs.folder} holds an unfinished run of train. Choose another --out.")
        progress = Progress.restored(found.parts[_PART], self._backbone.taps.widths)
        differences = identity.setting_differences(found.parts[identity.PART]["settings"], self._settings)
        if progress.weights_digest != self._backbone.digest:
            differences.append("the weights have changed")
        identity.refuse(differences, outputs.folder, "settings")
        self._clock.add(progress.phases)
        console.say(f"Resuming {outputs.folder}, after {format_duration(self._clock())} of training.")
        return progress

    def _save(self) -> None:
        self._progress.phases = self._clock.training_phases()
        own = {"settings": self._settings.recorded()}
        self._checkpoints.write({identity.PART: own, _PART: self._progress.saved()})

    def hello(self) -> Hello:
        settings = self._settings
        weights = settings.recorded()["weights"]
        return Hello(
            model=settings.model if settings.model in model_names() else None,
            weights=weights if weights in (*SOURCES, "none") else None,
            input_size=settings.side,
            seed=settings.seed,
            has_rounds=bool(settings.budget),
        )

    def admit(self, greeting: Greeting) -> None:
        """Without `--task`, the first board sets it."""
        if greeting.input_size != self._settings.side:
            raise Refusal(
                f"its input size is {greeting.input_size}, and not {self._settings.side}. "
                "Give both the same --input_size"
            )
        if greeting.weights_digest != self._backbone.digest:
            raise Refusal("its weights are not the server's. Give both the same --model and --weights")
        greeting.photos.check(MOST_EXAMPLES)
        self._task_name = self._task_name or greeting.photos.task_name
        if greeting.photos.task_name != self._task_name:
            raise Refusal(
                f"its task is {greeting.photos.task_name}, and not {self._task_name}. "
                "Give all the same --task"
            )

    def run(self, roster: Roster, boards: int) -> Outcome:
        progress = self._progress
        roster.rows = progress.rows
        roster.identities = progress.identities
        roster.gather(boards, needs_any=not progress.tested)
        self._clock.enter("head")
        enrolment = Enrolment(roster, progress, self._backbone.width)
        if not progress.agreement:
            enrolment.agree(self._settings.balance)
            self._save()
        site = ManyBoards(self._backbone, enrolment, progress, self._clock, self._most_rounds, self._save)
        ladder.climb(site, progress, progress.verdicts)
        self._save()
        self._clock.enter(TESTING)
        enrolment.admit_newcomers()
        return self._finish(roster, enrolment)

    def _finish(self, roster: Roster, enrolment: Enrolment) -> Outcome:
        progress = self._progress
        agreement = enrolment.agreement
        task = TASKS[agreement.task_name]
        head = progress.head
        assert head
        weights = progress.trained_weights or PRETRAINED
        origin = progress.origin
        trained_on = enrolment.digests_of(origin.boards) if origin.digests is None else set(origin.digests)
        if progress.trained_weights:
            trained_on |= progress.digests_in_rounds
        if not progress.tested:
            progress.tested = self._test(roster, enrolment, head, weights, trained_on)
            self._save()
        for name, row in progress.rows.items():
            row.in_head = name in origin.boards
            if (scores := progress.tested.get(name)) and len(scores.labels):
                row.test_examples = len(scores.labels)
                row.test_accuracy = task.main_score(scores.logits, scores.labels)

        self._conclude(head, agreement, weights)
        finish = Finish(
            head=SentHead.of(head, agreement.task, origin.counts),
            trained_on=sorted(trained_on),
            training=progress.training,
            federation=Federation(
                boards=[progress.rows[n] for n in sorted(progress.rows)], rounds=progress.rounds
            ),
            budget=self._settings.budget,
            balance=self._settings.balance,
        )

        def last_work(member: Member) -> Work:
            own = replace(finish, federation=replace(finish.federation, board=member.name))
            return enrolment.work(own, weights)

        if roster.members:
            roster.ask(last_work, Done, roster.dismiss, at_once=AT_ONCE)
        self._backbone.use(weights)
        test = scored.joined(progress.tested)
        scorecard = task.scorecard(
            test.logits,
            test.labels,
            agreement.classes,
            finish.training.thresholds,
            scored.groups_of(progress.tested),
        )
        no_photos = Dataset(agreement.classes, Examples([], [], test.labels[:0]), None, None, task=task.name)
        return outcome.of(self._backbone, finish, agreement, no_photos, scorecard)

    def _test(
        self, roster: Roster, enrolment: Enrolment, head: Head, weights: Weights, trained_on: set[str]
    ) -> ScoresByBoard:
        """No photo is scored if any board has trained on it, and none is scored twice."""
        agreement = enrolment.agreement
        tested: ScoresByBoard = {}
        tester: dict[str, str] = {}
        trained_on = trained_on.union(self._backbone.met.digests)

        def most(member: Member) -> int:
            return scored.share_of(_TESTED // max(agreement.outputs, 64), member.greeting.photos, agreement)

        def work_for(member: Member) -> Work | None:
            if not enrolment.of(member):
                return None
            digests = member.greeting.test_digests
            met = [d for d in digests if d in trained_on or tester.setdefault(d, member.name) != member.name]
            return enrolment.work(AskToTest(head.linear, head.tuning, met, most(member)), weights)

        def take(member: Member, answer: Scores) -> None:
            tested[member.name] = scored.checked_scores(answer, agreement, most(member))

        if not roster.ask(work_for, Scores, take):
            raise none_answered("test the model")
        return tested

    def _conclude(self, head: Head, agreement: Agreement, weights: Weights) -> None:
        """Add to the result what the ladder does not know."""
        training = self._progress.training
        taps = self._backbone.taps
        note_time(training, self._clock.training_phases(), self._slowest_full_training())
        warn_if_late(training.train_seconds, self._settings.budget)
        training.yardstick_estimated = True
        training.task = agreement.task_name
        training.pixel_ranges = agreement.ranges
        training.chosen.precision = "float32"
        training.chosen.balanced = agreement.balanced
        positions = range(len(self._backbone.anatomy.tensors))
        training.backbone_tensors_trained = sum(
            tensor_key(position) in weights.arrays for position in positions
        )
        training.depths = [
            Depth(last_layer=name, features=sum(widths), accuracy_alone=None, weight=weight)
            for name, widths, weight in zip(taps.names, taps.widths, head.tuning.weights, strict=True)
        ]

    def _slowest_full_training(self) -> float:
        """The seconds that stock Keras would take on that board's own photos."""
        size = sum(math.prod(tensor.shape) for tensor in self._backbone.anatomy.tensors)
        return max(
            PAPER_EPOCHS
            * row.examples
            / PAPER_BATCH_SIZE
            * estimates.stock_step_seconds(PAPER_BATCH_SIZE * row.pace, size)
            for row in self._progress.rows.values()
        )
