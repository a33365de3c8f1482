"""How far a server has come. Its checkpoints hold this."""

from typing import Any

import msgspec
import numpy as np
from msgspec import Struct

from elastic_keras.errors import ElasticError, brief
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.label_check import Pattern
from elastic_keras.federation.messages import SharedHead, Weights
from elastic_keras.federation.scored import ScoresByBoard
from elastic_keras.migrations.federation import current_progress
from elastic_keras.records.federation import BoardRow, SharedRound
from elastic_keras.records.training import Rung

FORMAT_VERSION = 2


class Enrolled(Struct, kw_only=True):
    """A board whose labels have passed. `photos` and `digests` are of its photos that count, if any do."""

    identity: str
    photos: Agreement | None
    digests: list[str]
    counted_elsewhere: list[str]


class SolvedHead(Struct, kw_only=True):
    """A head, with what stays on the server. `held` is from a head that was solved without those photos.

    `boards` sent its sums, and `digests` are those of their photos. Format 1 did not record the digests.
    """

    shared: SharedHead
    moments: np.ndarray
    held: ScoresByBoard
    boards: list[str]
    digests: list[str] | None = None


class Progress(Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    weights_digest: str
    phases: dict[str, float] = {}

    rows: dict[str, BoardRow] = {}
    identities: dict[str, str] = {}
    agreement: Agreement | None = None
    enrolled: dict[str, Enrolled] = {}
    witnesses: dict[str, Pattern] = {}
    left_out: set[str] = set()

    head: SolvedHead | None = None
    head_is_trained: bool = False
    rungs: list[Rung] = []

    rounds: list[SharedRound] = []
    weights: Weights | None = None
    exit_scores: ScoresByBoard | None = None
    importance: list[float] = []
    digests_in_rounds: set[str] = set()

    stop_reason: str = ""
    tested: ScoresByBoard | None = None

    def saved(self) -> dict[str, Any]:
        return msgspec.to_builtins(self, builtin_types=[np.ndarray])

    @classmethod
    def restored(cls, saved: dict[str, Any]) -> "Progress":
        if saved.get("format_version", 1) > FORMAT_VERSION:
            raise ElasticError("The server's checkpoint is from a later release. Upgrade elastic-keras.")
        try:
            return msgspec.convert(current_progress(saved), cls)
        except (msgspec.ValidationError, LookupError) as error:
            raise ElasticError(
                f"The server's checkpoint is damaged: {brief(error)}. Start afresh with another --out."
            ) from error
