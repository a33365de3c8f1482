"""The field `federation` of result.json, which docs/formats.md describes."""

from msgspec import Struct


class BoardRow(Struct, kw_only=True):
    """`pace` is in seconds per image. A board whose test gives no score has no `test_accuracy`."""

    name: str
    examples: int = 0
    classes: int = 0
    seconds: float = 0.0
    processor_seconds: float = 0.0
    pace: float = 0.0
    bytes_sent: int = 0
    bytes_received: int = 0
    test_examples: int = 0
    test_accuracy: float | None = None
    notes: list[str] = []
    in_head: bool = False


class BoardEffort(Struct, kw_only=True):
    """What one board did in one round."""

    seconds: float
    steps: int
    tensors: int


class SharedRound(Struct, kw_only=True):
    """The boards had `seconds` to train. With its messages and its judging, the round `took` longer."""

    seconds: float
    took: float
    learning_rate: float
    boards: dict[str, BoardEffort]
    validation_accuracy: float
    kept: bool


class Federation(Struct, kw_only=True):
    """`board` is the name of the board that wrote the result, or None on the server."""

    board: str | None = None
    boards: list[BoardRow] = []
    rounds: list[SharedRound] = []
