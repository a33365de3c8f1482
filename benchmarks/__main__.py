"""The contest, the ablation and the targets. It takes hours, and carries on from where it was stopped."""

import argparse
import json
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import contest, federation, plot, selection, service
from benchmarks.arena import Arena, Row
from benchmarks.targets import TARGETS
from benchmarks.tasks import PET, RACED, Folders
from elastic_keras.cli.guard import guarded
from elastic_keras.device import boards
from elastic_keras.errors import ElasticError, ElasticWarning

RACES = {task.name: partial(contest.race, task=task) for task in RACED}
PARTS: dict[str, Callable[[Arena], Row]] = {
    **RACES,
    **TARGETS,
    **service.PARTS,
    **federation.PARTS,
    "selection": selection.contest,
    "other_baselines": contest.other_baselines,
    "ablation": contest.ablation,
}


def run(data_dir: Path, out: Path, parts: list[str], tune: bool) -> None:
    if missing := [task.folder for task in (*RACED, PET) if not (data_dir / task.folder).is_dir()]:
        raise ElasticError(f"{data_dir} has no {' or '.join(missing)} folder. See docs/performance.md.")
    warnings.simplefilter("ignore", ElasticWarning)
    arena, file = Arena(Folders(data_dir.resolve(), out.resolve()), tune), out / "results.json"
    results: Row = json.loads(file.read_text()) if file.exists() else {"format_version": 1}
    for part in parts:
        results.update({"machine": boards.identity(), part: PARTS[part](arena)})
        file.write_text(json.dumps(results, indent=1) + "\n")
        if races := {name: results[name] for name in RACES if name in results}:
            plot.draw(races, out / "contest")
    print(f"Wrote {file}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--data_dir", type=Path, required=True, help="holds a folder for each data set")
    parser.add_argument("--out", type=Path, default=Path("runs/benchmarks"), help="default: %(default)s")
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--tune", action="store_true", help="search for the baselines' rates again")
    given = parser.parse_args()
    guarded(lambda: run(given.data_dir, given.out, given.parts, given.tune))


if __name__ == "__main__":
    main()
