"""Writes the plots of the commands."""

import importlib.util
import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from phylojax._util import files
from phylojax._util.errors import InputError

_FORMATS = ".pdf", ".png", ".svg"


def can_draw() -> bool:
    return importlib.util.find_spec("matplotlib") is not None


def check(path: str, several: bool) -> None:
    """Refuse, before the work, a plot that could not be written."""
    if not can_draw():
        raise InputError("Plots need matplotlib. Install it: pip install matplotlib")
    if Path(path).suffix.lower() not in (formats := _FORMATS[:1] if several else _FORMATS):
        raise InputError(f"{path}: The name of this plot must end in {' or '.join(formats)}.")


def write(plots: Sequence[Callable[[], Any]], path: Path, overwrite: bool) -> None:
    """Each function draws a figure. In a PDF each gets a page; other formats hold just one."""
    from matplotlib import pyplot
    from matplotlib.backends.backend_pdf import PdfPages

    pyplot.switch_backend("pdf")
    content, kind = io.BytesIO(), path.suffix.lower()[1:]
    with PdfPages(content) as pages:
        for plot in plots:
            plot()
            pyplot.savefig(pages if kind == "pdf" else content, format=kind, dpi=200)
            pyplot.close()
    files.write_bytes(content.getvalue(), path, overwrite)
