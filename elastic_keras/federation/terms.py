"""What is settled once the boards have gathered: the task, its good class, and how images are looked at.

One board's data may not show these. A single class can be good parts, or one of a classifier's.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from elastic_keras.data.examples import Dataset
from elastic_keras.data.good_class import in_classes_of
from elastic_keras.errors import ElasticError, some, suggestion
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.messages import Greeting, Terms
from elastic_keras.federation.sharing import Wish, sharing_of
from elastic_keras.tasks import DEFAULT_TASK, INSPECTION_TASK, TASKS
from elastic_keras.tasks.anomaly.names import GOOD, sounds_faulty, sounds_good
from elastic_keras.tasks.names import spelled_like


def have_like_labels(task: str, other: str) -> bool:
    """Whether data that was read for one of these tasks can serve the other."""
    return task == other or (TASKS[task].is_one_class and TASKS[other].is_one_class)


def settled(greetings: Sequence[Greeting], task: str | None, normal: str | None) -> Terms:
    """The `task` and the `normal` class are those that the server was given, if any."""
    boards = [greeting.photos for greeting in greetings]
    stated = (greeting.photos.task_name for greeting in greetings if greeting.states_task)
    task = task or next(stated, None) or _task_of(boards)
    if not TASKS[task].method:
        return Terms(task)
    wishes = [Wish(greeting.wish, greeting.photos.examples) for greeting in greetings if greeting.wish]
    if not wishes:
        raise ElasticError("No board has said what size its photos need. Install this release on them.")
    layout = sharing_of(TASKS[task]).layout(wishes)
    if not TASKS[task].has_good_class:
        return Terms(task, layout)
    good = _named(normal, boards) if normal else _good_class_of(boards)
    return Terms(task, layout, good, [good, *_faults_of(boards, good, every_other=bool(normal))])


def in_terms(data: Dataset, terms: Terms, keeps_task: bool) -> Dataset:
    """A board's data, for the task of all, and with their name for the good class."""
    if terms.task in TASKS and have_like_labels(data.task, terms.task) and not keeps_task:
        data = replace(data, task=terms.task)
    if terms.normal is None:
        return data
    own = data.normal if data.normal in data.class_names else None
    return in_classes_of(terms, data, own, knows_faults=len(terms.class_names) > 1)


def _trained(boards: Sequence[Agreement]) -> list[str]:
    """The classes that have training photos, from the largest on."""
    found = Counter[str]()
    for board in boards:
        for name, count in zip(spelled_like(board.classes, list(found)), board.counts, strict=True):
            found[name] += int(count)
    return [name for name, count in found.most_common() if count]


def _task_of(boards: Sequence[Agreement]) -> str:
    """As `train` would read it from all their photos."""
    inspecting = [board for board in boards if board.task.has_good_class]
    if not inspecting:
        return boards[0].task_name
    trained = _trained(boards)

    def is_laid_out_for_it(board: Agreement) -> bool:
        only_tested = set(spelled_like(board.classes, trained)) - set(trained)
        return any(map(sounds_good, board.classes)) and (bool(only_tested) or len(_trained([board])) > 1)

    is_one_class = len({GOOD if sounds_good(name) else name for name in trained}) == 1
    if is_one_class or any(board.normal or is_laid_out_for_it(board) for board in inspecting):
        return INSPECTION_TASK
    return DEFAULT_TASK


def _named(normal: str, boards: Sequence[Agreement]) -> str:
    trained = _trained(boards)
    [found] = spelled_like([normal], trained)
    if found not in trained and not any(board.normal for board in boards):
        raise ElasticError(
            f"--normal must name a class, and no board trains on '{normal}'.{suggestion(normal, trained)} "
            f"They have {some(trained, 8)}."
        )
    return found


def _good_class_of(boards: Sequence[Agreement]) -> str:
    trained = _trained(boards)
    candidates = [board.normal for board in boards if board.normal] or list(filter(sounds_good, trained))
    if not candidates and all(len(_trained([board])) == 1 for board in boards):
        candidates = [name for name in trained if not sounds_faulty(name)]
    if not candidates:
        raise ElasticError(
            "Inspection learns from good parts, and it is not clear which of the boards' classes has them: "
            f"{some(trained, 6)}. Name it with --normal. To tell classes apart, give two or more, and "
            "--task multiclass."
        )
    return candidates[0]


def _faults_of(boards: Sequence[Agreement], good: str, every_other: bool) -> list[str]:
    """Those that are known to be. Each board judges its other classes by their names, as `update` does."""
    faults = set()
    for board in boards:
        names = spelled_like(board.classes, [good])
        if every_other and good in names:
            faults.update(names)
        elif every_other or len(names) > 1:
            faults.update(name for name in names if not sounds_good(name))
    return sorted(faults - {good, *(board.normal for board in boards)})
