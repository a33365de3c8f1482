"""A run's result, read as a user's own program would read it."""

import json
from pathlib import Path


def read_result(folder):
    return json.loads(Path(folder, "result.json").read_text("utf-8"))
