"""What every part of the benchmark works with."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.commands import Runner
from benchmarks.rows import Case, Ledger, Measures
from benchmarks.sets import DataSet, Folders
from elastic_keras.errors import ElasticError


@dataclass(frozen=True)
class Workshop:
    """`work` keeps what is made for the runs. With `again`, cases that have a row are measured too.

    A `smoke` test makes every run tiny, so its figures mean nothing.
    """

    folders: Folders
    sets: list[DataSet]
    ledger: Ledger
    work: Path
    release: Path | None = None
    again: bool = False
    smoke: bool = False
    anomalib: Path | None = None

    def wants(self, case: Case) -> bool:
        return self.again or case not in self.ledger.measured

    def measure(self, case: Case, run: Callable[..., Measures], *arguments: object) -> None:
        if self.wants(case):
            print(f"\n== {case.part}: {case.contestant} on {case.data} {case.variant}", flush=True)
            self.ledger.add(case, run(*arguments))

    def runner(self, cache: str = "shared") -> Runner:
        return Runner(self.work / "caches" / cache)

    def release_runner(self) -> Runner:
        """Only the release's package is put on the path, since its checkout has a `benchmarks` too."""
        if self.release is None:
            raise ElasticError("This part needs --release, the folder of a checkout of the earlier release.")
        link = self.work / "release" / "elastic_keras"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to((self.release / "elastic_keras").resolve(strict=True))
        return Runner(self.work / "caches" / "release", link.parent)

    def pretrained(self, model: str, side: int, data: Path) -> Path:
        classes = len(list((data / "train").iterdir()))
        file = self.work / "models" / f"{model}-{side}px-{classes}-classes.keras"
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            self.runner().module("benchmarks.pretrained", file, model, side, classes)
        return file

    def epochs(self, count: int) -> int:
        return 1 if self.smoke else count
