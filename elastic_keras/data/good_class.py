"""Which class of a data set is that of good parts: for a first run, and for a model that has one already."""

from dataclasses import replace

from elastic_keras.common import console
from elastic_keras.data.examples import Dataset
from elastic_keras.errors import ElasticError, some, suggestion, warn
from elastic_keras.tasks import TASKS, Described
from elastic_keras.tasks.anomaly.names import FAULT, mentions_good, sounds_faulty, sounds_good
from elastic_keras.tasks.names import spelled_like


def with_good_class(data: Dataset, stated: str | None) -> Dataset:
    """For a first run. Data for a task that has no good class stays as it is."""
    if not TASKS[data.task].has_good_class:
        return data
    trained = [name for name, count in zip(data.class_names, data.counts(data.train), strict=True) if count]
    normal = _good_among(trained) if stated is None else _stated(stated, data.class_names)
    alike = [name for name in data.class_names if name not in trained and sounds_good(name)]
    data = _merged(data, alike, normal)
    _warn_of_good_faults(data.class_names, normal)
    return data


def in_classes_of(
    model: Described, data: Dataset, stated: str | None = None, knows_faults: bool = False
) -> Dataset:
    """With the model's name for the good class. `stated` is the data's name for it."""
    if not TASKS[data.task].has_good_class:
        return data
    assert model.normal is not None
    names = spelled_like(data.class_names, model.class_names)
    data = replace(data, class_names=names)
    strangers = [name for name in names if name not in model.class_names]
    good = list(filter(sounds_good, strangers)) if stated is None else [_stated(stated, names)]
    if stated is None and names == strangers and len(names) == 1 and not (good or sounds_faulty(names[0])):
        good = [_only_class(names[0], model.normal, knows_faults)]
    elif names and model.normal not in names and not good:
        faults = "All these images count as faults, since no class is called"
        tell = (
            console.say if all(name in model.class_names or sounds_faulty(name) for name in names) else warn
        )
        tell(
            console.printable(f"{faults} '{model.normal}'. If some are good, name their class with --normal.")
        )
    else:
        _warn_of_good_faults([name for name in strangers if name not in good], model.normal)
    return _merged(data, good, model.normal)


def with_unnamed_fault(names: list[str], outputs: int) -> list[str]:
    """For numbered labels that call for so many `outputs`. Beside good parts alone, 1 is any fault."""
    return [*names, FAULT] if (len(names), outputs) == (1, 2) else names


def _good_among(trained: list[str]) -> str:
    candidates = list(filter(sounds_good, trained))
    if not candidates and len(trained) == 1 and not sounds_faulty(trained[0]):
        candidates = trained
    if len(candidates) != 1:
        raise ElasticError(
            f"Inspection learns from good parts, and it is not clear which training class has them: "
            f"{some(trained, 6)}. Name it with --normal. If several do, put their folders into one called "
            "'good'. To tell classes apart, give two or more, and --task multiclass."
        )
    return candidates[0]


def _warn_of_good_faults(names: list[str], normal: str) -> None:
    if odd := [name for name in names if name != normal and (sounds_good(name) or mentions_good(name))]:
        warn(f"The images of {some(odd)} count as faults. If they are good parts, move them into '{normal}'.")


def _only_class(name: str, normal: str, knows_faults: bool) -> str:
    if knows_faults:
        raise ElasticError(
            f"It is not clear whether '{name}' holds good parts or a new kind of fault. Call it '{normal}', "
            f"or '{name} fault'."
        )
    warn(f"The images of '{name}' count as good parts. If they are faulty, call it '{name} fault'.")
    return name


def _stated(name: str, names: list[str]) -> str:
    [found] = spelled_like([name], names)
    if found not in names:
        raise ElasticError(
            f"--normal must name a class, and there is no '{name}'.{suggestion(name, names)} "
            f"The data has {some(names, 8)}."
        )
    return found


def _merged(data: Dataset, good: list[str], normal: str) -> Dataset:
    """The `good` classes become the `normal` one."""
    task = TASKS[data.task]
    fates = [normal if name in good else name for name in data.class_names]
    names = list(dict.fromkeys(fates))
    data = data.map(lambda part: replace(part, labels=task.renumbered(part.labels, fates, names)))
    return replace(data, class_names=names, normal=normal)
