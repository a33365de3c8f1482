"""The device, the software and the model that a timing belongs to."""

import re
from dataclasses import dataclass, fields, replace


@dataclass(frozen=True)
class Conditions:
    """Everything that must be equal for a profile to apply."""

    device: str
    hardware: str
    gpu: str | None
    threads: str
    tensorflow: str
    keras: str
    onednn: str
    xla: bool
    kernels: str
    fingerprint: str
    input_shapes: list[list[int]]
    batch_size: int
    yardstick_batch_size: int
    power_mode: str | None = None
    clocks: str | None = None

    def of_any_sibling(self) -> "Conditions":
        """Without what tells two boards of one model apart."""
        return replace(self, device="", hardware=re.sub(r" Rev [\d.]+$", "", self.hardware))

    def differences(self, now: "Conditions") -> list[str]:
        pairs = ((f.name, getattr(self, f.name), getattr(now, f.name)) for f in fields(self))
        return [f"{name} was {old}, is now {new}" for name, old, new in pairs if old != new]
