"""A finished run's record, which is stored as result.json. docs/formats.md describes its fields."""

from typing import Any

import msgspec
from msgspec import Struct, field

from elastic_keras.common.files import plain
from elastic_keras.records.conditions import Conditions
from elastic_keras.records.federation import Federation
from elastic_keras.records.plan import Plan
from elastic_keras.records.scores import Mistake, Scorecard
from elastic_keras.records.telemetry import Telemetry
from elastic_keras.records.training import Training
from elastic_keras.records.update import Update

FORMAT_VERSION = 7

Setting = str | bool | int | float | list[str | int | float] | None


class Source(Struct, kw_only=True):
    """Where the data was, in a form that works from any folder."""

    dataset: str | None = None
    data_dir: str | None = None


class Result(Training, kw_only=True):
    """`trained_on` is None if the release that made the run kept no record of its images."""

    version: str
    class_names: list[str]
    settings: dict[str, Setting]
    conditions: Conditions
    source: Source = field(default_factory=Source)
    test: Scorecard = field(default_factory=Scorecard)
    warnings: list[str] = field(default_factory=list)
    skipped_files: list[str] = field(default_factory=list)
    skipped_reasons: dict[str, str] = field(default_factory=dict)
    peak_rss_mb: float = 0.0
    update: Update | None = None
    federation: Federation | None = None
    telemetry: Telemetry | None = None
    tensor_names: list[str] = field(default_factory=list)
    trained_on: str | None = None
    plan: Plan | None = None
    doubted: list[Mistake] = field(default_factory=list)

    def as_fields(self) -> dict[str, Any]:
        """As in the file, where the test's scores lie among the other fields."""
        fields = plain(self)
        del fields["test"]
        return {**plain(self.test.as_fields()), **fields}

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> "Result":
        """Raises ValueError, which names the field, if one is missing or of the wrong kind."""
        result = msgspec.convert(fields, cls)
        result.test = Scorecard.from_fields(fields)
        return result
