"""What the scripts in run_scripts/ call: estimate, run whatever is not finished, and draw."""

import hashlib
import multiprocessing
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from elastic_keras import runtime
from elastic_keras.cli import flags
from elastic_keras.cli.guard import guarded
from elastic_keras.cli.train import train_and_summarise
from elastic_keras.common.units import format_duration
from elastic_keras.errors import ElasticError
from elastic_keras.planning.schemes import find_scheme
from elastic_keras.recipes.options import PAPER_EPOCHS, PAPER_RHO
from elastic_keras.runs.identity import INCIDENTAL
from elastic_keras.runs.results import RESULT, Run
from elastic_keras.runs.settings import Settings
from reproduction.experiments import EXPERIMENTS, Entry, figures_of

_CHECKOUT = Path(__file__).parents[1]


def main(argv: Sequence[str] | None = None) -> None:
    parser = flags.Parser(
        "run_scripts/run_*.sh",
        description="Run one of the paper's experiments. The flags of main.py apply to each of its runs, "
        "and --out is the folder that gets logs/ and figures/ (default: the checkout).",
    )
    parser.add_argument("experiment", choices=list(EXPERIMENTS))
    parser.add_argument("--ego", action="store_true", help="run only elastic training")
    flags.add_training(parser, original=True)
    parser.set_defaults(dataset=None)
    given = vars(parser.parse_args(argv))
    if (
        given["run_name"]
        or given["plan"]
        or given["recipe"] != "paper"
        or given["train_type"] != parser.get_default("train_type")
    ):
        parser.error("the experiment sets --run_name, --plan, --recipe and --train_type itself")
    guarded(lambda: _conduct(given))


def _conduct(given: dict[str, Any]) -> None:
    from elastic_keras.reports.figures import save
    from reproduction import figures

    root = Path(given["out"]).expanduser() if given["out"] else _CHECKOUT
    wanted = [
        (f, [settings_of(run, given) for run in f.runs])
        for f in figures_of(given["experiment"], given["ego"])
    ]
    runs = list(dict.fromkeys(settings for _, members in wanted for settings in members))
    folder = {settings: root / "logs" / str(settings.run_name) for settings in runs}
    pending = [settings for settings in runs if not (folder[settings] / RESULT).exists()]

    priced = runs if any(figure.kind == "tensor_timings" for figure, _ in wanted) else pending
    estimates = dict(zip(priced, _isolated(_estimate, priced), strict=True)) if priced else {}
    for settings in runs:
        state = (
            f"about {format_duration(estimates[settings][0])}" if settings in pending else "finished, skipped"
        )
        print(f"{settings.run_name}: {state}")
    total = sum(estimates[settings][0] for settings in pending)
    print(f"Estimate: {format_duration(total)} for {len(pending)} of {len(runs)} run(s).", flush=True)

    for number, settings in enumerate(pending, 1):
        print(f"\nRun {number} of {len(pending)}: {settings.run_name}", flush=True)
        _isolated(train_and_summarise, replace(settings, resume=True), root)

    for figure, members in wanted:
        finished = [Run.open(folder[settings]) for settings in members]
        subject = estimates[members[0]][1] if figure.kind == "tensor_timings" else finished
        drawing = getattr(figures, figure.kind)(subject)
        first = figure.runs[0]
        departures = figures.departures(finished[0], first.defaults["dataset"], "model" in first.fixed)
        note = f"{departures} {figures.missed_rhos(finished)}".strip()
        print(f"Drew {save(drawing, root / 'figures' / figure.name, note)}")


def settings_of(run: Entry, given: dict[str, Any]) -> Settings:
    """Equal settings get equal names, so experiments share their runs and a restart finds them."""
    values = {**run.defaults, **{k: v for k, v in given.items() if v is not None}, **run.fixed}
    values.update(train_type=run.train_type, out=None, save_txt=True)
    values["num_epochs"] = values.get("num_epochs", PAPER_EPOCHS) * run.epochs_factor
    values["rho"] = values.get("rho", PAPER_RHO) if find_scheme(run.train_type).metric else None
    if run.train_type == "full_training":  # the yardstick is stock Keras
        values["kernels"] = "stock"
    if (_CHECKOUT / "profiles").is_dir():
        values.setdefault("profile_dir", str(_CHECKOUT / "profiles"))
    for key in ("dataset", "data_dir", "weights"):
        if key in values and Path(values[key]).exists():
            values[key] = str(Path(values[key]).resolve())
    settings = Settings.from_flags(values)
    # Only what differs from the defaults counts, so that a flag added later does not rename finished runs.
    usual = asdict(Settings())
    identity = {k: v for k, v in asdict(settings).items() if v != usual[k] and k not in INCIDENTAL}
    digest = hashlib.sha256(repr(sorted(identity.items())).encode()).hexdigest()[:6]
    rho = f"_rho{settings.rho:g}" if settings.rho else ""
    return replace(
        settings,
        run_name=f"{Path(settings.dataset).name}_{Path(settings.model).stem}_{run.train_type}{rho}_{digest}",
    )


def _estimate(runs: list[Settings]) -> Any:
    runtime.start_quietly()
    from reproduction.estimate import estimate

    return estimate(runs)


def _isolated(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call `function` in a process of its own, which gives all its memory back when it ends."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_answer, args=(sender, function, arguments))
    process.start()
    sender.close()
    try:
        with suppress(EOFError):
            return receiver.recv()
    finally:
        process.join()
    if process.exitcode is not None and process.exitcode < 0:
        raise ElasticError(
            "A run was killed, most likely for lack of memory. Free some, and start the script again."
        )
    sys.exit(process.exitcode)  # the run has already said why


def _answer(sender: Connection, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    guarded(lambda: sender.send(function(*arguments)))


if __name__ == "__main__":
    main()
