"""What the server and the boards send each other. Each question is followed by its answer.

The server sends a `Request`, and the board a `Reply`. A request says all that it needs, so a board can start
again at any stage. `wire` writes and reads them.
"""

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from elastic_keras.common.geometry import Size
from elastic_keras.federation.agreement import MOST_EXAMPLES, Agreement, Text
from elastic_keras.federation.label_check import Pattern
from elastic_keras.federation.sent_head import SentHead
from elastic_keras.heads.linear import Linear
from elastic_keras.heads.tuning import Tuning
from elastic_keras.heads.unknown import Novelty
from elastic_keras.recipes.options import MAX_INPUT_SIZE, Augment, Balance
from elastic_keras.records.federation import Federation
from elastic_keras.records.training import Training

Count = Annotated[int, Meta(ge=0, le=MOST_EXAMPLES)]
Amount = Annotated[float, Meta(ge=0, le=1e9)]
Digest = Annotated[str, Meta(pattern=r"^[0-9a-f]{12}\Z")]
Share = Annotated[float, Meta(ge=0, le=1)]
Pixels = Annotated[int, Meta(ge=1, le=3 * MAX_INPUT_SIZE)]
Arrays = dict[Text, np.ndarray]


class Tagged(Struct, eq=False, tag_field="kind", tag=True):
    """In a message it is marked with the name of its class, or with the `tag` that the class states."""


class Layout(Struct, frozen=True):
    """How a model that looks at each place sees an image. `side` only says how large that is.

    It has maps at those `strides`, and may take so many rows and columns of `tiles`.
    """

    side: Pixels
    height: Pixels
    width: Pixels
    strides: Annotated[list[Literal[4, 8, 16, 32]], Meta(min_length=1, max_length=4)]
    tiles: Annotated[list[Annotated[int, Meta(ge=1, le=64)]], Meta(min_length=2, max_length=2)] | None = None

    @property
    def size(self) -> Size:
        return Size(self.height, self.width)


class Terms(Struct, frozen=True):
    """What terms.py settles. `class_names` has the `normal` class, and those that are known to be faults."""

    task: Text
    layout: Layout | None = None
    normal: Text | None = None
    class_names: list[Text] = []


class Leeway(Struct, frozen=True):
    """What a board goes by to wish for a `Layout`. A `model` takes the place of the one in the `Hello`."""

    model: Text | None = None
    any_size: bool = False
    budget: Amount | None = None


class Hello(Tagged):
    """`model` and `weights` are None if they are files, whose paths mean nothing to a board.

    Until the boards have gathered, the `terms` have at most a task.
    """

    model: Text | None
    weights: Text | None
    input_size: Annotated[int, Meta(ge=1, le=MOST_EXAMPLES)]
    seed: Annotated[int, Meta(ge=0, le=2**32)]
    has_rounds: bool
    terms: Terms | None = None
    leeway: Leeway = Leeway()


class Greeting(Tagged):
    """`identity` tells a board that has started again from another one of the same name.

    A board that needs a layout for its model has a `wish` for it, and no weights yet. It is greeted again.
    """

    identity: Text
    weights_digest: Text
    input_size: Count
    photos: Agreement
    test_digests: list[Digest]
    states_task: bool = False
    wish: Layout | None = None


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


class AskStatistics(Tagged, tag="statistics"):
    """Of a task that looks at each place."""


class Offer(Tagged):
    """`arrays` is empty if the board has too few photos to sum. `digests` are of all those that it uses."""

    arrays: Arrays
    digests: list[Digest]


class AskLeftOut(Tagged, tag="left out"):
    """For the answer to that `visit` of the task's `Sharing`, from `about` so many photos."""

    visit: Count
    about: Annotated[int, Meta(ge=1)]


class LeftOut(Tagged):
    arrays: Arrays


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
    arrays: Arrays = {}


class AskToJudge(Tagged, tag="judge"):
    """For the `Scores` of up to `most` held-out photos, at the deepest exit that has been trained."""

    most: Count


class AskToTest(Tagged, tag="test"):
    """For the `Scores` of up to `most` test photos. Those in `met` are trained or tested on elsewhere."""

    head: Linear | None
    tuning: Tuning | None
    met: list[Digest]
    most: Count


class Finish(Tagged, tag="finish"):
    """All that a run's folder is made from. `trained_on` has the digests of every photo that taught it.

    A head that looks at each place is not sent, here or for a test. It is solved from the `Weights`.
    """

    head: SentHead | None
    trained_on: list[Digest]
    training: Training
    federation: Federation
    budget: Amount | None
    balance: Balance
    miss_rate: Share | None = None
    false_alarms: Share | None = None

    @property
    def head_and_tuning(self) -> tuple[Linear | None, Tuning | None]:
        return (self.head.linear, self.head.tuning) if self.head else (None, None)


class Done(Tagged):
    pass


class Refused(Tagged):
    cause: Text


class Failure(Tagged):
    """A board's last words."""

    cause: Text


class Weights(Struct, frozen=True, eq=False):
    """What rounds have trained, or the merged statistics of a task that looks at each place.

    A board keeps the last few by `name`, and is then sent no `arrays`.
    """

    name: Text = ""
    arrays: Arrays = {}


PRETRAINED = Weights()

Question = (
    AskCount
    | AskPattern
    | AskMoments
    | AskTrialSums
    | AskSums
    | AskScores
    | AskStatistics
    | AskLeftOut
    | AskToTrain
    | AskToJudge
    | AskToTest
    | Finish
)
Answer = (
    Greeting
    | Counted
    | LabelPattern
    | FeatureMoments
    | FeatureSums
    | Scores
    | Offer
    | LeftOut
    | Changes
    | Done
    | Failure
)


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
