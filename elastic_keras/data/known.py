"""The images that a run knows, and the part that each has in it. images.npz stores them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from elastic_keras.common.crop import Crop
from elastic_keras.data import survey
from elastic_keras.data.decode import ImageFile, UnreadableImageError
from elastic_keras.data.examples import Dataset, Examples, Ledger, Loader
from elastic_keras.data.families import find_families, relations
from elastic_keras.data.likeness import SURE
from elastic_keras.data.sizes import cropped
from elastic_keras.tasks.names import spelled_like

TRAIN = "train"
VALIDATION = "validation"
TEST = "test"
TAUGHT = "taught"
"""A test image that is trained on too. It is scored by a prediction that was made without its relations."""
EARLIER = "earlier"
"""An image that the model has met, and that is no part of this run's data. It has no label."""
ROLES = np.array([TRAIN, VALIDATION, TEST, TAUGHT, EARLIER])


def roles_like(role: str, count: int) -> np.ndarray:
    return np.full(count, role, ROLES.dtype)


def name_without_file(digest: str) -> str:
    return f"image {digest}"


def no_file() -> np.ndarray:
    """The loader of an image that is known only by its digest."""
    raise UnreadableImageError("its file is not at hand")


@dataclass(frozen=True, eq=False)
class KnownImages:
    """The `examples` are named by their absolute paths. Their ledger has digests, groups, families and looks.

    For images that updates have brought, `left_out` has logits that were made without them, by digest.
    `replaced` has the labels that corrections have replaced. `renamed` leads from a class's former name to
    its present one, or to '' if it was removed. `forgotten` has the digests of such classes' test images.
    """

    examples: Examples
    roles: np.ndarray
    left_out: dict[str, np.ndarray] = field(default_factory=dict)
    replaced: list[tuple[str, np.ndarray]] = field(default_factory=list)
    renamed: dict[str, str] = field(default_factory=dict)
    forgotten: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, data: Dataset) -> "KnownImages":
        """This decodes the images that have not been looked at yet."""
        ledger = data.train.ledger
        if not ledger.is_catalogue:
            with ledger.lenient():
                find_families(data.whole(), SURE)
        data = data.map(Examples.without_unreadable)
        roles = [split for split, part in data.splits.items() for _ in range(len(part))]
        return cls(under_lasting_names(data.whole()), np.array(roles, ROLES.dtype))

    @classmethod
    def of_earlier(cls, examples: Examples) -> "KnownImages":
        return cls(examples, roles_like(EARLIER, len(examples)))

    def where(self, chosen: np.ndarray) -> "KnownImages":
        return replace(self, examples=self.examples.where(chosen), roles=self.roles[chosen])

    def having(self, *roles: str) -> Examples:
        return self.examples.where(np.isin(self.roles, roles))

    @property
    def met(self) -> Examples:
        return self.examples.where(self.roles != TEST)

    def binding(self) -> "KnownImages":
        """For a run that trains on from this one. Once test images were taught, the others are those that the
        model got right, and would flatter any later model."""
        if TAUGHT not in self.roles:
            return self
        return self.of_earlier(self.examples)

    def with_crop(self, crop: Crop | None) -> "KnownImages":
        """Those that have files are looked at anew, or their near-copies would go unnoticed."""
        examples = with_names(self.examples, list(self.examples.names), cropped(self.examples, crop).loaders)
        for name in examples.where(have_files(examples)).names:
            examples.ledger.looks.pop(name, None)
        return replace(self, examples=examples)

    def fairly_taught(self, is_at_hand: np.ndarray) -> np.ndarray:
        """Which images are taught and may be scored, if only the test images that are at hand are.

        Taught images are mostly mistakes, so they stay in a score only with the test images that they were
        picked from. Images are kept in the order in which they came, so each goes by the nearest of those.
        """
        is_fair = self.roles == TAUGHT
        tested = np.flatnonzero(self.roles == TEST)
        if len(tested):
            midpoints = (tested[:-1] + tested[1:]) / 2
            nearest = tested[np.searchsorted(midpoints, np.arange(len(self.roles)))]
            is_fair &= is_at_hand[nearest]
        return is_fair

    def with_earlier(self, earlier: Examples) -> "KnownImages":
        """The model has met these too."""
        used = set(self.met.digests)
        others = earlier.where([digest not in used for digest in earlier.digests])
        others = apart_from(others, self.examples)
        labels = np.zeros((len(others), *self.examples.labels.shape[1:]), self.examples.labels.dtype)
        self.examples.ledger.adopt(others.ledger)
        return replace(
            self,
            examples=self.examples + replace(others, labels=labels),
            roles=np.concatenate([self.roles, roles_like(EARLIER, len(others))]),
        )

    def present_names(self, names: list[str], classes: list[str]) -> list[str]:
        """What data that still has a class's former name means by it, in a run with these `classes`."""
        spelled = spelled_like(names, [*classes, *self.renamed])
        return [self.renamed.get(name) or name for name in spelled]

    def lend_groups(self, examples: Examples) -> None:
        """An image keeps its group in data that states none for it."""
        stated = self.examples.ledger.groups
        groups = dict(zip(self.examples.digests, map(stated.get, self.examples.names), strict=True))
        for name, digest in zip(examples.names, examples.digests, strict=True):
            if group := groups.get(digest):
                examples.ledger.groups.setdefault(name, group)

    def has_met(self, examples: Examples, *, for_split: bool = False) -> np.ndarray:
        """Which of these the model has met: the image itself, a near-copy, or another of its group.

        Only `for_split` do the examples keep the families that were found.
        """
        self.lend_groups(examples)
        ledger = examples.ledger
        met = apart_from(self.met, examples)
        strata = np.concatenate([examples.strata, np.full(len(met), examples.strata.max(initial=0) + 1)])
        both = Examples([*examples.names, *met.names], [*examples.loaders, *met.loaders], strata)
        both = replace(both, ledger=replace(ledger, families=dict(ledger.families) if for_split else {}))
        both.ledger.adopt(met.ledger)
        both.ledger.digests.update(zip(examples.names, examples.digests, strict=True))
        find_families(both, 1.0 if for_split else SURE, for_split=for_split)
        groups = relations(both)
        looks = both.ledger.looks
        ledger.looks.update((name, looks[name]) for name in examples.names if name in looks)
        if for_split:
            ledger.families.update((name, both.ledger.families[name]) for name in examples.names)
        return np.isin(groups[: len(examples)], groups[len(examples) :])


def by_digest(digests: Iterable[str]) -> Examples:
    """Images of which nothing else is known."""
    named = {name_without_file(digest): digest for digest in sorted(digests)}
    ledger = Ledger(digests=named, families=dict(named))
    return Examples(list(named), [no_file] * len(named), np.zeros(len(named), int), ledger)


def under_lasting_names(examples: Examples) -> Examples:
    """Names that mean the same from any folder and in any later run."""
    names = [
        str(loader.path.absolute()) if isinstance(loader, ImageFile) else name_without_file(digest)
        for loader, digest in zip(examples.loaders, examples.digests, strict=True)
    ]
    return with_names(examples, names, examples.loaders)


def apart_from(examples: Examples, others: Examples) -> Examples:
    """An example gives up its name and its file where one of the `others` has that name."""
    taken = set(others.names)
    names = list(examples.names)
    loaders = list(examples.loaders)
    for index, digest in enumerate(examples.digests):
        if names[index] in taken:
            names[index] = f"earlier {name_without_file(digest)}"
            loaders[index] = no_file
    return with_names(examples, names, loaders)


def with_names(examples: Examples, names: list[str], loaders: Sequence[Loader]) -> Examples:
    """With a ledger of their own."""
    old = examples.ledger
    ledger = Ledger(
        digests=dict(zip(names, examples.digests, strict=True)), ranges=old.ranges, is_strict=False
    )
    for before, after in zip(examples.names, names, strict=True):
        if before in old.groups:
            ledger.groups[after] = old.groups[before]
        if before in old.families:
            ledger.families[after] = old.families[before]
        if before in old.looks:
            ledger.looks[after] = old.looks[before]
    return Examples(names, loaders, examples.labels, ledger)


def path_of(examples: Examples, index: int) -> Path | None:
    loader = examples.loaders[index]
    return loader.path if isinstance(loader, ImageFile) else None


def at_hand(examples: Examples) -> np.ndarray:
    """Which of a run's images are still where they were, and unchanged."""
    paths = [path_of(examples, index) for index in range(len(examples))]
    pairs = zip(paths, examples.digests, strict=True)
    return np.array([path is not None and survey.is_unchanged(path, digest) for path, digest in pairs], bool)


def have_files(examples: Examples) -> np.ndarray:
    """As `at_hand`, but without reading them."""
    paths = [path_of(examples, index) for index in range(len(examples))]
    return np.array([path is not None and path.is_file() for path in paths], bool)
