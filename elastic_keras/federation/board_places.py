"""A board's part of a task that looks at each place: its own pass, and its answers to the visits."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from elastic_keras.common import console
from elastic_keras.common.clock import Clock
from elastic_keras.data.examples import Examples
from elastic_keras.errors import warn
from elastic_keras.federation.agreement import Agreement
from elastic_keras.federation.messages import Arrays, AskLeftOut, LeftOut, Offer
from elastic_keras.federation.place_backbone import PlaceBackbone
from elastic_keras.federation.pooled import chunks_of
from elastic_keras.federation.sharing import Folds
from elastic_keras.federation.wire import Refusal, at_most
from elastic_keras.heads.head import HeldOut
from elastic_keras.recipes import assembly
from elastic_keras.recipes.places.batches import image_bytes
from elastic_keras.recipes.places.method import Batch
from elastic_keras.recipes.places.site import Places
from elastic_keras.recipes.progress import Progress
from elastic_keras.runs import scoring
from elastic_keras.session.session import Session
from elastic_keras.tasks.task import Thresholds

_FEWEST_FOLDS = 5
_FOLD_BYTES = 32 * 10**6
_FOLD_SIZES = 4, 32
_OVERSIZE = 3  # times a fold's size; a larger group is divided, as in one machine's batches


class LocalPlaces:
    """Making one runs the pass, as `train` does. It offers no sums of under `fewest` different photos."""

    def __init__(self, backbone: PlaceBackbone, agreement: Agreement, train: Examples, fewest: int) -> None:
        self._backbone = backbone
        self._agreement = agreement
        self._sharing = backbone.sharing(agreement)
        self._fewest = max(fewest, self._sharing.fewest)
        is_summed = self._sharing.is_summed(train.labels)
        self._summed = train.where(is_summed)
        self._others = train.where(~is_summed)
        self._learnt = self._summed.where([])
        self._groups = np.empty(0, int)
        self._offered: Arrays = {}
        self._held_out: HeldOut | None = None
        self._set_aside: list[str] = []
        if len(set(self._summed.digests)) >= self._fewest:
            self._learn()
        if len(self._summed) and not self._offered:
            warn(
                f"This board has fewer than {self._fewest} different {self._sharing.summed_photos} to learn "
                "from, so it sends no sums of them. Add photos, or see --allow_few."
            )

    def _learn(self) -> None:
        backbone = self._backbone
        agreement = self._agreement
        summed = self._summed
        session = Session(Clock())
        problem = assembly.prepare(
            backbone.network, (summed, None), agreement.task, backbone.settings, session
        )
        problem = replace(problem, outputs=agreement.outputs)
        places = Places(problem, Progress())
        places.climb.head = places.first_head()
        places.finish()
        backbone.pace = places.extractor.running.pace
        self._held_out = places.held_out()
        self._set_aside = backbone.method.set_aside(places.learnt.statistics)

        learnt = set(places.learnt.digests) - set(self._set_aside)
        if len(learnt) < self._fewest:
            return
        is_learnt = np.isin(summed.digests, list(learnt))
        self._learnt = summed.where(is_learnt)
        self._groups = (np.arange(len(summed)) if problem.groups is None else problem.groups)[is_learnt]
        self._others += summed.where(~is_learnt)
        self._offered = self._sharing.offered(places.learnt.statistics)

    def offer(self) -> Offer:
        return Offer(self._offered, sorted((self._learnt + self._others).without_unreadable().digests))

    def left_out(self, question: AskLeftOut) -> LeftOut:
        """The backbone must have the merged statistics."""
        visits = self._sharing.visits()
        visit = visits[at_most(question.visit, "visit", len(visits) - 1)]
        folds = Folds(
            self._batches(self._learnt, self._groups, question.about),
            self._batches(self._others, np.arange(len(self._others)), question.about),
            self._fewest,
        )
        try:
            return LeftOut(visit.answer(self._backbone.statistics(self._agreement), folds))
        except np.linalg.LinAlgError as error:
            raise Refusal("its statistics do not include this board's") from error

    def _batches(self, examples: Examples, groups: np.ndarray, about: int) -> Iterator[Batch]:
        """Of about so many of the examples."""
        if not len(examples):
            return
        extractor = self._backbone.extractor
        fitting = np.clip(_FOLD_BYTES // image_bytes(extractor.shapes), *_FOLD_SIZES)
        size = min(math.ceil(len(examples) / _FEWEST_FOLDS), int(fitting))
        folds = folds_of(groups, size)[:: math.ceil(len(examples) / about)]
        digests = np.array(examples.digests)
        with console.progress("Scoring", sum(map(len, folds)), "image") as bar:
            for fold in folds:
                if parts := list(extractor.batches(examples, fold)):
                    found = np.concatenate([indices for indices, _ in parts])
                    maps = list(map(np.concatenate, zip(*(maps for _, maps in parts), strict=True)))
                    yield Batch(maps, examples.labels[found], digests[found], groups[found])
                bar.update(len(fold))

    def doubts(self, thresholds: Thresholds) -> scoring.Doubts:
        """Going by this board's own photos alone."""
        if self._held_out is None:
            return scoring.Doubts()
        examples = self._summed.subset(self._held_out.examples)
        names, task = self._agreement.classes, self._agreement.task
        return scoring.doubted(names, task, thresholds, examples, self._held_out.logits, self._set_aside)


def folds_of(groups: np.ndarray, size: int) -> list[np.ndarray]:
    """Runs of about `size` neighbours, since photos that were taken in a row are alike. Groups stay whole."""
    _, firsts, numbers = np.unique(groups, return_index=True, return_inverse=True)
    order = np.argsort(firsts[numbers], kind="stable")
    leaders = firsts[numbers][order]
    fold_of = np.searchsorted(leaders, leaders) // size
    folds = np.split(order, np.flatnonzero(np.diff(fold_of)) + 1)
    return [part for fold in folds for part in chunks_of(fold, _OVERSIZE * size)]
