"""How many labels does teach's "Label next" save, and is the score that it shows fair?

    python -m benchmarks.label_next --data_dir DATA

The training images are the unlabelled photos, and a stand-in for the user gives each offered one its true
class. The same model, with labels at random, is the baseline. Features are kept in the work folder.
"""

import argparse
import statistics
from collections.abc import Iterator
from pathlib import Path

from benchmarks.rows import RESULTS, Case, Ledger, Measures
from benchmarks.sets import COFFEE, EUROSAT, SIGNS
from elastic_keras.common import console
from elastic_keras.data.readers.formats.taught import Row, lot_of
from elastic_keras.heads.linear import one_thread
from elastic_keras.teach import offers
from elastic_keras.teach.backbone import Backbone, FeatureStore
from elastic_keras.teach.jobs.job import Lesson
from elastic_keras.teach.jobs.learner import Learner
from elastic_keras.teach.jobs.space import Space
from elastic_keras.teach.labelling import SKIPPED, Labelling
from elastic_keras.teach.notes import Notes
from elastic_keras.teach.photos import Album, Framing, Photo

_CHOSEN_LABELS = (120, 180)
_RANDOM_LABELS = (120, 180, 300)


class Pool:
    """A data set's features. The test images are never offered, and play no part in their scale."""

    def __init__(self, folder: Path, work: Path) -> None:
        self.train = Album.of((folder / "train").resolve())
        self.test = Album.of((folder / "test").resolve())
        framing = Framing.of(self.train, None)
        backbone = Backbone.named(Notes(), framing)
        work.mkdir(parents=True, exist_ok=True)
        store = FeatureStore(work, backbone, framing)
        self.learner = Learner(Space(backbone.widths), backbone.of_picture)
        for album in (self.train, self.test):
            missing = [photo for photo in album if store.get(photo) is None]
            store.put(dict(backbone.of_photos(missing, framing, {})))
            for photo in album:
                features = store.get(photo)
                assert features is not None
                self.learner.space.add(photo.key, features)
            self.learner.space.update()


class Session:
    """One user's labelling. The `seed` is part of the photos' names, and so sets their lots."""

    def __init__(self, pool: Pool, seed: int) -> None:
        self._pool = pool
        self._photos = {f"{seed}/{photo.name}": photo for photo in pool.train}
        self._by_lot = sorted(self._photos, key=lot_of)
        classes = sorted(set(map(_truth, pool.train)))
        self._blank = Labelling.of(Notes(classes=classes), map(Row, self._photos))

    def at_random(self, count: int) -> Measures:
        labelling = self._blank
        for offer in offers.draws(labelling, self._by_lot, count):
            labelling = self._answered(labelling, offer)
        return self._measured(labelling)

    def as_offered(self, counts: tuple[int, ...]) -> Iterator[Measures]:
        labelling = self._blank
        while len(labelling.labelled) < max(counts):
            [offer] = offers.offers(labelling, self._by_lot, self._lesson(labelling, {}).unsure, 1)
            labelling = self._answered(labelling, offer)
            if len(labelling.labelled) in counts:
                yield self._measured(labelling)

    def _answered(self, labelling: Labelling, offer: offers.Offer) -> Labelling:
        label = _truth(self._photos[offer.name])
        return labelling.with_label([offer.name], label, offer.origin).settled(self._by_lot)

    def _lesson(self, labelling: Labelling, others: dict[str, Photo]) -> Lesson:
        photos = {name: self._photos[name] for name in self._by_lot} | others
        return self._pool.learner.lesson(labelling, {name: photo.key for name, photo in photos.items()})

    def _measured(self, labelling: Labelling) -> Measures:
        tested = {f"test/{photo.name}": photo for photo in self._pool.test}
        lesson = self._lesson(labelling.with_rows(Row(name, mark=SKIPPED) for name in tested), tested)
        guesses = ((lesson.guess(name), photo) for name, photo in tested.items())
        return Measures(
            train_examples=len(labelling.labelled),
            test_examples=len(tested),
            test_accuracy=sum(guess.name == _truth(photo) for guess, photo in guesses if guess) / len(tested),
            shown_accuracy=lesson.score.value or 0.0,
        )


def _truth(photo: Photo) -> str:
    return photo.file.parent.name


def _summary(found: list[Measures]) -> list[str]:
    accuracy = statistics.mean(each.test_accuracy for each in found)
    gaps = [100 * (each.shown_accuracy - each.test_accuracy) for each in found if each.shown_accuracy]
    if len(gaps) < 2:
        return [f"{accuracy:.1%}", ""]
    return [
        f"{accuracy:.1%}",
        f"{statistics.mean(gaps):+.1f} ± {statistics.stdev(gaps) / len(gaps) ** 0.5:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data_dir", type=Path, required=True, help="holds a folder for each data set")
    add("--sets", nargs="+", default=[data.name for data in (EUROSAT, SIGNS, COFFEE)])
    add("--seeds", type=int, default=5)
    add("--work", type=Path, default=Path("runs/benchmarks"), help="default: %(default)s")
    add("--rows", type=Path, default=RESULTS / "label-next.jsonl", help="gets the raw rows")
    given = parser.parse_args()

    ledger = Ledger(given.rows)
    table = [["Data", "Photos", "Labels", "Test accuracy", "Shown less that, in points"]]
    for name in given.sets:
        pool = Pool(given.data_dir / name, given.work / "label-next" / name)
        found: dict[tuple[str, int], list[Measures]] = {}
        for seed in range(given.seeds):
            session = Session(pool, seed)
            with one_thread():
                runs = [("random", session.at_random(count)) for count in _RANDOM_LABELS]
                runs += [("label next", measures) for measures in session.as_offered(_CHOSEN_LABELS)]
            for rule, measures in runs:
                labels = measures.train_examples
                ledger.add(Case("label next", name, rule, f"{labels} labels, seed {seed}"), measures)
                found.setdefault((rule, labels), []).append(measures)
        table += [[name, rule, str(count), *_summary(each)] for (rule, count), each in found.items()]
    console.print_table(table)


if __name__ == "__main__":
    main()
