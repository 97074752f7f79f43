"""`bench.table`: the leaderboard, a paper's table or a sweep's."""

from pathlib import Path
from typing import Any

import pandas as pd

from bench.errors import BenchError, unknown
from bench.paths import results_dir
from bench.reports.formats import FORMATS
from bench.reports.grids import Grid, sweep_table
from bench.reports.layout import Table
from bench.reports.leaderboard import board_table, boards
from bench.reports.matching import has_settings
from bench.reports.measured import load_shipped
from bench.reports.notes import check_measure
from bench.reports.papers import paper_table
from bench.reports.published import load_published, published_names
from bench.reports.results import load_results
from bench.reports.shrinking import Flags, flag_words
from bench.settings import flag_settings
from bench.sweeps.cell import absolute
from bench.sweeps.grid import load_sweep, sweep_names


def table(
    name: str | Path,
    format: str = "md",
    *,
    measure: str | None = None,
    dataset: str | None = None,
    protocol: str | None = None,
    backbone: str | None = None,
    epochs: int | None = None,
    train_size: int | None = None,
    seeds: list[int] | None = None,
    settings: dict[str, Any] | None = None,
) -> str:
    """The table `name` (one of `table_names()`, or a sweep file) as "md", "csv", "tex" or "html".

    `measure` replaces the leaderboard's or a sweep's. The other arguments are those that shrank the
    sweep when it ran; for the leaderboard they choose among the runs.
    """
    if format not in FORMATS:
        raise unknown("format", format, FORMATS, f"A table can be {', '.join(FORMATS)}.")
    flags = {
        "dataset": dataset,
        "protocol": protocol,
        "backbone": backbone,
        "epochs": epochs,
        "train_size": train_size,
        "seeds": seeds,
        "settings": settings,
    }
    return FORMATS[format](build(str(name), with_shipped(load_results()), flags, measure))


def with_shipped(own: pd.DataFrame) -> pd.DataFrame:
    frames = [frame for frame in (own, load_shipped()) if len(frame)]  # pandas 2 warns of an empty one
    return pd.concat(frames or [own], ignore_index=True)


def table_names() -> list[str]:
    return ["leaderboard", *dict.fromkeys(published_names() + sweep_names())]


def build(name: str, results: pd.DataFrame, flags: Flags, measure: str | None = None) -> list[Table]:
    """The leaderboard's boards; or a table of the user's runs, one of shipped results, or both."""
    if name == "leaderboard":
        found = boards(select(results, flags), check_measure(measure or "acc_last"))
        return [*map(board_table, found)] or [_empty(flags)]
    if name not in table_names() and not Path(name).suffix and not Path(name).expanduser().is_file():
        raise unknown("table", name, table_names(), "A sweep file's path works too.")
    if name not in published_names():
        grids = _grids(name, results, flags)
        return [sweep_table(grid, check_measure(measure or grid.sweep.measure)) for grid in grids]
    if measure:
        raise BenchError(f"{name} shows its paper's own measure: leave --measure out.")
    paper = load_published(name)
    if name not in sweep_names():
        return [paper_table(paper, None)]
    return [paper_table(paper, grid) for grid in _grids(name, results, flags)]


def select(results: pd.DataFrame, flags: Flags) -> pd.DataFrame:
    """The runs that agree with every flag."""
    if dataset := flags.get("dataset"):  # a record's name for it, or a path
        path = absolute(str(dataset), Path())
        results = results[(results["dataset"] == dataset) | (results["dataset_path"] == path)]
    if flags.get("protocol"):
        results = results[results["protocol"] == flags["protocol"]]
    if flags.get("seeds"):
        results = results[results["seed"].isin(flags["seeds"])]
    if settings := flag_settings(**flags):
        results = results.loc[[run.Index for run in results.itertuples() if has_settings(run, settings)]]
    return results


def _grids(name: str, results: pd.DataFrame, flags: Flags) -> list[Grid]:
    sweep = load_sweep(name)
    own, shipped = (Grid(name, sweep, flags, results, origin) for origin in (False, True))
    return [grid for grid in (own, shipped) if grid.has_runs] or [own]


def _empty(flags: Flags) -> Table:
    which = f" with {words}" if (words := flag_words(flags)) else ""
    note = f"There are no runs{which} in {results_dir()}. To make some in a few minutes: bench sweep quick"
    return Table("Leaderboard", ["Method"], [], [], [note], [])
