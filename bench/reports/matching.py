"""Which rows of the frame belong to a cell, and which of those belong together."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import TypeAdapter, ValidationError

from bench.reports.results import TRACING, Run
from bench.runs.record import Json
from bench.sweeps.cell import Cell


def cell_of(run: Run, row: str = "", column: str = "") -> Cell:
    """The configuration that gives this run."""
    return Cell(
        row, column, run.method, run.dataset_path or run.dataset, run.noise, run.protocol, run.changes
    )


def matching(runs: Iterable[Run], cell: Cell) -> list[Run]:
    """Those that are exactly `cell`. Own data goes by its path, or by its name once that path is gone."""
    found = [run for run in runs if is_exactly(run, cell)]
    if not cell.own_data:
        return found
    here = [run for run in found if run.dataset_path == cell.dataset]
    return here or [run for run in found if not has_its_data(run)]


def has_its_data(run: Run) -> bool:
    """Whether a run's own data is still where it was. A pulled record has only its name."""
    return Path(run.dataset_path).is_absolute() and os.path.lexists(run.dataset_path)


def is_exactly(run: Run, cell: Cell) -> bool:
    """Whether the run has the cell's names and settings, and no other change to its recipe."""
    data = (
        Path(run.dataset_path).name == Path(cell.dataset).name
        if cell.own_data
        else run.dataset == cell.dataset
    )
    named = data and (run.method, run.noise, run.protocol) == (cell.method_name, cell.noise, cell.protocol)
    return named and run.changes.keys() <= cell.settings.keys() and has_settings(run, cell.settings)


def by_experiment(frame: pd.DataFrame) -> dict[tuple[str, str], list[Run]]:
    """The runs of each method and noise, which no flag changes: far faster to search than the frame."""
    groups = defaultdict(list)
    for run in frame.itertuples():
        groups[run.method, run.noise].append(run)
    return groups


def newest(runs: Iterable[Run]) -> list[Run]:
    """The runs with the same code, data and settings as the one started last, one for each seed."""
    ordered = sorted(runs, key=lambda run: (run.started, run.run_id))
    latest = _version(ordered[-1]) if ordered else None
    by_seed: dict[int, Run] = {}
    for run in ordered:
        if _version(run) == latest:
            held = by_seed.get(run.seed)
            if held is None or run.state == "done" or held.labels_sha256 != run.labels_sha256:
                by_seed[run.seed] = run
    return [by_seed[seed] for seed in sorted(by_seed)]


def has_settings(run: Run, settings: Mapping[str, Any]) -> bool:
    """Whether the run has all of `settings`, whose values may be text, as `--set` gives them."""
    return all(key in run.settings and _same(run.settings[key], value) for key, value in settings.items())


def _version(run: Run) -> tuple[str, str, Json]:
    return run.code_sha256, run.dataset_sha256, run.settings | {TRACING: 0}


def _same(recorded: Any, asked: Any) -> bool:
    if isinstance(recorded, list) and isinstance(asked, str):  # one number has no comma to make it a list
        asked = asked.strip("[]").split()
    if isinstance(recorded, list) and isinstance(asked, list | tuple):
        return len(recorded) == len(asked) and all(map(_same, recorded, asked))
    if isinstance(asked, str) and isinstance(recorded, int | float):
        try:
            asked = TypeAdapter(type(recorded)).validate_python(asked)
        except ValidationError:
            return False
    return bool(recorded == asked)
