"""`fleet compare` and `fleet pool`."""

import argparse
from pathlib import Path
from typing import Any

from elastic_keras.common import console
from elastic_keras.common.files import plain, write_document
from elastic_keras.common.units import check_positive
from elastic_keras.errors import ElasticError, warn


def add_flags(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", required=True, metavar="ACTION")

    def action(name: str, summary: str, function: Any) -> Any:
        subparser = actions.add_parser(name, help=summary, description=summary)
        subparser.add_argument("profiles", nargs="+", metavar="PROFILES", help="files, or folders of them")
        subparser.set_defaults(action=function)
        return subparser.add_argument

    add = action("compare", "Find the boards that differ from the rest.", _compare)
    add("--out", required=True, metavar="DIR", help="for fleet.html and fleet.json")
    add("--min_percent", type=float, default=15.0, metavar="P", help="the least that matters (default: 15)")
    add = action("pool", "Make one profile that serves any sibling board.", _pool)
    add("--out", "--profile_dir", metavar="DIR", help="the profile folder to add it to (default: train's)")
    add("--quantile", type=float, default=0.9, metavar="Q", help="plan for a board this slow (default: 0.9)")


def command(flags: dict[str, Any]) -> None:
    flags["action"](flags)


def _compare(flags: dict[str, Any]) -> None:
    from elastic_keras.fleet.compare import FORMAT_VERSION, compare
    from elastic_keras.fleet.members import read_fleet
    from elastic_keras.reports.fleet_page import write_fleet_page

    check_positive("min_percent", flags["min_percent"])
    comparison = compare(read_fleet(flags["profiles"]), flags["min_percent"])
    out = Path(flags["out"]).expanduser()
    write_document(out / "fleet.json", FORMAT_VERSION, plain(comparison.content))
    write_fleet_page(comparison, out / "fleet.html")
    for setting in comparison.content.settings:
        rows = [
            [
                row.device,
                f"{1000 * row.trimmed_mean:.1f} ms",
                f"{row.percent:+.1f}%",
                f"{row.effect_size:+.1f}",
                "outlier" * (row.device in setting.outliers),
            ]
            for row in setting.runtime.devices
        ]
        print(f"Setting: {console.printable(setting.setting)}")
        console.print_table([["Device", "Full step", "Difference", "Effect size"], *rows, []])
    print(f"Outliers  {console.printable(', '.join(comparison.content.outliers)) or 'none'}")
    print(f"Saved     {out / 'fleet.html'}, {out / 'fleet.json'}")


def _pool(flags: dict[str, Any]) -> None:
    from elastic_keras.fleet.members import read_fleet
    from elastic_keras.fleet.pool import pool
    from elastic_keras.planning import profiles

    if not 0.5 <= flags["quantile"] <= 1:
        raise ElasticError(f"--quantile must lie between 0.5 and 1; got {flags['quantile']}.")
    out = profiles.directory(flags["out"])
    if out.suffix == ".json":
        raise ElasticError(f"--out is the folder that train gets as --profile_dir, not a file; got {out}.")
    fleet = read_fleet(flags["profiles"])
    if all(len(devices) < 2 for devices in fleet.values()):
        raise ElasticError(f"No two devices share a clock setting: {'; '.join(fleet)}. Profile them in one.")
    for setting, devices in fleet.items():
        if len(devices) < 2:
            warn(f"Only {next(iter(devices))} was profiled at '{setting}', so that setting is not pooled.")
            continue
        profile = pool(devices, flags["quantile"])
        path = profiles.path_for(out, profile.model, profile.conditions)
        profiles.save(profile, path)
        assert profile.pool is not None
        steps = [1000 * seconds for seconds in profile.pool.step_seconds.values()]
        pooled = 1000 * profile.pool.rmse["pooled"]
        single = 1000 * profile.pool.rmse["single_board"]
        rows: list[list[object]] = [
            ["Setting", setting],
            ["Boards", f"{len(devices)}, with full steps of {min(steps):.1f} to {max(steps):.1f} ms"],
            ["Plans for", f"{profile.pool.slow_factor:.2f} times the mean board's time"],
            ["Held-out RMSE", f"{pooled:.1f} ms pooled, {single:.1f} ms from one board"],
            ["Saved", path],
        ]
        console.print_table(rows)
