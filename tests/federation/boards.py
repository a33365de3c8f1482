"""A server and its boards in one process. A stand-in carries their files, and can lose or alter them."""

from collections import deque
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from elastic_keras.common.clock import Clock
from elastic_keras.data import sources
from elastic_keras.data.readers.columns import Columns
from elastic_keras.federation import messages, wire
from elastic_keras.federation.board import Board
from elastic_keras.federation.disclosure import FEWEST_PHOTOS, Disclosure
from elastic_keras.federation.flower import Event
from elastic_keras.federation.reception import Reception
from elastic_keras.federation.roster import Roster
from elastic_keras.federation.server import Server
from elastic_keras.federation.simulation import part_of
from elastic_keras.records.result import Result
from elastic_keras.runs.folder import plan_outputs
from elastic_keras.runs.recording import recording
from elastic_keras.runs.saving import save_run
from elastic_keras.runs.settings import Settings


def unaltered(board, stage, answer):
    return answer


class Post:
    """`alter(board, stage, answer)` returns the answer to deliver, or None to take the board offline.

    The `late` boards come online when a board is first asked for the stage `late_at`.
    """

    def __init__(self, boards, alter, late, late_at):
        self.boards = {str(number): each for number, each in enumerate(boards)}
        self.alter = alter
        self.late = list(late)
        self.late_at = late_at
        self.asked = []
        self.refused = {}
        self.events = deque([self.nodes()])

    def nodes(self):
        return Event(nodes=dict.fromkeys(self.boards, ""))

    def stages(self, name):
        return [stage for board, stage in self.asked if board == name]

    def event(self, seconds):
        return self.events.popleft() if self.events else None

    def order(self, ticket, node, file):
        path = Path("post", file)
        request = wire.read(path, messages.Request).body
        board = self.boards[node]
        if isinstance(request, messages.Refused):
            self.refused[board.name] = request.cause
            return
        stage = getattr(request, "stage", "hello")
        self.asked.append((board.name, stage))
        if stage == "train":  # whatever the budget
            request = replace(request, question=replace(request.question, seconds=2.0))
        if stage == self.late_at and self.late:
            self.boards[f"late-{len(self.late)}"] = self.late.pop()
            self.events.append(self.nodes())
        reply = board.reply(request)
        answer = self.alter(board, stage, reply.answer)
        if answer is None:
            del self.boards[node]
            self.events.append(self.nodes())
        else:
            wire.write(path, replace(reply, answer=answer))
            self.events.append(Event(ticket=ticket, file=file))


def board(name, data, out=None, fewest=FEWEST_PHOTOS, **model_flags):
    folder = Path(f"{out or name}-features")
    folder.mkdir(exist_ok=True)
    settings = Settings(model="own.keras", out=out or name, batch_size=8)
    flags = {"model": "own.keras", **model_flags}
    return Board(name, settings, flags, data, Disclosure(fewest), folder, Clock())


def loaded(dataset, task=None):
    return sources.load(str(dataset), None, 8, columns=Columns(task=task))


def dealt(dataset, count, partition="iid", task=None):
    data = loaded(dataset, task)
    return data, [board(f"b{n}", part_of(data, partition, n, count)) for n in range(count)]


@dataclass
class Finished:
    """The server's result, and what was sent."""

    result: Result
    post: Post

    def row(self, name):
        return next(row for row in self.result.federation.boards if row.name == name)


def federate(boards, alter=unaltered, rounds=2, late=(), late_at="sums", out="run", **flags):
    Path("post").mkdir(exist_ok=True)
    settings = Settings(**{"model": "own.keras", "out": out, **flags})
    post = Post(boards, alter, late, late_at)
    with recording(None) as record:
        reception = Reception(settings, settings)
        server = Server(reception, plan_outputs(settings, Path()), record.clock, rounds)
        roster = Roster(post, Path("post"), reception.hello(), reception.admit, 1, lambda: None)
        outcome = server.run(roster, len(boards))
    run = save_run(outcome, record, plan_outputs(settings, Path()))
    return Finished(run.result, post)


def saved(board):
    """The run that a board ends with."""
    with recording(None) as record:
        pass
    return save_run(board.outcome, record, plan_outputs(board.outcome.settings, Path()))


def pixels(examples):
    return next(examples.batches(range(len(examples)), len(examples)))[1].astype("float32")
