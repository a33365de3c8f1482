"""Classify images with the code that docs/export.md gives for a runtime.

This runs as a script in the runtimes' own environment, so it imports nothing of ours. It reads the images'
paths from standard input as JSON, and writes answers.json beside the export.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parents[1] / "docs" / "export.md"


def documented_flags() -> dict[str, list[str]]:
    """Each row of the page's table of runtimes."""
    rows = re.findall(r"^\| \[(.+?)\]\(#.+?\) \| `(--out .+?)` \|", PAGE.read_text("utf-8"), re.MULTILINE)
    return {runtime: flags.split() for runtime, flags in rows}


def code_under(heading: str) -> str:
    section = PAGE.read_text("utf-8").split(f"# {heading}\n")[1]
    return section.split("```python\n")[1].split("```")[0]


def main(runtime: str, side: str) -> None:
    names: dict[str, Any] = {}
    exec(code_under("Runtimes") + code_under(runtime), names)
    answers = [names["classify"](names["read"](path, int(side))) for path in json.load(sys.stdin)]
    Path("answers.json").write_text(json.dumps(answers))
    names.clear()  # MediaPipe cannot close a model once Python is shutting down


if __name__ == "__main__":
    main(*sys.argv[1:])
