"""Self-contained HTML pages. Whatever a template is given comes out as text."""

import base64
import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from elastic_keras.common.console import printable
from elastic_keras.common.files import write_text
from elastic_keras.common.units import format_duration
from elastic_keras.reports.facts import shown
from elastic_keras.reports.places import check_place, sealed


def drawn(draw: Callable[..., Figure], *arguments: Any) -> str:
    """The figure as a data address. Its text is left to the browser, which has the fonts."""
    buffer = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support|constrained_layout")
        draw(*arguments).savefig(buffer, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def short(name: str, length: int = 40) -> str:
    """For a plot, where a long name would squeeze out the axes."""
    name = printable(name)
    return name if len(name) <= length else f"…{name[1 - length :]}"


def write_page(path: Path, template: str, **values: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("elastic_keras.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if hasattr(value, "__html__") else printable(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(shown=shown, duration=format_duration)
    page = environment.get_template(template).render(values)
    check_place(path)
    write_text(path, sealed(page))
