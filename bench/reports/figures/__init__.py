"""The two papers' figures, drawn from run records."""

import io
import textwrap
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from bench.errors import BenchError, unknown, unwritable
from bench.paths import write_atomically
from bench.reports.figures.catalog import FIGURES, Spec
from bench.reports.figures.drawing import STYLE
from bench.reports.figures.sources import caption, find_runs
from bench.reports.results import load_results
from bench.reports.shrinking import Flags, command
from bench.sweeps.cell import Cell
from bench.sweeps.grid import Sweep, load_sweep

FORMATS = ("pdf", "png")
WIDTH = 9.0  # inches
CAPTION_WIDTH = 125  # characters


def figure_names() -> list[str]:
    return list(FIGURES)


def sweep_of(name: str) -> str:
    """The sweep that trains the runs of this figure."""
    return f"{name.partition('-')[0]}-figures"


def figure(name: str, output: str | Path | None = None, **flags: Any) -> Path:
    """Draw a figure to `output`, a PDF or PNG file (default: NAME.pdf), and return its path.

    `flags` are those that shrank the figure's sweep: dataset, protocol, backbone, epochs, train_size, seeds
    and settings. If runs are missing, the `BenchError` gives the command that trains them.
    """
    if name not in FIGURES:
        raise unknown("figure", name, FIGURES, "`bench figure --help` lists them.")
    return save(name, Path(output or f"{name}.pdf").expanduser(), flags, load_results())


def save(name: str, path: Path, flags: Flags, results: pd.DataFrame) -> Path:
    kind = path.suffix[1:].lower()
    if kind not in FORMATS:
        raise BenchError(f"Can't write a figure to {path}: end the name with .pdf or .png.")
    content = io.BytesIO()
    with rc_context(STYLE):
        draw(name, flags, results).savefig(content, format=kind)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content.getbuffer())
    except OSError as error:
        raise unwritable(path, error) from None
    return path


def draw(name: str, flags: Flags, results: pd.DataFrame) -> Figure:
    """The figure before it is saved."""
    spec, paper = FIGURES[name], load_sweep(sweep_of(name))
    sweep, single = paper.shrunk(**flags), len(spec.rows) == 1
    seeds = sweep.seeds[:1] if single else sweep.seeds
    runs, failed = find_runs(results, _cells(spec, sweep), seeds, command("sweep", paper.name, flags))
    lines = caption(runs, _cells(spec, paper), failed)

    canvas = Figure(figsize=(WIDTH, spec.height), layout="constrained")
    canvas.suptitle(spec.title, fontweight="bold")
    body = canvas.add_subfigure(canvas.add_gridspec()[0])
    body.suptitle("\n".join(textwrap.fill(line, CAPTION_WIDTH) for line in lines), size=8.5, color="0.3")
    spec.draw(body, runs[spec.rows[0]][0] if single else runs)
    return canvas


def _cells(spec: Spec, sweep: Sweep) -> list[Cell]:
    return [
        cell for cell in sweep.cells if cell.column == spec.column and cell.row in (spec.rows or sweep.rows)
    ]
