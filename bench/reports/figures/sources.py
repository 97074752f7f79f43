"""Which records a figure is drawn from, and the caption that says so."""

from collections.abc import Iterable, Sequence

import pandas as pd

from bench.errors import BenchError
from bench.reports.figures.history import Histories, History
from bench.reports.matching import by_experiment, matching, newest
from bench.reports.results import TRACING
from bench.sweeps.cell import Cell, setting_text


def find_runs(
    frame: pd.DataFrame, cells: Sequence[Cell], seeds: Sequence[int], command: str
) -> tuple[Histories, list[str]]:
    """The finished runs of `cells`, and the names of those that diverged. `command` trains the rest."""
    runs: Histories = {}
    recorded, diverged, missing = by_experiment(frame), [], []
    for cell in cells:
        found = matching(recorded[cell.method_name, cell.noise], cell)
        by_seed = {row.seed: row for row in newest(row for row in found if row.seed in seeds)}
        for seed in seeds:
            row, name = by_seed.get(seed), f"{cell.row} (seed {seed})"
            if row is None or row.state == "unfinished":
                missing.append(name)
            elif row.state == "failed":
                diverged.append(name)
            else:
                runs.setdefault(cell.row, []).append(History(row))
    if missing:
        others = f" and {len(missing) - 1} more" if len(missing) > 1 else ""
        raise BenchError(
            f"No finished run of {missing[0]}{others} on {cells[0].dataset} with {cells[0].noise} and these "
            f"settings.\nGive the flags that shrank your sweep, or train what is missing with:\n  {command}"
        )
    if not runs:
        raise BenchError(f"Nothing to draw: {', '.join(diverged)} failed. `bench status` says why.")
    return runs, diverged


def caption(runs: Histories, papers: Sequence[Cell], diverged: Sequence[str]) -> list[str]:
    """What the records say was run, and how that differs from `papers`, the same cells before shrinking."""
    rows = [run.row for seeds in runs.values() for run in seeds]
    noise = sum(row.noise_realised for row in rows) / len(rows)
    seeds = sorted({row.seed for row in rows})

    def setting(key: str, form: str = "") -> str:
        return _each(format(row.settings[key], form) for row in rows)

    lines = [
        f"{_each(row.dataset for row in rows)}, {setting('data.train_size', ',')} images; "
        f"{_each(row.noise for row in rows)} ({noise:.1%} of labels wrong); "
        f"{setting('train.backbone')}, {setting('train.epochs')} epochs; "
        + ("seed " if len(seeds) == 1 else "mean ± s.d. of seeds ")
        + ", ".join(map(str, seeds))
    ]
    departures = [
        text for cell in papers for run in runs.get(cell.row, []) for text in _departures(run, cell)
    ]
    if departures:
        lines.append(f"Not the paper's set-up: {_each(departures, '; ')}")
    if diverged:
        lines.append(f"Failed, so left out: {', '.join(diverged)}")
    return lines


def _departures(run: History, paper: Cell) -> Iterable[str]:
    row = run.row
    if row.dataset != paper.dataset:
        yield f"{row.dataset} in place of {paper.dataset}"
    if row.noisy_test_labels:
        yield "test accuracy is against noisy held-out labels"
    if row.protocol != paper.protocol:
        yield f"the {row.protocol} protocol"
    if not row.complete_data:
        yield "a partial copy of the data"
    for key in sorted((row.changes.keys() | paper.settings.keys()) - {TRACING}):
        if run.settings[key] != paper.settings.get(key):
            yield f"{key}={setting_text(run.settings[key])}"


def _each(texts: Iterable[str], separator: str = " / ") -> str:
    return separator.join(dict.fromkeys(texts))
