"""How the server greets the boards, whom it admits, and which model they all end up holding."""

from functools import cached_property

from elastic_keras.backbones.records import SOURCES, UNKNOWN_WEIGHTS, model_names
from elastic_keras.common import console
from elastic_keras.federation import terms
from elastic_keras.federation.agreement import MOST_EXAMPLES
from elastic_keras.federation.backbone import Backbone
from elastic_keras.federation.messages import Greeting, Hello, Leeway, Terms
from elastic_keras.federation.place_backbone import PlaceBackbone
from elastic_keras.federation.roster import Roster
from elastic_keras.federation.wire import Refusal
from elastic_keras.runs.settings import Settings
from elastic_keras.tasks import TASKS

_PASSES = 3  # over a board's photos, at most, for a task that looks at each place


class Reception:
    """A task that looks at each place takes the settings `as_train`, which may leave its size to the photos.

    A named model is built only when it is needed, since the task decides which one that is.
    """

    def __init__(self, settings: Settings, as_train: Settings) -> None:
        self.settings = settings
        if settings.record is UNKNOWN_WEIGHTS:  # it has a size of its own
            self.settings = self.pooled.settings
        self.terms: Terms | None = None
        self._as_train = as_train
        self._places: PlaceBackbone | None = None
        self._task = settings.task

    @cached_property
    def pooled(self) -> Backbone:
        return Backbone(self.settings)

    @property
    def backbone(self) -> Backbone | PlaceBackbone:
        return self._places or self.pooled

    def hello(self) -> Hello:
        as_train = self._as_train
        settings = self._places.settings if self._places else self.settings
        weights = settings.recorded()["weights"]
        return Hello(
            model=settings.model if settings.model in model_names() else None,
            weights=weights if weights in (*SOURCES, "none") else None,
            input_size=settings.side,
            seed=settings.seed,
            has_rounds=bool(settings.budget),
            terms=self.terms or (Terms(settings.task) if settings.task else None),
            leeway=Leeway(
                model=as_train.model if as_train.auto_model else None,
                any_size=as_train.auto_size,
                budget=settings.budget and settings.budget / _PASSES,
            ),
        )

    def admit(self, greeting: Greeting) -> None:
        """Without `--task`, the first board sets the form of the labels."""
        greeting.photos.check(MOST_EXAMPLES)
        task = greeting.photos.task_name
        self._task = self._task or task
        may_differ = not (self.terms or self.settings.task) and terms.have_like_labels(task, self._task)
        if task != self._task and not may_differ:
            raise Refusal(f"its task is {task}, and not {self._task}. Give all the same --task")
        if greeting.wish and not self.terms:
            return
        side = self.backbone.settings.side
        if greeting.input_size != side:
            raise Refusal(
                f"its input size is {greeting.input_size}, and not {side}. Give both the same --input_size"
            )
        if greeting.weights_digest != self.backbone.digest:
            raise Refusal("its weights are not the server's. Give both the same --model and --weights")
        if self.terms and greeting.photos.normal != self.terms.normal:
            raise Refusal("its good class is not the agreed one")

    def settle(self, roster: Roster) -> None:
        """With the boards that have gathered."""
        greetings = [roster.members[name].greeting for name in sorted(roster.members)]
        found = terms.settled(greetings, self.settings.task, self.settings.normal)
        self.adopt(found)
        settings = self.backbone.settings
        good = f", with '{found.normal}' as the good class" if found.normal else ""
        console.say(
            console.printable(
                f"The task is {found.task}{good}. Using {settings.model} at {settings.size} px."
            )
        )
        roster.greet_again(
            self.hello(), lambda greeting: not greeting.wish and greeting.photos.task_name == found.task
        )

    def adopt(self, settled: Terms) -> None:
        self.terms = settled
        self._task = settled.task
        if TASKS[settled.task].method:
            assert settled.layout
            layout = settled.layout
            self._places = PlaceBackbone(self._as_train.for_input(layout.side, layout.size), settled)
