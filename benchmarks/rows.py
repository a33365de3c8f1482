"""A measurement is one line of JSON, which is appended to its machine's file as soon as it is made."""

import re
from datetime import datetime, timezone
from pathlib import Path

import msgspec
from msgspec import Struct

from elastic_keras.device import boards

CHECKOUT = Path(__file__).resolve().parents[1]
RESULTS = CHECKOUT / "benchmarks" / "results"


class Epoch(Struct):
    seconds: float
    test_accuracy: float
    test_loss: float


class Measures(Struct, kw_only=True, omit_defaults=True):
    """What a case has no use for is left out of the file.

    `other_cores` is how many cores other programs kept busy meanwhile, which is near 0 on an idle machine.
    """

    model: str = ""
    input_size: int = 0
    learning_rate: float = 0.0
    budget: float = 0.0
    train_examples: int = 0
    test_examples: int = 0
    test_accuracy: float = 0.0
    test_loss: float = 0.0
    test_auroc: float | None = None
    test_pixel_auroc: float | None = None
    test_miss_rate: float | None = None
    test_false_alarm_rate: float | None = None
    test_f1: float | None = None
    test_map50: float | None = None
    test_count_error: float | None = None
    validation_map50: float | None = None
    train_seconds: float = 0.0
    profile_seconds: float = 0.0
    command_seconds: float = 0.0
    peak_mb: float = 0.0
    other_cores: float = 0.0
    phases: dict[str, float] = {}
    rho_achieved: float = 0.0
    backbone_tensors_trained: int = 0
    history: list[Epoch] = []
    file_mb: float = 0.0
    seconds_per_image: float = 0.0
    shown_accuracy: float = 0.0
    label_seconds: list[float] = []
    opening_seconds: float = 0.0


class Case(Struct, frozen=True):
    """`variant` tells a contestant's runs on the same data apart: a seed, a rate or a budget."""

    part: str
    data: str
    contestant: str
    variant: str = ""


class Row(Struct):
    case: Case
    measures: Measures
    machine: str
    commit: str
    time: str


class Ledger:
    """The rows of one file. Where a case was measured again, its last row counts."""

    def __init__(self, file: Path) -> None:
        self.file = file
        lines = file.read_bytes().splitlines() if file.exists() else []
        rows = [msgspec.json.decode(line, type=Row) for line in lines]
        self.measured = {row.case: row.measures for row in rows}

    def add(self, case: Case, measures: Measures) -> None:
        commit = boards.command_output("git", "-C", str(CHECKOUT), "rev-parse", "--short", "HEAD").strip()
        now = datetime.now(timezone.utc).isoformat(timespec="seconds")
        self.file.parent.mkdir(parents=True, exist_ok=True)
        with self.file.open("ab") as file:
            file.write(msgspec.json.encode(Row(case, measures, machine(), commit, now)) + b"\n")
        self.measured[case] = measures

    def variants(self, part: str, data: str, contestant: str) -> dict[str, Measures]:
        return {
            case.variant: measures
            for case, measures in self.measured.items()
            if (case.part, case.data, case.contestant) == (part, data, contestant)
        }


def machine() -> str:
    """A virtual machine's processor has a vague name, so its family and model are added."""
    numbers = re.findall(r"^(?:cpu family|model)\s*: (\d+)$", boards.read(Path("/proc/cpuinfo")), re.M)
    return boards.slug(" ".join([boards.hardware(), *numbers[:2], f"{boards.usable_cores()} cores"]))
