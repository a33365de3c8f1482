"""How far a server has come. Its checkpoints hold this."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from elastic_keras.errors import ElasticError, brief
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.label_check import Pattern
from elastic_keras.federation.messages import Terms, Weights
from elastic_keras.federation.scored import ScoresByBoard
from elastic_keras.heads.head import Head, HeldOut
from elastic_keras.heads.scaling import Widths
from elastic_keras.migrations.federation import current_progress
from elastic_keras.recipes.ladder import ONE_PASS, ROUNDS, Climb
from elastic_keras.records.federation import BoardRow, SharedRound

FORMAT_VERSION = 2


class Enrolled(Struct, kw_only=True):
    """A board whose labels have passed. `photos` and `digests` are of its photos that count, if any do."""

    identity: str
    photos: Agreement | None
    digests: list[str]
    counted_elsewhere: list[str]


class Origin(Struct, kw_only=True):
    """Where a head has come from: the `boards` that sent its sums, and their photos' `digests`.

    `moments` are those of their features, and `counts` those of their classes. Format 1 had no digests.
    """

    boards: list[str]
    digests: list[str] | None = None
    moments: np.ndarray
    counts: np.ndarray


@dataclass(kw_only=True)
class Progress(Climb):
    """`origins` and `verdicts` are by the names of the rungs. `weights` are those that rounds have kept.

    A task that looks at each place has its merged statistics as `weights`, and no `head`.
    """

    head: Head | None = None
    format_version: int = FORMAT_VERSION
    weights_digest: str = ""
    terms: Terms | None = None
    phases: dict[str, float] = field(default_factory=dict)

    rows: dict[str, BoardRow] = field(default_factory=dict)
    identities: dict[str, str] = field(default_factory=dict)
    agreement: Agreement | None = None
    enrolled: dict[str, Enrolled] = field(default_factory=dict)
    witnesses: dict[str, Pattern] = field(default_factory=dict)
    left_out: set[str] = field(default_factory=set)

    origins: dict[str, Origin] = field(default_factory=dict)
    verdicts: dict[str, bool] = field(default_factory=dict)
    rounds: list[SharedRound] = field(default_factory=list)
    weights: Weights | None = None
    exit_scores: HeldOut | None = None
    importance: list[float] = field(default_factory=list)
    digests_in_rounds: set[str] = field(default_factory=set)

    tested: ScoresByBoard | None = None

    @property
    def trained_weights(self) -> Weights | None:
        """Those that the head needs, unless they are the pretrained ones."""
        rung = self.rung(ROUNDS)
        return self.weights if rung and rung.kept else None

    @property
    def origin(self) -> Origin:
        return self.origins[ROUNDS if self.trained_weights else ONE_PASS]

    def saved(self) -> dict[str, Any]:
        return msgspec.to_builtins(self, builtin_types=[np.ndarray], enc_hook=lambda number: number.item())

    @classmethod
    def restored(cls, saved: dict[str, Any], widths: Callable[[], Widths]) -> "Progress":
        if saved.get("format_version", 1) > FORMAT_VERSION:
            raise ElasticError("The server's checkpoint is from a later release. Upgrade elastic-keras.")
        try:
            return msgspec.convert(current_progress(saved, widths), cls)
        except (msgspec.ValidationError, LookupError) as error:
            raise ElasticError(
                f"The server's checkpoint is damaged: {brief(error)}. Start afresh with another --out."
            ) from error
