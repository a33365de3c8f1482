"""Quantities that users type: durations, energy, sizes, rho and counts."""

import math
import numbers
import re
import reprlib
from datetime import timedelta

from elastic_keras.errors import ElasticError

_SECONDS = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_WATT_HOURS = {"mwh": 1e-3, "wh": 1, "kwh": 1e3, "j": 1 / 3600, "kj": 1 / 3.6}
_BYTES = {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("b", 1000), ("ib", 1024), ("i", 1024), ("", 1024))
}
LARGEST = 1e30  # of any number that a user gives. Sums and products of such still fit a float
_PART = r"(\d+(?:\.\d*)?|\.\d+)\s*(sec|min|[smhd])\s*"


def parse_duration(value: str | float | timedelta, name: str = "budget") -> float:
    """Seconds in `90s`, `10m`, `1h30m`, a timedelta, or a bare number of seconds."""
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, str) and re.fullmatch(f"(?:{_PART})+", text := value.strip().lower()):
        seconds = sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(_PART, text))
    else:
        try:
            seconds = float(value)
        except (TypeError, ValueError):
            seconds = math.nan
    if not 0 < seconds < math.inf:
        raise ElasticError(f"{name} must be a positive duration such as 90s, 10m or 1h30m; got {value!r}.")
    check_positive(name, seconds)
    return seconds


def parse_latency(text: str, name: str = "max_latency") -> float:
    """Seconds in `20ms` or `0.5s`."""
    return _quantity(text, {"ms": 1e-3, "s": 1}, f"{name} must be a positive time such as 20ms or 0.5s")


def parse_energy(text: str, name: str = "energy_budget") -> float:
    """Watt-hours in `5Wh`, `500mWh`, `0.1kWh`, `900J` or `18kJ`."""
    return _quantity(text, _WATT_HOURS, f"{name} must be a positive energy such as 5Wh, 500mWh or 18kJ")


def parse_size(text: str, name: str = "memory_limit") -> float:
    """Bytes in `1.5GB`, `800MB` or `2GiB`. A lone `G` or `M` is binary, as it is to Docker and systemd."""
    return _quantity(text, _BYTES, f"{name} must be a positive size such as 1.5GB, 800MB or 2GiB")


def parse_share(given: str | float, name: str) -> float:
    """The share in `5%` or `0.05`."""
    text = str(given).strip().replace(",", ".")
    try:
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        share = math.nan
    if not 0 < share < 1:
        raise ElasticError(
            f"{name} must be a share above 0 and below 100%, such as 5% or 0.05; got {given!r}."
        )
    return share


def parse_truth(word: str, name: str) -> bool:
    if word.lower() in ("true", "t", "yes", "y", "1"):
        return True
    if word.lower() in ("false", "f", "no", "n", "0"):
        return False
    raise ElasticError(f"{name} must be True or False; got '{word}'.")


def _quantity(text: str, units: dict[str, float], complaint: str) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d*)?|\.\d+)\s*([a-z]+)", text.strip().lower())
    if not found or found[2] not in units or not float(found[1]):
        raise ElasticError(f"{complaint}; got {text!r}.")
    return float(found[1]) * units[found[2]]


def format_size(size: float) -> str:
    return f"{size / 1e9:.2f}GB" if size >= 1e9 else f"{size / 1e6:.0f}MB"


def format_duration(seconds: float) -> str:
    """The short form that `parse_duration` reads back, to the nearest second or minute."""
    whole = round(seconds)
    if seconds < 9.95:
        return f"{seconds:.1f}s"
    if whole < 120:
        return f"{whole}s"
    if whole < 3600:
        return f"{whole // 60}m{whole % 60:02d}s"
    minutes = round(seconds / 60)
    return f"{minutes // 60}h{minutes % 60:02d}m"


def check_rho(rho: float) -> float:
    if not isinstance(rho, numbers.Real) or not 0 < rho <= 1:
        raise ElasticError(
            f"rho is a share of full training's time and must lie in (0, 1]; got {rho!r}. Use 0.5 for half."
        )
    return float(rho)


def check_positive(name: str, value: float | None, *, whole: bool = False, most: float = LARGEST) -> None:
    """Refuse a given value that is not a positive number. None means 'not given' and passes."""
    if value is None:
        return
    if not isinstance(value, numbers.Integral if whole else numbers.Real) or not 0 < value < math.inf:
        kind = "whole number" if whole else "number"
        raise ElasticError(f"{name} must be a positive {kind}; got {value!r}.")
    if value > most:
        raise ElasticError(f"{name} must be at most {most:,.10g}; got {reprlib.repr(value)}.")
