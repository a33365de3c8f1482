"""One machine under different conditions, as stand-ins for boards: compare them, pool them, and train."""

import argparse
import json
from contextlib import nullcontext
from pathlib import Path

from benchmarks.commands import busy_neighbour, command, train

_MODEL = ("--model", "resnet18", "--input_size", 64, "--batch_size", 8)
_REPEATS = ("two-cores-1", "two-cores-2", "two-cores-3")
_START_UP_SECONDS = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--samples", type=int, default=30)
    parser.add_argument("--budget", type=float, default=40, help="in seconds")
    given = parser.parse_args()
    out, boards = given.out, given.out / "profiles"

    # The repeats lie apart, so that the machine's drift counts against them.
    for name in (_REPEATS[0], "one-core", _REPEATS[1], "busy", _REPEATS[2]):
        flags = (*_MODEL, "--samples", given.samples, "--profile_dir", boards, "--device_name", name)
        with busy_neighbour() if name == "busy" else nullcontext():
            command("profile", *flags, cores=1 if name == "one-core" else 2)
    repeats = [boards / name for name in _REPEATS]
    command("fleet", "compare", boards, "--out", out / "all")
    command("fleet", "compare", *repeats, "--out", out / "repeats")
    command("fleet", "pool", *repeats, "--out", boards)

    found = {
        name: json.loads((out / name / "fleet.json").read_text())["outliers"] for name in ("all", "repeats")
    }
    flags = (*_MODEL, "--dataset", given.dataset, "--budget", given.budget, "--profile_dir", boards)
    for name, load in (
        ("idle", nullcontext()),
        ("busy-halfway", busy_neighbour(_START_UP_SECONDS + given.budget / 2)),
    ):
        with load:
            result = train(out / name, *flags, "--device_name", "sibling")
        found[name] = {
            "share_of_budget": result["train_seconds"] / given.budget,
            "sampling_cost": result["telemetry"]["sampling_cost"],
        }
    print(json.dumps(found, indent=1))


if __name__ == "__main__":
    main()
