"""`doctor`: one screen about this device, with a fix for each problem."""

import argparse
from typing import Any

from elastic_keras.common.console import printable
from elastic_keras.errors import ElasticError


def add_flags(_: argparse.ArgumentParser) -> None:
    """It has none."""


def command(_: dict[str, Any]) -> None:
    from elastic_keras.device.checkup import examine

    fatal = []
    for finding in examine():
        print(f"{finding.topic:<12}{printable(finding.text)}", flush=True)
        if finding.fix:
            print(f"{'':<12}Fix: {finding.fix}")
        if finding.fatal:
            fatal.append(finding.topic)
    if fatal:
        raise ElasticError(f"Training cannot start until the problem with {' and '.join(fatal)} is fixed.")
