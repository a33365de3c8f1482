"""The server's view of the boards: who is there, what each was asked, and who is refused."""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from elastic_keras.common import console
from elastic_keras.errors import ElasticError, warn
from elastic_keras.federation import wire
from elastic_keras.federation.access import NAME
from elastic_keras.federation.flower import Event, Relay
from elastic_keras.federation.messages import (
    Failure,
    Greeting,
    Hello,
    Refused,
    Reply,
    Request,
    Weights,
    Work,
)
from elastic_keras.federation.wire import Refusal
from elastic_keras.records.federation import BoardRow

_NOTES_KEPT = 10

Answer = TypeVar("Answer")


@dataclass(eq=False)
class Member:
    """A board that is online. `row` is its row in the result, and outlives it."""

    node: str
    greeting: Greeting
    row: BoardRow
    holds: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.row.name


@dataclass(frozen=True)
class _Ticket:
    """A request that is not answered yet. Its answer must be of the class `expected`."""

    node: str
    expected: type
    size: int
    due: float


class Roster:
    """Each new node is sent `hello`, and is a member unless `admit` refuses its answer.

    `watch` is called while waiting, and may raise. `rows` and `identities` are by name, and have every
    board that has ever come.
    """

    def __init__(
        self,
        relay: Relay,
        folder: Path,
        hello: Hello,
        admit: Callable[[Greeting], None],
        patience: float,
        watch: Callable[[], None],
    ) -> None:
        self._relay = relay
        self._folder = folder
        self._hello = hello
        self._admit = admit
        self._patience = patience
        self._watch = watch
        self.members: dict[str, Member] = {}
        self.rows: dict[str, BoardRow] = {}
        self.identities: dict[str, str] = {}
        self._key_names: dict[str, str] = {}  # of the nodes that are online; empty without keys
        self._greeted: dict[str, Hello] = {}  # by node
        self._welcomed: set[str] = set()  # nodes
        self._tickets: dict[int, _Ticket] = {}
        self._numbers = itertools.count()

    def gather(self, count: int, needs_any: bool) -> None:
        """Wait for that many boards while patience lasts. If any is needed, that counts from the first."""
        due = math.inf
        while len(self.members) < count and time.monotonic() < due:
            self._deal_with(self._next_event())
            due = min(due, time.monotonic() + self._patience)
            if needs_any and not self.members:
                due = math.inf
        if len(self.members) < count:
            warn(f"Only {len(self.members)} of {count} boards came in time. Carrying on with those.")

    def greet_again(self, hello: Hello, is_ready: Callable[[Greeting], bool]) -> None:
        """From now on that is the hello. A board that is not ready is a member once it has answered it."""
        self._hello = hello
        count = len(self.members)
        for member in [member for member in self.members.values() if not is_ready(member.greeting)]:
            del self.members[member.name]
            self._greet(member.node)
        self.gather(count, needs_any=True)

    def _greet(self, node: str) -> None:
        self._greeted[node] = self._hello
        self._send(node, self._hello, Greeting)

    def ask(
        self,
        work_for: Callable[[Member], Work | None],
        expected: type[Answer],
        take: Callable[[Member, Answer], None],
        seconds: float | None = None,
        at_once: float = math.inf,
        needs_any: bool = True,
    ) -> list[str]:
        """Ask each board that is free, and each that comes or gets free meanwhile. Returns who answered.

        `take` must check all of an answer before it uses any. A board has `seconds`, or else the patience.
        """
        asked: set[str] = set()
        answered: list[str] = []
        waiting: dict[int, tuple[Member, str]] = {}
        give_up = time.monotonic() + (seconds or self._patience)
        while True:
            busy = {ticket.node for ticket in self._tickets.values()}
            for member in self.members.values():
                is_free = member.node not in asked and member.node not in busy
                if is_free and len(waiting) < at_once and member.name not in answered:
                    asked.add(member.node)
                    if work := work_for(member):
                        waiting[self._assign(member, work, expected, seconds)] = member, work.stage
            if not waiting and (answered or not needs_any or time.monotonic() > give_up):
                return answered

            event = self._next_event()
            number, answer = self._deal_with(event)
            if isinstance(answer, expected) and number in waiting:
                member, _ = waiting.pop(number)
                try:
                    take(member, answer)
                    answered.append(member.name)
                except Refusal as refusal:
                    self._refuse(member.node, member.name, str(refusal))
            self._stop_waiting(waiting, is_idle=event is None)

    def _stop_waiting(self, waiting: dict[int, tuple[Member, str]], is_idle: bool) -> None:
        """For boards that are gone or late. Unless the server `is_idle`, an answer may be in its queue."""
        for number, (member, stage) in list(waiting.items()):
            if number not in self._tickets or self.members.get(member.name) is not member:
                del waiting[number]
            elif is_idle and time.monotonic() > self._tickets[number].due:
                del waiting[number]
                self.note(member.name, f"was too late for the stage '{stage}'")

    def dismiss(self, member: Member, last_answer: object) -> None:
        """Its work is done, so it is no news when it goes offline."""
        del self.members[member.name]

    def note(self, name: str, what: str) -> None:
        warn(console.printable(f"The board {name} {what}."))
        if row := self.rows.get(name):
            row.notes = [*row.notes, what][-_NOTES_KEPT:]

    def _assign(self, member: Member, work: Work, expected: type, seconds: float | None) -> int:
        if work.weights.name in member.holds:
            work = replace(work, weights=Weights(work.weights.name))
        return self._send(member.node, work, expected, seconds)

    def _send(
        self, node: str, body: Hello | Refused | Work, expected: type, seconds: float | None = None
    ) -> int:
        number = next(self._numbers)
        file = self._folder / f"message-{number}"
        size = wire.write(file, Request(body))
        self._tickets[number] = _Ticket(node, expected, size, time.monotonic() + (seconds or self._patience))
        self._relay.order(ticket=number, node=node, file=file.name)
        return number

    def _next_event(self) -> Event | None:
        """None unless one comes soon."""
        self._watch()
        return self._relay.event(0.2)

    def _deal_with(self, event: Event | None) -> tuple[int | None, object]:
        """Returns its ticket's number, and any member's answer."""
        if event is None:
            return None, None
        if event.nodes is not None:
            self._update(event.nodes)
        if event.ticket is None:
            return None, None
        file = self._folder / f"message-{event.ticket}"
        ticket = self._tickets.pop(event.ticket, None)
        try:
            return event.ticket, self._opened(ticket, file, event.lost) if ticket else None
        finally:
            file.unlink(missing_ok=True)

    def _update(self, nodes: dict[str, str]) -> None:
        new = [node for node in nodes if node not in self._key_names]
        self._key_names = nodes
        self._tickets = {number: ticket for number, ticket in self._tickets.items() if ticket.node in nodes}
        for member in [member for member in self.members.values() if member.node not in nodes]:
            del self.members[member.name]
            self.note(member.name, "went offline")
        for node in new:
            self._greet(node)

    def _opened(self, ticket: _Ticket, file: Path, lost: str | None) -> object:
        member = next((member for member in self.members.values() if member.node == ticket.node), None)
        if not member and ticket.expected is not Greeting:
            return None
        name = member.name if member else self._key_names[ticket.node]
        try:
            reply = Reply(board="", answer=Failure(lost)) if lost else wire.read(file, Reply)
            name = name or reply.board
            if isinstance(reply.answer, Failure):
                self._forget(ticket.node)
                self.note(_shown(name), f"has left: {reply.answer.cause.rstrip('.')}")
                return None
            if not isinstance(reply.answer, ticket.expected):
                raise Refusal("it has answered another question")
            if isinstance(reply.answer, Greeting) and self._greeted[ticket.node] is not self._hello:
                self._greet(ticket.node)
                return None
            if isinstance(reply.answer, Greeting):
                member = self._welcome(ticket.node, name, reply.answer)
        except Refusal as refusal:
            self._refuse(ticket.node, _shown(name or refusal.board), str(refusal))
            return None
        assert member
        member.holds = reply.holds
        member.row.pace = reply.pace or member.row.pace  # a restarted board has timed no pass yet
        member.row.seconds += reply.seconds
        member.row.processor_seconds += reply.processor_seconds
        member.row.bytes_received += ticket.size
        member.row.bytes_sent += file.stat().st_size
        return reply.answer

    def _welcome(self, node: str, wanted_name: str, greeting: Greeting) -> Member:
        if not NAME.fullmatch(wanted_name):
            raise Refusal("it has no valid name")
        self._admit(greeting)
        name = self._key_names[node] or self._name_for(wanted_name, greeting.identity)
        if earlier := self.members.get(
            name
        ):  # the same board, whose last process is not yet known to be dead
            self._send(earlier.node, Refused("the same board has joined again"), Failure)
        if node not in self._welcomed:
            verb = "has joined again" if name in self.rows else "has joined"
            console.say(f"The board {name} {verb}, with {greeting.photos.examples} training photos.")
        self._welcomed.add(node)
        row = self.rows.setdefault(name, BoardRow(name=name))
        row.examples = greeting.photos.examples
        row.classes = int((greeting.photos.counts > 0).sum())
        self.identities[name] = greeting.identity
        self.members[name] = Member(node, greeting, row)
        return self.members[name]

    def _name_for(self, wanted: str, identity: str) -> str:
        """Boards from one disk image share their host name. The second one called pi becomes pi-2."""
        numbered = (f"{wanted[:56]}-{number}" for number in itertools.count(2))
        names = itertools.chain([wanted], numbered)
        return next(name for name in names if self.identities.get(name, identity) == identity)

    def _refuse(self, node: str, name: str, cause: str) -> None:
        self.note(name, f"is refused, because {cause}")
        self._forget(node)
        self._send(node, Refused(cause[:1000]), Failure)

    def _forget(self, node: str) -> None:
        self.members = {name: member for name, member in self.members.items() if member.node != node}


def _shown(name: object) -> str:
    return name if isinstance(name, str) and NAME.fullmatch(name) else "without a name"


def none_answered(purpose: str) -> ElasticError:
    return ElasticError(f"No board has answered, to {purpose}. Start them, and run again with --resume.")
