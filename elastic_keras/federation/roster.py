"""The server's view of the boards: who is there, what each was asked, and who is refused."""

import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from elastic_keras.common import console
from elastic_keras.errors import warn
from elastic_keras.federation import messages
from elastic_keras.federation.access import NAME
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.flower import Relay
from elastic_keras.federation.messages import Fields, Message, Refusal


@dataclass(frozen=True, eq=False)
class Weights:
    """What rounds have trained. A board keeps the last few that it was sent, by their `name`."""

    name: str = ""
    arrays: Fields = field(default_factory=dict)


PRETRAINED = Weights()
_NO_TICKET = -1


@dataclass(eq=False)
class Member:
    """`record` is its row in the result, and outlives it."""

    name: str
    node: str
    photos: Agreement
    record: dict[str, Any]
    holds: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Ticket:
    node: str
    stage: str
    size: int
    due: float


class Roster:
    """Each new node is greeted with `hello`, and is a member if `admit` accepts its answer.

    `watch` is called while waiting, and may raise.
    """

    def __init__(
        self,
        relay: Relay,
        folder: Path,
        hello: Fields,
        admit: Callable[[Message], Agreement],
        patience: float,
        watch: Callable[[], None],
    ) -> None:
        self._relay, self._folder, self._hello, self._admit = relay, folder, hello, admit
        self._patience, self._watch = patience, watch
        self.members: dict[str, Member] = {}
        self.records: dict[str, dict[str, Any]] = {}
        self._nodes: dict[str, str] = {}
        self._tickets: dict[int, _Ticket] = {}
        self._numbers = itertools.count()

    def gather(self, count: int, needs_any: bool) -> None:
        """Wait for that many boards while patience lasts. If any is needed, that counts from the first."""
        due = math.inf
        while len(self.members) < count and time.monotonic() < due:
            self._next_reply()
            due = min(due, time.monotonic() + self._patience) if self.members or not needs_any else math.inf
        if len(self.members) < count:
            warn(f"Only {len(self.members)} of {count} boards came in time. Carrying on with those.")

    def ask(
        self,
        stage: str,
        request: Callable[[Member], Fields | None],
        take: Callable[[Member, Message], None],
        weights: Weights = PRETRAINED,
        seconds: float | None = None,
        at_once: float = math.inf,
    ) -> list[str]:
        """Ask each board that is free, and each that comes or gets free meanwhile. Returns who answered.

        `take` must check all of an answer before it uses any. A board has `seconds`, or else the patience.
        """
        asked: set[str] = set()
        answered: list[str] = []
        waiting: dict[int, Member] = {}
        give_up = time.monotonic() + (seconds or self._patience)
        while True:
            busy = {ticket.node for ticket in self._tickets.values()}
            for member in self.members.values():
                is_free = member.node not in asked and member.node not in busy and len(waiting) < at_once
                if is_free and member.name not in answered:
                    asked.add(member.node)
                    if (fields := request(member)) is not None:
                        more = {} if weights.name in member.holds else weights.arrays
                        fields = {**fields, **more, "weights": weights.name}
                        waiting[self._send(member.node, stage, fields, seconds)] = member
            if not waiting and (answered or time.monotonic() > give_up):
                return answered
            number, reply = self._next_reply()
            if reply and (asker := waiting.pop(number, None)):
                try:
                    take(asker, reply)
                    answered.append(asker.name)
                except Refusal as refusal:
                    self._refuse(asker.node, asker.name, str(refusal))
            is_idle = number == _NO_TICKET  # an answer that waits for the server is not late
            for number, member in list(waiting.items()):
                if number not in self._tickets or self.members.get(member.name) is not member:
                    del waiting[number]
                elif is_idle and time.monotonic() > self._tickets[number].due:
                    self.note(waiting.pop(number).name, f"was too late for the stage '{stage}'")

    def dismiss(self, member: Member, last_reply: Message) -> None:
        """Its work is done, so it is no news when it goes offline."""
        del self.members[member.name]

    def note(self, name: str, what: str) -> None:
        warn(console.printable(f"The board {name} {what}."))
        if name in self.records:
            self.records[name]["notes"] = [*self.records[name]["notes"], what][-10:]

    def _send(self, node: str, stage: str, fields: Fields, seconds: float | None = None) -> int:
        number = next(self._numbers)
        size = messages.write(file := self._folder / f"message-{number}", {**fields, "stage": stage})
        self._tickets[number] = _Ticket(node, stage, size, time.monotonic() + (seconds or self._patience))
        self._relay.order(ticket=number, node=node, file=file.name)
        return number

    def _next_reply(self) -> tuple[int, Message | None]:
        """Deal with one event, if one comes soon. It may be a member's answer to a ticket."""
        self._watch()
        event = self._relay.event(0.2) or {}
        if "nodes" in event:
            self._update(event["nodes"])
        if "ticket" not in event:
            return _NO_TICKET, None
        file, ticket = self._folder / f"message-{event['ticket']}", self._tickets.pop(event["ticket"], None)
        try:
            return event["ticket"], self._opened(ticket, file, event.get("lost")) if ticket else None
        finally:
            file.unlink(missing_ok=True)

    def _update(self, nodes: dict[str, str]) -> None:
        before, self._nodes = self._nodes, nodes
        self._tickets = {number: ticket for number, ticket in self._tickets.items() if ticket.node in nodes}
        for member in [member for member in self.members.values() if member.node not in nodes]:
            self.note(self.members.pop(member.name).name, "went offline")
        for node in nodes.keys() - before.keys():
            self._send(node, "hello", self._hello)

    def _opened(self, ticket: _Ticket, file: Path, lost: str | None) -> Message | None:
        member = next((member for member in self.members.values() if member.node == ticket.node), None)
        name: object = member.name if member else self._nodes[ticket.node]  # from its key, if it has one
        if not (member or ticket.stage == "hello"):
            return None
        try:
            reply = Message({"error": lost}) if lost else Message.read(file)
            name = name or reply.fields.get("board")
            if "error" in reply:
                self.members.pop(member.name if member else "", None)
                self.note(_plain(name), f"has left: {reply.text('error').rstrip('.')}")
                return None
            spent = {key: reply.number(key) for key in ("seconds", "processor_seconds")}
            member = member or self._welcome(ticket.node, name, reply)
            member.holds, member.record["pace"] = reply.texts("holds", 8), reply.number("pace")
        except Refusal as refusal:
            self._refuse(ticket.node, _plain(name or refusal.board), str(refusal))
            return None
        for key, more in {**spent, "bytes_received": ticket.size, "bytes_sent": file.stat().st_size}.items():
            member.record[key] += more
        return reply

    def _welcome(self, node: str, name: object, reply: Message) -> Member:
        if not (isinstance(name, str) and NAME.fullmatch(name)):
            raise Refusal("it has no valid name")
        photos = self._admit(reply)
        if earlier := self.members.get(name):  # it is usually dead, and not yet known to be
            self._send(earlier.node, "refused", {"cause": "another board has joined under its name"})
        fresh = {
            "name": name,
            **dict.fromkeys(("seconds", "processor_seconds", "bytes_sent", "bytes_received", "pace"), 0),
        }
        again = " again" * (name in self.records)
        record = self.records.setdefault(name, {**fresh, "notes": [], "in_head": False})
        record.update(examples=photos.examples, classes=int((photos.counts > 0).sum()))
        console.say(f"The board {name} has joined{again}, with {photos.examples} training photos.")
        self.members[name] = Member(name, node, photos, record)
        return self.members[name]

    def _refuse(self, node: str, name: str, cause: str) -> None:
        self.note(name, f"is refused, because {cause}")
        self.members = {key: member for key, member in self.members.items() if member.node != node}
        self._send(node, "refused", {"cause": cause})


def _plain(name: object) -> str:
    return name if isinstance(name, str) and NAME.fullmatch(name) else "without a name"
