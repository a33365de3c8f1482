"""An inspection model's misses and false alarms in words, and what to do about them."""

from dataclasses import dataclass

from elastic_keras.records.error_rates import ErrorRates, Tally
from elastic_keras.records.evaluation import Evaluation
from elastic_keras.records.result import Result
from elastic_keras.tasks.anomaly.rates import USUAL_FALSE_ALARMS

_ENOUGH = 20  # images; with fewer, even a flawless test leaves room for a rate of 15%
_WEAK_AUROC = 0.8
_TESTED = "test images"
_VALIDATED = "validation images"
_LEFT_OUT = "left-out training images"

_FOR_MISSES = (
    "To miss fewer faults, accept more false alarms: give {}. Or teach it more faulty parts with `update`; "
    "it learns them from five on."
)
_FOR_FALSE_ALARMS = (
    "To mend a false alarm, put that part's photo in a folder called '{}', and give the folder to `update`. "
    "For fewer of them all round, give {}."
)
_FOR_WEAK_SCORES = (
    "Many faults score no higher than good parts, so no threshold will do well. Keep the camera and the "
    "light steady, look at only the part with `--crop`, or try a larger `--input_size`."
)


@dataclass(frozen=True)
class Rate:
    """Its `errors` are among so many `parts`, which were taken from the `source`."""

    errors: str
    parts: str
    tally: Tally
    source: str

    @property
    def counted(self) -> str:
        return f"{self.tally.errors} of {self.tally.examples} {self.parts}"

    def __str__(self) -> str:
        share = f"{self.tally.share:.1%} (95% interval {span(self.tally)})"
        return f"{share}: {self.counted} among the {self.source}"


def span(tally: Tally) -> str:
    return " to ".join(f"{end:.1%}" for end in tally.interval or ())


@dataclass(frozen=True)
class Inspection:
    """`measured` has the rates by their sources. Each rate is told from the first of those that has it."""

    result: Result | Evaluation
    measured: dict[str, ErrorRates]

    @classmethod
    def of(cls, result: Result | Evaluation) -> "Inspection | None":
        """None for a model that has no such rates."""
        sources = {_TESTED: result.test.error_rates}
        if isinstance(result, Result):
            sources |= {_VALIDATED: result.validation_error_rates, _LEFT_OUT: result.estimated_error_rates}
        measured = {source: rates for source, rates in sources.items() if rates}
        return cls(result, measured) if measured else None

    def _both(self, source: str) -> tuple[Rate | None, Rate | None]:
        """The misses and the false alarms. A rate that had no images to count is None."""
        rates = self.measured.get(source)
        if rates is None:
            return None, None
        misses = Rate("misses", "faults", rates.misses, source)
        alarms = Rate("false alarms", "good parts", rates.false_alarms, source)
        return misses if misses.tally.examples else None, alarms if alarms.tally.examples else None

    @property
    def misses(self) -> Rate | None:
        return next((misses for misses, _ in map(self._both, self.measured) if misses), None)

    @property
    def false_alarms(self) -> Rate | None:
        return next((alarms for _, alarms in map(self._both, self.measured) if alarms), None)

    @property
    def rates(self) -> list[Rate]:
        return [rate for rate in (self.misses, self.false_alarms) if rate]

    @property
    def facts(self) -> dict[str, str]:
        return {
            "Faults missed": str(self.misses or "not measured: there were no faults to count"),
            "False alarms": str(self.false_alarms or "not measured: there were no good parts to count"),
        }

    @property
    def threshold(self) -> str:
        [value] = self.result.thresholds or [float("nan")]
        if not isinstance(self.result, Result):
            return f"{value:.3g}"
        miss_rate = self.result.settings.get("miss_rate")
        share = miss_rate or self.result.settings.get("false_alarms") or USUAL_FALSE_ALARMS
        return f"{value:.3g}, set for {_percent(share)} {'misses' if miss_rate else 'false alarms'}"

    @property
    def estimate(self) -> str | None:
        """What the left-out training images say."""
        found = [
            f"{rate.tally.share:.1%} {rate.errors} (95% interval {span(rate.tally)})"
            for rate in self._both(_LEFT_OUT)
            if rate
        ]
        return f"{' and '.join(found)}, among the {_LEFT_OUT}" if found else None

    def _pairs(self) -> list[tuple[Rate, Rate]]:
        pairs = zip(self._both(_TESTED), self._both(_LEFT_OUT), strict=True)
        return [(tested, left_out) for tested, left_out in pairs if tested and left_out]

    @property
    def with_both(self) -> tuple[ErrorRates, str] | None:
        """The rates of images among which were good and faulty parts, and which images those were."""
        return next(((rates, source) for source, rates in self.measured.items() if rates.trade_off), None)

    @property
    def kinds(self) -> list[tuple[str, Tally]]:
        """Each kind of fault that the miss rate counts, with the most missed first."""
        tallies = self.measured[self.misses.source].by_class if self.misses else []
        pairs = zip(self.result.class_names, tallies, strict=False)
        faults = [(name, tally) for name, tally in pairs if tally.examples and name != self.result.normal]
        return sorted(faults, key=lambda pair: (-pair[1].share, -pair[1].examples))

    # The verdict

    @property
    def answer(self) -> str:
        deeds = []
        if misses := self.misses:
            deeds.append(f"misses {misses.counted} ({misses.tally.share:.1%})")
        if alarms := self.false_alarms:
            deeds.append(f"raises a false alarm for {alarms.counted} ({alarms.tally.share:.1%})")
        return f"The model {', and '.join(deeds)}."

    @property
    def note(self) -> str:
        sources = {rate.source for rate in self.rates}
        counted = [f"the {rate.errors} on {rate.source}" for rate in self.rates]
        spans = [f"from {span(rate.tally)} for {rate.errors}" for rate in self.rates]
        where = f"on {sources.pop()}" if len(sources) == 1 else f"apart: {', and '.join(counted)}"
        return f"That was measured {where}. With 95% confidence, the true rate is {', and '.join(spans)}."

    @property
    def findings(self) -> list[str]:
        found = [] if self.misses else ["No faulty part was scored, so how many it misses is not known."]
        found += [
            f"The test has clearly more {tested.errors} than the {_LEFT_OUT} had "
            f"({left_out.tally.share:.1%}), so its {tested.parts} differ from those."
            for tested, left_out in self._pairs()
            if _is_clearly_higher(tested.tally, left_out.tally)
        ]
        kinds = self.kinds
        if len(kinds) > 1 and kinds[0][1].errors:
            name, tally = kinds[0]
            found.append(f"The fault that it misses most is '{name}': {tally.errors} of {tally.examples}.")
        return found

    @property
    def against_parent(self) -> str | None:
        """An update's rates on the test images, before it and after it."""
        update = self.result.update if isinstance(self.result, Result) else None
        tested = self.measured.get(_TESTED)
        if not (update and tested):
            return None
        misses = alarms = 0
        for change, tally in zip(update.classes, tested.by_class, strict=False):
            errors = 0 if change.test_before is None else round((1 - change.test_before) * tally.examples)
            if change.name == self.result.normal:
                alarms += errors
            else:
                misses += errors
        changes = [
            f"the {rate.errors} went from {count} to {rate.tally.errors}"
            for rate, count in zip(self._both(_TESTED), (misses, alarms), strict=True)
            if rate
        ]
        return f"On the same {update.compared_examples} test images, {', and '.join(changes)}."

    @property
    def advice(self) -> list[str]:
        """The commoner error comes first."""
        stricter = "`update RUN --false_alarms` a larger share"
        laxer = "`update RUN --false_alarms` a smaller share"
        if isinstance(self.result, Result) and self.result.settings.get("miss_rate"):
            stricter = "`update RUN --miss_rate` a smaller share"
            laxer = "`update RUN --miss_rate` a larger share"
        remedies = []
        if (misses := self.misses) and misses.tally.errors:
            remedies.append((misses.tally.share, _FOR_MISSES.format(stricter)))
        if (alarms := self.false_alarms) and alarms.tally.errors and alarms.source != _LEFT_OUT:
            remedies.append((alarms.tally.share, _FOR_FALSE_ALARMS.format(self.result.normal, laxer)))
        found = [remedy for _, remedy in sorted(remedies, reverse=True)]
        if (self.result.test.metrics.get("auroc") or 1) < _WEAK_AUROC:
            found.insert(0, _FOR_WEAK_SCORES)
        if not misses:
            found.insert(0, "Photograph some faulty parts, and score them with `evaluate`.")
        found += [
            f"A rate from {rate.tally.examples} {rate.parts} is rough. Score more of them with `evaluate`."
            for rate in self.rates
            if rate.tally.examples < _ENOUGH
        ]
        return found


def _percent(share: object) -> str:
    return f"{100 * share:g}%" if isinstance(share, float) else str(share)


def _is_clearly_higher(tally: Tally, other: Tally) -> bool:
    return bool(tally.interval and other.interval and tally.interval[0] > other.interval[1])
