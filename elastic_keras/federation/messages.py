"""What the server and the boards send each other. Each question is followed by its answer.

The server sends a `Request`, and the board a `Reply`. A request says all that it needs, so a board can start
again at any stage. `wire` writes and reads them.
"""

from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from elastic_keras.federation.agreement import MOST_EXAMPLES, Agreement, Text
from elastic_keras.federation.label_check import Pattern
from elastic_keras.federation.sent_head import SentHead
from elastic_keras.heads.linear import Linear
from elastic_keras.heads.tuning import Tuning
from elastic_keras.heads.unknown import Novelty
from elastic_keras.recipes.options import Augment, Balance
from elastic_keras.records.federation import Federation
from elastic_keras.records.training import Training

Count = Annotated[int, Meta(ge=0, le=MOST_EXAMPLES)]
Amount = Annotated[float, Meta(ge=0, le=1e9)]
Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{12}\Z")]
Share = Annotated[float, Meta(ge=0, le=1)]


class Tagged(Struct, eq=False, tag_field="kind", tag=True):
    """In a message it is marked with the name of its class, or with the `tag` that the class states."""


class Hello(Tagged):
    """`model` and `weights` are None if they are files, whose paths mean nothing to a board."""

    model: Text | None
    weights: Text | None
    input_size: Annotated[int, Meta(ge=1, le=MOST_EXAMPLES)]
    seed: Annotated[int, Meta(ge=0, le=2**32)]
    has_rounds: bool


class Greeting(Tagged):
    """`identity` tells a board that has started again from another one of the same name."""

    identity: Text
    weights_digest: Text
    input_size: Count
    photos: Agreement
    test_digests: list[Digest]


class AskCount(Tagged, tag="count"):
    pass


class Counted(Tagged):
    """The training photos that count on a board, in the agreed classes. `photos` is None if none does."""

    photos: Agreement | None
    digests: list[Digest]


class AskPattern(Tagged, tag="pattern"):
    pass


class LabelPattern(Tagged):
    pattern: Pattern
    counted: Counted


class AskMoments(Tagged, tag="moments"):
    pass


class FeatureMoments(Tagged):
    """A row of the features' means, and one of their spreads."""

    examples: Annotated[int, Meta(ge=1)]
    moments: np.ndarray


class AskTrialSums(Tagged, tag="trial sums"):
    """Of features that are scaled by all the boards' `moments`, and hashed depth by depth."""

    moments: np.ndarray


class AskSums(Tagged, tag="sums"):
    moments: np.ndarray
    depth_weights: list[Share]


class Root(Struct, frozen=True, eq=False):
    """The sums of `examples` photos, as the upper part of their triangular root."""

    examples: Count
    upper: np.ndarray


class FeatureSums(Tagged):
    """`labelled` says for each output whether the board has labels for it.

    `sketch` shows the features' main directions. The trial sums have none.
    """

    fitted: Root
    held: Root
    labelled: list[bool]
    counts: np.ndarray
    sketch: np.ndarray | None = None


class AskScores(Tagged, tag="scores"):
    """For the `Scores` of up to `most` held-out photos."""

    head: Linear
    novelty: Novelty
    most: Count


class Scores(Tagged):
    """Single photos' outputs and labels. `distances` answer `AskScores` alone.

    `groups` answer `AskToTest` alone. Related photos share a number there.
    """

    logits: np.ndarray
    labels: np.ndarray
    distances: np.ndarray | None = None
    groups: np.ndarray | None = None


class AskToTrain(Tagged, tag="train"):
    """`importance` is how far all the boards moved each tensor in the last round."""

    number: Count
    seconds: Amount
    learning_rate: Amount
    augment: Augment
    importance: list[Annotated[float, Meta(ge=0, le=1e30)]]


class Changes(Tagged):
    """To the arrays that a board has trained, by their keys in `Weights`."""

    steps: Count = 0
    seconds: Amount = 0.0
    arrays: dict[Text, np.ndarray] = {}


class AskToJudge(Tagged, tag="judge"):
    """For the `Scores` of up to `most` held-out photos, at the deepest exit that has been trained."""

    most: Count


class AskToTest(Tagged, tag="test"):
    """For the `Scores` of up to `most` test photos. Those in `met` are trained or tested on elsewhere."""

    head: Linear
    tuning: Tuning
    met: list[Digest]
    most: Count


class Finish(Tagged, tag="finish"):
    """All that a run's folder is made from. `trained_on` has the digests of every photo that taught it."""

    head: SentHead
    trained_on: list[Digest]
    training: Training
    federation: Federation
    budget: Amount | None
    balance: Balance


class Done(Tagged):
    pass


class Refused(Tagged):
    cause: Text


class Failure(Tagged):
    """A board's last words."""

    cause: Text


class Weights(Struct, frozen=True, eq=False):
    """What rounds have trained. A board keeps the last few by `name`, and is then sent no `arrays`."""

    name: Text = ""
    arrays: dict[Text, np.ndarray] = {}


PRETRAINED = Weights()

Question = (
    AskCount
    | AskPattern
    | AskMoments
    | AskTrialSums
    | AskSums
    | AskScores
    | AskToTrain
    | AskToJudge
    | AskToTest
    | Finish
)
Answer = Greeting | Counted | LabelPattern | FeatureMoments | FeatureSums | Scores | Changes | Done | Failure


class Work(Tagged):
    """A question about the board's photos, less those that are `counted_elsewhere`."""

    question: Question
    agreement: Agreement
    weights: Weights = PRETRAINED
    counted_elsewhere: list[Digest] = []

    @property
    def stage(self) -> str:
        return str(self.question.__struct_config__.tag)


class Request(Struct, frozen=True):
    body: Hello | Work | Refused


class Reply(Struct, frozen=True, kw_only=True):
    """The times are those since the last reply. `holds` names the `Weights` that the board has."""

    board: Text
    answer: Answer
    seconds: Amount = 0.0
    processor_seconds: Amount = 0.0
    pace: Amount = 0.0
    holds: Annotated[list[Text], Meta(max_length=8)] = []
