"""The flags that shrink a sweep: as words, and as inferred from the records that a shrunken sweep left."""

import json
import shlex
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from bench.reports.matching import by_experiment, has_its_data, has_settings
from bench.reports.results import Run
from bench.settings import KEYWORDS
from bench.sweeps.cell import Cell, flag, setting_words
from bench.sweeps.grid import Sweep

Flags = Mapping[str, Any]  # the keyword arguments of `Sweep.shrunk`


def given(flags: Flags) -> dict[str, Any]:
    return {name: value for name, value in flags.items() if value not in (None, {}, [])}


def flag_words(flags: Flags) -> str:
    words = []
    for name, value in given(flags).items():
        if name == "settings":
            words += setting_words(value)
        else:
            words += [flag(name), *map(str, value if name == "seeds" else [value])]
    return shlex.join(words)


def command(verb: str, name: str, flags: Flags) -> str:
    """As in "bench sweep quick --epochs 10"."""
    return f"bench {verb} {shlex.quote(name)} {flag_words(flags)}".rstrip()


def recorded_flags(results: pd.DataFrame, sweep: Sweep) -> list[Flags]:
    """Each set of flags with which finished runs fill some of the sweep's cells, the fullest first."""
    done = by_experiment(results[results["state"] == "done"])
    varied = {key for cell in sweep.cells for key in cell.settings} - KEYWORDS.keys()
    cells, seeds = defaultdict(set), defaultdict(set)
    for index, cell in enumerate(sweep.cells):
        for run in done[cell.method_name, cell.noise]:
            if (flags := _flags_for(run, cell, varied)) is not None:
                key = json.dumps(flags)
                cells[key].add(index)
                seeds[key].add(run.seed)
    return [
        json.loads(key) | ({} if seeds[key] & set(sweep.seeds) else {"seeds": sorted(seeds[key])})
        for key in sorted(cells, key=lambda key: (-len(cells[key]), len(key)))
    ]


def _flags_for(run: Run, cell: Cell, varied: set[str]) -> dict[str, Any] | None:
    """What turns `cell` into `run`, unless they differ in a setting that the sweep is about."""
    extra = {
        key: value
        for key, value in run.changes.items()
        if not has_settings(run, {key: cell.settings.get(key)})
    }
    kept = {key: value for key, value in cell.settings.items() if key not in extra}
    if extra.keys() & varied or not has_settings(run, kept) or (run.dataset_path and not has_its_data(run)):
        return None
    moved = replace(cell, dataset=run.dataset_path or run.dataset)
    names = {"dataset": moved.dataset} if moved.dataset != cell.dataset else {}
    names |= {"protocol": run.protocol} if run.protocol != moved.protocol else {}
    keywords = {KEYWORDS[key]: extra.pop(key) for key in KEYWORDS if key in extra}
    return given(names | keywords | {"settings": extra})
