"""The server's stages: agree, solve the head, run rounds, solve it again, test, and hand the model out.

A checkpoint follows each stage and each round. A resumed server starts from the top, and finds what is done.
"""

import math
import time
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from elastic_keras.backbones.records import SOURCES, model_names
from elastic_keras.common import console
from elastic_keras.common.clock import TESTING, Clock
from elastic_keras.common.units import format_duration
from elastic_keras.data.examples import Dataset, Examples
from elastic_keras.errors import ElasticError, warn
from elastic_keras.federation import outcome, rounds, shared_head
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.backbone import Backbone, tensor_key
from elastic_keras.federation.messages import MOST_EXAMPLES, Fields, Message, Refusal
from elastic_keras.federation.roster import PRETRAINED, Member, Roster, Weights
from elastic_keras.federation.shared_head import Scored, SharedHead, most_scores
from elastic_keras.planning import estimates
from elastic_keras.recipes.assembly import conclude
from elastic_keras.recipes.options import PAPER_BATCH_SIZE, PAPER_EPOCHS
from elastic_keras.recipes.state import Result
from elastic_keras.runs import identity, scoring
from elastic_keras.runs.folder import Outputs
from elastic_keras.session.session import USABLE
from elastic_keras.tasks.choice import TASKS

_AT_ONCE = 16  # boards that send their sums, since Flower holds each message until it is whole
_TESTED = 2**23  # test scores, over all the outputs and all the boards
_HEAD_AGAIN = 1.15  # times the first head's time
_FIRST_OVERHEAD, _SHORTEST_ROUND = 12.0, 5.0  # seconds: for a round's messages and judging, and its training
_LEAST_PASSES = 2  # a round shorter than this many forward passes over a board's photos goes on tracing
_RATE_SHARE = 0.25  # of one machine's rate, at which the first rounds were undone: exits start from zero
_MOST_UNDONE = 3  # rounds in a row
_GRACE, _LEAST_GRACE = 0.5, 20.0  # beyond a round's deadline: as a share of the round, and in seconds


@dataclass
class Progress:
    """What a checkpoint holds, in a form that it can store. `rounds` and `rungs` are rows of the result."""

    digest: str
    agreement: Fields | None = None
    head: Fields | None = None
    head_is_trained: bool = False
    weights: Fields | None = None
    exit_scores: Fields | None = None
    importance: list[float] = field(default_factory=list)
    rounds: list[dict[str, Any]] = field(default_factory=list)
    rungs: list[dict[str, Any]] = field(default_factory=list)
    stop_reason: str = ""
    tested: Fields | None = None
    boards: dict[str, dict[str, Any]] = field(default_factory=dict)
    phases: dict[str, float] = field(default_factory=dict)


class Server:
    def __init__(self, backbone: Backbone, outputs: Outputs, clock: Clock, most_rounds: int) -> None:
        self._backbone, self._settings, self._outputs = backbone, backbone.settings, outputs
        self._clock, self._most_rounds, self._checkpoints = clock, most_rounds, outputs.checkpoints
        self._progress = Progress(backbone.digest)
        if found := self._settings.resume and self._checkpoints.read():
            if "federation" not in found:
                raise ElasticError(
                    f"{outputs.folder} holds an unfinished run of train. Choose another --out."
                )
            self._progress = Progress(**found["federation"])
            differences = identity.setting_differences(found[identity.PART]["settings"], self._settings)
            differences += ["the weights have changed"] * (self._progress.digest != backbone.digest)
            identity.refuse(differences, outputs.folder, "settings")
            clock.add(self._progress.phases)
            console.say(f"Resuming {outputs.folder}, after {format_duration(clock())} of training.")
        self._task_name = (
            self._progress.agreement["task"] if self._progress.agreement else self._settings.task
        )

    def hello(self) -> Fields:
        """A file's path means nothing to a board."""
        settings, weights = self._settings, self._settings.recorded()["weights"]
        return {
            "model": settings.model if settings.model in model_names() else None,
            "weights": weights if weights in (*SOURCES, "none") else None,
            **{"input_size": settings.side, "seed": settings.seed, "rounds": bool(settings.budget)},
        }

    def admit(self, reply: Message) -> Agreement:
        if (side := reply.count("input_size")) != self._settings.side:
            raise Refusal(
                f"its input size is {side}, and not {self._settings.side}. Give both the same --input_size"
            )
        if reply.text("digest") != self._backbone.digest:
            raise Refusal("its weights are not the server's. Give both the same --model and --weights")
        photos = Agreement.read(reply, MOST_EXAMPLES)
        self._task_name = self._task_name or photos.task_name
        if photos.task_name != self._task_name:
            raise Refusal(
                f"its task is {photos.task_name}, and not {self._task_name}. Give all the same --task"
            )
        return photos

    def run(self, roster: Roster, boards: int) -> dict[str, Any]:
        """Returns the content of result.json, less its telemetry and warnings."""
        self._roster, progress = roster, self._progress
        roster.records.update(progress.boards)
        roster.gather(boards, needs_any=not progress.tested)
        self._clock.enter("head")
        if not progress.agreement:
            photos = [roster.members[name].photos for name in sorted(roster.members)]
            progress.agreement = Agreement.between(photos, self._settings.balance).fields()
            self._save()
        self._agreement = Agreement.read(Message(progress.agreement))
        if not progress.rungs:
            self._climb("one pass", PRETRAINED)
        while not progress.stop_reason:
            progress.stop_reason = self._round()
            self._save()
        if progress.weights and any(row["kept"] for row in progress.rounds) and len(progress.rungs) < 2:
            self._climb("elastic rounds", Weights(**progress.weights))
        return self._finish()

    def _save(self) -> None:
        self._progress.boards, self._progress.phases = self._roster.records, self._clock.training_phases()
        own = {"settings": self._settings.recorded()}
        self._checkpoints.write({identity.PART: own, "federation": vars(self._progress)})

    def _ask(self, weights: Weights, stage: str, request: Any, take: shared_head.Take) -> list[str]:
        def fields(member: Member) -> Fields:
            return {**self._agreement.fields(), **request(member)}

        answered = self._roster.ask(
            stage, fields, take, weights, at_once=_AT_ONCE if "sums" in stage else math.inf
        )
        if not answered:
            raise ElasticError(
                f"No board answered in the stage '{stage}'. Start them, and run again with --resume."
            )
        return answered

    def _climb(self, name: str, weights: Weights) -> None:
        """Solve a head. It replaces the one so far only if a paired test favours it."""
        progress, agreement = self._progress, self._agreement
        self._clock.enter("head")
        console.say("Solving the head with the boards.")
        head = shared_head.solve(partial(self._ask, weights), agreement, self._backbone.taps.widths)
        kept = not progress.head or head.beats(SharedHead.restored(progress.head), agreement)
        score, count = agreement.task.main_score(head.held.logits, head.held.labels), len(head.held.labels)
        verdict = "" if not progress.head else "; kept" if kept else "; no clear gain, so not kept"
        console.say(
            f"{name.capitalize()}: {agreement.task.shown(score)} on {count} held-out images{verdict}."
        )
        if kept:
            progress.head, progress.head_is_trained = head.state(), weights is not PRETRAINED
        else:
            progress.stop_reason = "training the backbone did not beat the one-pass head"
        row = {"name": name, "seconds": self._clock(), "estimated_accuracy": score, "examples": count}
        progress.rungs.append({**row, "kept": kept})
        self._save()

    def _round(self) -> str:
        """Returns the reason to stop, if there is one."""
        progress, budget, done = self._progress, self._settings.budget, len(self._progress.rounds)
        if not budget:
            return "one pass is done; a new run with a budget goes further"
        if self._backbone.anatomy.head.all():
            return "the model's other layers are frozen"
        if [row["kept"] for row in progress.rounds[-_MOST_UNDONE:]] == [False] * _MOST_UNDONE:
            return "more training did not improve validation"
        left = USABLE * budget - self._clock() - _HEAD_AGAIN * progress.rungs[0]["seconds"]
        overhead = min(
            (max(row["took"] - row["seconds"], 0) for row in progress.rounds[-2:]), default=_FIRST_OVERHEAD
        )
        slowest_pass = max(record["examples"] * record["pace"] for record in self._roster.records.values())
        shortest = max(_SHORTEST_ROUND, _LEAST_PASSES * slowest_pass)
        to_go = min(self._most_rounds - done, int(left / (overhead + shortest)))
        if to_go < 1:
            return (
                "the planned rounds are done" if done else "the time left could not pay for training deeper"
            )

        self._clock.enter("rounds")
        assert progress.head
        began, seconds = self._clock(), left / to_go - overhead
        head = SharedHead.restored(progress.head)
        start = (
            Weights(**progress.weights) if progress.weights else rounds.first_weights(self._backbone, head)
        )
        rate = self._settings.learning_rate or _RATE_SHARE * self._settings.record.adam_rate
        rate *= (
            (1 + math.cos(math.pi * done / (done + to_go)))
            / 2
            / 2 ** sum(not r["kept"] for r in progress.rounds)
        )
        merger, boards = self._train(start, done + 1, seconds, rate)
        candidate = merger.merged()
        scored = self._scores("judge", candidate, {}, shared_head.JUDGED)
        kept = rounds.helped(
            scored, Scored(**progress.exit_scores) if progress.exit_scores else None, self._agreement
        )
        score = self._agreement.task.main_score(scored.logits, scored.labels)
        verdict = "kept" if kept else "undone"
        console.say(f"Round {done + 1}: {self._agreement.task.shown(score)} held out; {verdict}.")
        progress.weights = vars(candidate if kept else start)
        if kept:
            progress.exit_scores, progress.importance = vars(scored), merger.importance()
        row = {"seconds": seconds, "took": self._clock() - began, "learning_rate": rate, "boards": boards}
        progress.rounds.append({**row, "validation_accuracy": score, "kept": kept})
        return ""

    def _train(
        self, start: Weights, number: int, seconds: float, rate: float
    ) -> tuple[rounds.Merger, dict[str, Any]]:
        """Also each board's seconds, steps and tensors. One that comes late gets what is left."""
        merger, boards, end = rounds.Merger(self._backbone, start), {}, time.monotonic() + seconds
        importance = np.array(self._progress.importance or [0.0] * len(self._backbone.anatomy.tensors))
        fields = {**self._agreement.fields(), "round": number, "rate": rate, "importance": importance}

        def request(member: Member) -> Fields | None:
            left = end - time.monotonic()
            return (
                {**fields, "augment": self._settings.augment, "seconds": left} if left > seconds / 2 else None
            )

        def take(member: Member, reply: Message) -> None:
            row = {"seconds": reply.number("seconds"), "steps": reply.count("steps")}
            merger.add(reply, member.photos.examples)
            boards[member.name] = {
                **row,
                "tensors": sum(key.startswith("tensor") for key in reply.fields["trained"]),
            }

        console.say(f"Round {number}: the boards train for {format_duration(seconds)}.")
        self._roster.ask("train", request, take, start, seconds + max(_GRACE * seconds, _LEAST_GRACE))
        return merger, boards

    def _scores(self, stage: str, weights: Weights, fields: Fields, total: int) -> Scored:
        answers, most = {}, partial(most_scores, self._agreement, total=total)

        def take(member: Member, reply: Message) -> None:
            answers[member.name] = self._agreement.scored(reply, most(member))

        self._ask(weights, stage, lambda member: {**fields, "most": most(member)}, take)
        return Scored.of(answers)

    def _finish(self) -> dict[str, Any]:
        progress, agreement, backbone = self._progress, self._agreement, self._backbone
        self._clock.enter(TESTING)
        assert progress.head
        head, task = SharedHead.restored(progress.head), TASKS[agreement.task_name]
        weights = Weights(**progress.weights) if progress.weights and progress.head_is_trained else PRETRAINED
        result = self._result(head, weights)
        if not progress.tested:
            most = _TESTED // max(agreement.outputs, 64)
            progress.tested = vars(self._scores("test", weights, outcome.model_fields(head), most))
            self._save()
        test = Scored(**progress.tested)
        for name, (logits, labels) in test.by_board().items():
            self._roster.records[name].update(
                test_examples=len(labels), test_accuracy=task.main_score(logits, labels)
            )
        for name, record in self._roster.records.items():
            record["in_head"] = name in head.boards
        federation = {
            "board": None,
            "boards": [self._roster.records[n] for n in sorted(self._roster.records)],
            "rounds": progress.rounds,
        }
        shared = {name: getattr(self._settings, name) for name in ("budget", "balance")}
        summary = outcome.Summary(
            result, federation, shared, agreement.task.by_output(head.held.logits, head.held.labels)
        )
        last = Message({**agreement.fields(), **outcome.last_fields(head, summary)})

        backbone.use(weights.arrays)
        tested = scoring.metrics(task, agreement.classes, result.thresholds, test.labels, test.logits)
        nothing = Dataset(agreement.classes, Examples([], [], test.labels[:0]), None, None, task=task.name)
        model = outcome.classifier(backbone, last, agreement)
        content = outcome.save(backbone, model, last, summary, tested, nothing, self._outputs)
        self._roster.ask("finish", lambda _: last.fields, self._roster.dismiss, weights, at_once=_AT_ONCE)
        return content

    def _result(self, head: SharedHead, weights: Weights) -> Result:
        progress, task, taps = self._progress, self._agreement.task, self._backbone.taps
        logits, labels, phases = head.held.logits, head.held.labels, self._clock.training_phases()
        score, thresholds, seconds = (
            task.main_score(logits, labels),
            task.thresholds(logits, labels),
            sum(phases.values()),
        )
        if seconds > 1.02 * (self._settings.budget or math.inf):
            warn(f"Training took {format_duration(seconds)}, which is over its budget.")
        tensors = self._backbone.anatomy.tensors
        size = sum(math.prod(tensor.shape) for tensor in tensors)
        slowest = max(
            record["examples"] * estimates.stock_step_seconds(PAPER_BATCH_SIZE * record["pace"], size)
            for record in self._roster.records.values()
        )
        result = Result(
            train_seconds=seconds,
            rho_achieved=seconds / (PAPER_EPOCHS * slowest / PAPER_BATCH_SIZE),
            yardstick_estimated=True,
            train_examples=head.totals["count"],
            estimated_accuracy=score,
            validation_accuracy=score,
            head_validation_accuracy=progress.rungs[0]["estimated_accuracy"],
            estimated_accuracy_interval=task.interval(logits, labels),
            estimated_scores=task.summary(logits, labels, thresholds),
            thresholds=thresholds,
            backbone_tensors_trained=sum(
                tensor_key(position) in weights.arrays for position in range(len(tensors))
            ),
            stop_reason=progress.stop_reason,
            chosen={"precision": "float32", "head_penalty": head.tuning.penalty},
            phases=phases,
            rungs=progress.rungs,
            history=[
                {"round": 0, "seconds": row["seconds"], "validation_accuracy": row["estimated_accuracy"]}
                for row in progress.rungs
                if row["kept"]
            ],
            depths=[
                {"last_layer": name, "features": sum(widths), "accuracy_alone": None, "weight": weight}
                for name, widths, weight in zip(taps.names, taps.widths, head.tuning.weights, strict=True)
            ],
        )
        conclude(result, task, Examples([], [], labels[:0]))
        result.pixel_ranges = self._agreement.ranges
        return result
