"""What earlier releases wrote beside an export."""

from pathlib import Path
from typing import Any


def about_from_labels(labels: Path) -> dict[str, Any]:
    """The fields of .about.json. Version 0.1.0 wrote only the file of labels, and knew only classes."""
    return {"class_names": labels.read_text("utf-8-sig", "replace").splitlines()}
