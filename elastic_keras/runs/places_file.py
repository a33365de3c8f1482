"""places.npz: the statistics that a model which looks at each place is solved from."""

from dataclasses import dataclass
from pathlib import Path

from elastic_keras.common.packing import as_tree, from_tree
from elastic_keras.recipes.places.method import Learnt, method_of
from elastic_keras.runs import archives
from elastic_keras.runs.results import PLACES, Run
from elastic_keras.tasks import TASKS

FORMAT_VERSION = 1
_IF_DAMAGED = "the model works without it, but cannot be updated"


@dataclass(frozen=True)
class PlacesFile:
    learnt: Learnt

    def write(self, folder: Path) -> None:
        archives.write(folder / PLACES, FORMAT_VERSION, as_tree(self.learnt))

    @classmethod
    def read(cls, run: Run) -> "PlacesFile":
        kind = method_of(TASKS[run.result.task]).statistics
        with archives.opened(run.folder / PLACES, FORMAT_VERSION, _IF_DAMAGED) as (about, arrays):
            tree = archives.with_arrays(about, arrays)
            return cls(Learnt(from_tree(tree["statistics"], kind), list(tree["digests"])))
