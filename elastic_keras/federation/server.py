"""The server's stages: gather the boards, agree, climb the ladder, test, and hand the model out.

A checkpoint follows each stage and each round. A resumed server starts from the top, and finds what is done.
"""

import math

from msgspec.structs import replace

from elastic_keras.common import console
from elastic_keras.common.clock import TESTING, Clock
from elastic_keras.common.units import format_duration
from elastic_keras.data.examples import Dataset, Examples
from elastic_keras.errors import ElasticError
from elastic_keras.federation import outcome, scored
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.backbone import Backbone
from elastic_keras.federation.enrolment import Enrolment
from elastic_keras.federation.messages import Done, Finish, Scores, Work
from elastic_keras.federation.place_site import PlaceBoards
from elastic_keras.federation.progress import Progress
from elastic_keras.federation.reception import Reception
from elastic_keras.federation.roster import Member, Roster, none_answered
from elastic_keras.federation.scored import ScoresByBoard
from elastic_keras.federation.shared_head import AT_ONCE
from elastic_keras.federation.site import ManyBoards
from elastic_keras.planning import estimates
from elastic_keras.recipes import ladder
from elastic_keras.recipes.assembly import note_time, warn_if_late
from elastic_keras.recipes.options import PAPER_BATCH_SIZE, PAPER_EPOCHS
from elastic_keras.records.federation import Federation
from elastic_keras.runs import identity
from elastic_keras.runs.folder import Outputs
from elastic_keras.runs.saving import Outcome

_PART = "federation"  # of a checkpoint
_TESTED = 2**23  # test scores, over all the outputs and all the boards

Site = ManyBoards | PlaceBoards


class Server:
    def __init__(self, reception: Reception, outputs: Outputs, clock: Clock, most_rounds: int) -> None:
        self._reception = reception
        self._settings = reception.settings
        self._outputs = outputs
        self._clock = clock
        self._most_rounds = most_rounds
        self._checkpoints = outputs.checkpoints
        self._progress = self._resumed(outputs) or Progress()

    def _resumed(self, outputs: Outputs) -> Progress | None:
        found = self._checkpoints.read() if self._settings.resume else None
        if not found:
            return None
        if _PART not in found.parts:
            raise ElasticError(f"{outputs.folder} holds an unfinished run of train. Choose another --out.")
        differences = identity.setting_differences(found.parts[identity.PART]["settings"], self._settings)
        identity.refuse(differences, outputs.folder, "settings")
        reception = self._reception
        progress = Progress.restored(found.parts[_PART], lambda: reception.pooled.taps.widths)
        assert progress.terms
        reception.adopt(progress.terms)
        if progress.weights_digest != reception.backbone.digest:
            identity.refuse(["the weights have changed"], outputs.folder, "settings")
        self._clock.add(progress.phases)
        console.say(f"Resuming {outputs.folder}, after {format_duration(self._clock())} of training.")
        return progress

    def _save(self) -> None:
        self._progress.phases = self._clock.training_phases()
        own = {"settings": self._settings.recorded()}
        self._checkpoints.write({identity.PART: own, _PART: self._progress.saved()})

    def run(self, roster: Roster, boards: int) -> Outcome:
        progress = self._progress
        reception = self._reception
        roster.rows = progress.rows
        roster.identities = progress.identities
        roster.gather(boards, needs_any=not progress.tested)
        if not reception.terms:
            reception.settle(roster)
        backbone = reception.backbone
        progress.terms = reception.terms
        progress.weights_digest = backbone.digest
        self._outputs.check_room(4 * backbone.network.outline.weights)

        self._clock.enter("head")
        enrolment = Enrolment(roster, progress, backbone.width if isinstance(backbone, Backbone) else None)
        if not progress.agreement:
            enrolment.agree(self._settings.balance)
        site: Site
        if isinstance(backbone, Backbone):
            site = ManyBoards(backbone, enrolment, progress, self._clock, self._most_rounds, self._save)
        else:
            site = PlaceBoards(backbone, enrolment, progress, self._clock, self._save)
        self._save()
        ladder.climb(site, site.climb, progress.verdicts)
        self._save()
        self._clock.enter(TESTING)
        enrolment.admit_newcomers()
        return self._finish(roster, enrolment, site)

    def _finish(self, roster: Roster, enrolment: Enrolment, site: Site) -> Outcome:
        progress = self._progress
        backbone = self._reception.backbone
        agreement = enrolment.agreement
        task = agreement.finished_task
        backbone.use(site.weights)
        origin = progress.origin
        trained_on = enrolment.digests_of(origin.boards) if origin.digests is None else set(origin.digests)
        if progress.trained_weights:
            trained_on |= progress.digests_in_rounds
        if not progress.tested:
            progress.tested = self._test(roster, enrolment, site, trained_on)
            self._save()
        for name, row in progress.rows.items():
            row.in_head = name in origin.boards
            if (scores := progress.tested.get(name)) and len(scores.labels):
                row.test_examples = len(scores.labels)
                score = task.main_score(scores.logits, scores.labels)
                row.test_accuracy = None if math.isnan(score) else score

        self._conclude(agreement)
        site.describe(progress.training)
        finish = Finish(
            head=site.sent_head(),
            trained_on=sorted(trained_on),
            training=progress.training,
            federation=Federation(
                boards=[progress.rows[n] for n in sorted(progress.rows)], rounds=progress.rounds
            ),
            budget=self._settings.budget,
            balance=self._settings.balance,
            miss_rate=self._settings.miss_rate,
            false_alarms=self._settings.false_alarms,
        )

        def last_work(member: Member) -> Work:
            own = replace(finish, federation=replace(finish.federation, board=member.name))
            return enrolment.work(own, site.weights)

        if roster.members:
            roster.ask(last_work, Done, roster.dismiss, at_once=AT_ONCE)
        test = scored.joined(progress.tested)
        scorecard = task.scorecard(
            test.logits,
            test.labels,
            agreement.classes,
            finish.training.thresholds,
            scored.groups_of(progress.tested),
        )
        no_photos = Dataset(agreement.classes, Examples([], [], test.labels[:0]), None, None, task=task.name)
        return outcome.of(backbone, finish, agreement, no_photos, scorecard)

    def _test(self, roster: Roster, enrolment: Enrolment, site: Site, trained_on: set[str]) -> ScoresByBoard:
        """No photo is scored if any board has trained on it, and none is scored twice."""
        agreement = enrolment.agreement
        tested: ScoresByBoard = {}
        tester: dict[str, str] = {}
        backbone = self._reception.backbone
        trained_on = trained_on.union(backbone.met.digests)
        row_shape = backbone.row_shape(agreement)

        def most(member: Member) -> int:
            return scored.share_of(
                _TESTED // max(math.prod(row_shape), 64), member.greeting.photos, agreement
            )

        def work_for(member: Member) -> Work | None:
            if not enrolment.of(member):
                return None
            digests = member.greeting.test_digests
            met = [d for d in digests if d in trained_on or tester.setdefault(d, member.name) != member.name]
            return enrolment.work(site.ask_to_test(met, most(member)), site.weights)

        def take(member: Member, answer: Scores) -> None:
            tested[member.name] = scored.checked_scores(answer, agreement, most(member), row_shape)

        if not roster.ask(work_for, Scores, take):
            raise none_answered("test the model")
        return tested

    def _conclude(self, agreement: Agreement) -> None:
        """Add to the result what the ladder does not know."""
        training = self._progress.training
        note_time(training, self._clock.training_phases(), self._slowest_full_training())
        warn_if_late(training.train_seconds, self._settings.budget)
        training.yardstick_estimated = True
        training.task = agreement.task_name
        training.pixel_ranges = agreement.ranges
        training.chosen.precision = "float32"
        training.chosen.balanced = agreement.balanced

    def _slowest_full_training(self) -> float:
        """The seconds that stock Keras would take on that board's own photos."""
        size = sum(math.prod(tensor.shape) for tensor in self._reception.backbone.network.outline.tensors)
        return max(
            PAPER_EPOCHS
            * row.examples
            / PAPER_BATCH_SIZE
            * estimates.stock_step_seconds(PAPER_BATCH_SIZE * row.pace, size)
            for row in self._progress.rows.values()
        )
