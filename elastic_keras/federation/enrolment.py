"""Whose photos count. A board's labels are checked against the others', and each photo goes to one board."""

import math
from collections.abc import Callable, Collection

from msgspec.structs import replace

from elastic_keras.errors import ElasticError, some
from elastic_keras.federation import label_check
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.label_check import Pattern
from elastic_keras.federation.messages import (
    PRETRAINED,
    AskCount,
    AskPattern,
    Counted,
    LabelPattern,
    Question,
    Weights,
    Work,
)
from elastic_keras.federation.progress import Enrolled, Progress
from elastic_keras.federation.roster import Answer, Member, Roster
from elastic_keras.federation.wire import Refusal

_WITNESSES = 12  # the largest boards judge each other, and then all the rest
_CONTRADICTS = "is left out, because its labels contradict those of the other boards. Check them"


class Enrolment:
    """It keeps its findings in `progress`. `width` is the number of the backbone's pooled features.

    Without those, labels are not checked.
    """

    def __init__(self, roster: Roster, progress: Progress, width: int | None) -> None:
        self._roster = roster
        self._progress = progress
        self._pattern_width = min(width or 0, label_check.WIDTH)
        self._judged: set[Member] = set()

    @property
    def agreement(self) -> Agreement:
        assert self._progress.agreement
        return self._progress.agreement

    def agree(self, balance: str) -> None:
        """Settle the classes, their weights and the units, on the photos that count."""
        progress = self._progress
        while True:
            progress.agreement = self._between_trusted(balance)
            progress.witnesses = {}
            self._judged = {member for member in self._judged if member.name in progress.left_out}
            trusted = self._check(self._newcomers(), None)
            if not trusted:
                raise ElasticError("No board has answered. Start them, and run again.")
            if self._between_trusted(balance).classes == self.agreement.classes:
                break  # otherwise a class has gone with a board, and the patterns are of other outputs
        self._deal(trusted, None)
        self._recount(balance)

    def _between_trusted(self, balance: str) -> Agreement:
        members = self._roster.members
        names = sorted(members.keys() - self._progress.left_out)
        if not names:
            raise ElasticError("All the boards have left. Start them, and run again.")
        return Agreement.between([members[name].greeting.photos for name in names], balance)

    def _recount(self, balance: str) -> None:
        counted = [each.photos for each in self._progress.enrolled.values() if each.photos]
        if counted and (found := Agreement.between(counted, balance)).classes == self.agreement.classes:
            self._progress.agreement = replace(found, ranges=self.agreement.ranges)

    def admit_newcomers(self, seconds: float | None = None) -> None:
        """Those that have come since, or have come back with other photos or labels."""
        if newcomers := self._newcomers():
            self._deal(self._check(newcomers, seconds), seconds)

    def _newcomers(self) -> list[Member]:
        """The largest first."""
        found = [m for m in self._roster.members.values() if not self.of(m) and m not in self._judged]
        return sorted(found, key=lambda member: (-member.greeting.photos.examples, member.name))

    def of(self, member: Member) -> Enrolled | None:
        found = self._progress.enrolled.get(member.name)
        return found if found and found.identity == member.greeting.identity else None

    def _check(self, members: list[Member], seconds: float | None) -> dict[Member, Counted]:
        """Returns those whose labels can be trusted."""
        if not self._pattern_width:
            return self._counted(members, seconds)
        progress = self._progress
        trusted: dict[Member, Counted] = {}
        founders = [] if progress.witnesses else members[:_WITNESSES]
        patterns: dict[str, Pattern] = {}

        def take(member: Member, answer: LabelPattern) -> None:
            answer.pattern.check(min(self.agreement.outputs, label_check.MOST_OUTPUTS), self._pattern_width)
            trusted[member] = self._checked(member, answer.counted)
            others = {name: each for name, each in progress.witnesses.items() if name != member.name}
            if member in founders:
                patterns[member.name] = answer.pattern
            elif label_check.contradicts(answer.pattern, others):
                leave_out(member)

        def leave_out(member: Member) -> None:
            del trusted[member]
            self._judged.add(member)
            progress.left_out.add(member.name)
            progress.enrolled.pop(member.name, None)
            self._roster.note(member.name, _CONTRADICTS)

        self._ask_some(founders, lambda _: self.work(AskPattern()), LabelPattern, take, seconds)
        wrong = _wrong_among(patterns)
        for member in founders:
            if member.name in wrong:
                leave_out(member)
            elif member in trusted:
                progress.witnesses[member.name] = patterns[member.name]
        self._ask_some(
            members[len(founders) :], lambda _: self.work(AskPattern()), LabelPattern, take, seconds
        )
        return {member: trusted[member] for member in members if member in trusted}

    def _counted(self, members: list[Member], seconds: float | None) -> dict[Member, Counted]:
        found: dict[Member, Counted] = {}

        def take(member: Member, counted: Counted) -> None:
            found[member] = self._checked(member, counted)

        self._ask_some(members, lambda _: self.work(AskCount()), Counted, take, seconds)
        return {member: found[member] for member in members if member in found}

    def _deal(self, trusted: dict[Member, Counted], seconds: float | None) -> None:
        """A photo counts on the first board that has it. One that is gone gives its photos up."""
        progress = self._progress
        if not trusted:
            return
        present = {name: self.of(member) for name, member in self._roster.members.items()}
        progress.enrolled = {name: enrolled for name, enrolled in present.items() if enrolled}
        taken = {digest for enrolled in progress.enrolled.values() for digest in enrolled.digests}
        elsewhere: dict[Member, list[str]] = {}

        def enrol(member: Member, counted: Counted) -> None:
            self._checked(member, counted)
            progress.left_out.discard(member.name)
            progress.enrolled[member.name] = Enrolled(
                identity=member.greeting.identity,
                photos=counted.photos,
                digests=counted.digests,
                counted_elsewhere=elsewhere.get(member, []),
            )
            if member in elsewhere:
                self._roster.note(
                    member.name,
                    f"shares {len(elsewhere[member])} photo(s) with other boards, where they count, and "
                    f"adds {len(counted.digests)} of its own",
                )

        for member, counted in trusted.items():
            if shared := taken.intersection(counted.digests):
                elsewhere[member] = sorted(shared)
            else:
                enrol(member, counted)
            taken.update(counted.digests)
        self._ask_some(
            elsewhere, lambda m: self.work(AskCount(), PRETRAINED, elsewhere[m]), Counted, enrol, seconds
        )

    def _checked(self, member: Member, counted: Counted) -> Counted:
        if counted.photos:
            counted.photos.check(member.greeting.photos.examples)
            is_same_task = counted.photos.task_name == self.agreement.task_name
            agreed = self.agreement.classes, self.agreement.normal
            if not is_same_task or (counted.photos.classes, counted.photos.normal) != agreed:
                raise Refusal("it has counted other classes than the agreed ones")
        if len(counted.digests) != (counted.photos.examples if counted.photos else 0):
            raise Refusal("its digests are not as many as its photos")
        return counted

    def _ask_some(
        self,
        members: Collection[Member],
        work_for: Callable[[Member], Work],
        expected: type[Answer],
        take: Callable[[Member, Answer], None],
        seconds: float | None,
    ) -> None:
        wanted = set(members)
        self._roster.ask(
            lambda member: work_for(member) if member in wanted else None,
            expected,
            take,
            seconds,
            needs_any=False,
        )

    def work(
        self, question: Question, weights: Weights = PRETRAINED, elsewhere: Collection[str] = ()
    ) -> Work:
        return Work(
            question=question, agreement=self.agreement, weights=weights, counted_elsewhere=list(elsewhere)
        )

    def ask(
        self,
        question_for: Callable[[Agreement], Question | None],
        expected: type[Answer],
        take: Callable[[str, Agreement, Answer], None],
        weights: Weights,
        seconds: float | None = None,
        at_once: float = math.inf,
        only: Collection[str] | None = None,
    ) -> list[str]:
        """Ask the boards that have photos that count. Both functions get a description of those photos."""

        def work_for(member: Member) -> Work | None:
            enrolled = self.of(member) if only is None or member.name in only else None
            if enrolled and enrolled.photos and (question := question_for(enrolled.photos)):
                return self.work(question, weights, enrolled.counted_elsewhere)
            return None

        def pass_on(member: Member, answer: Answer) -> None:
            photos = self._progress.enrolled[member.name].photos
            assert photos
            take(member.name, photos, answer)

        return self._roster.ask(work_for, expected, pass_on, seconds, at_once)

    def note(self, board: str, what: str) -> None:
        self._roster.note(board, what)

    def digests_of(self, boards: Collection[str]) -> set[str]:
        enrolled = self._progress.enrolled
        return {digest for name in boards if name in enrolled for digest in enrolled[name].digests}


def _wrong_among(patterns: dict[str, Pattern]) -> list[str]:
    wrong, undecided = label_check.outvoted(patterns)
    if undecided:
        raise ElasticError(
            f"The boards {some(undecided, _WITNESSES)} give different labels to photos that look alike, "
            "and no majority shows who is right. Check their class names, columns and units, and run again."
        )
    return wrong
