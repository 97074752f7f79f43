"""Every method that has runs, ranked. A board has one protocol and one set of training data,
and either the user's runs or shipped ones.
"""

import math
import re
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import pandas as pd
from scipy.special import stdtrit

from bench.reports.layout import Field, Line, Table
from bench.reports.matching import cell_of
from bench.reports.notes import compute_notes, marks, measure_note, score_notes
from bench.reports.results import TRACING, Run
from bench.reports.scores import COMPUTE_HEADINGS, Score, compute, compute_fields
from bench.sweeps.cell import setting_text

DATA_KEYS = ("data.train_size", "data.validation")
MARKS = {"within noise": " ≈", "untested": " ?"}
LEGEND = (
    "Bold: the column's highest mean. ≈: too close, or too erratic over seeds, to be put behind it "
    "(a two-sided t-test at 5%, paired by seed). "
    "?: fewer than two seeds in common with it, so there is no test."
)


@dataclass(frozen=True)
class Board:
    title: str
    columns: dict[str, dict[str, Score]]  # by noise, then by the row's name


def leaderboard_frames(results: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Each board by its title, with a row for each method and noise."""
    return {board.title: pd.DataFrame(board_table(board).facts) for board in boards(results)}


def boards(results: pd.DataFrame, measure: str = "acc_last") -> list[Board]:
    grouped: dict[tuple[str, str], dict[tuple[str, str], list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in sorted(results.itertuples(), key=_board_order):
        grouped[_title(run), run.dataset_sha256][run.noise, _row_name(run)].append(run)
    copies = Counter(title for title, _ in grouped)
    found = []
    for (title, data), cells in grouped.items():
        columns: dict[str, dict[str, Score]] = defaultdict(dict)
        for noise, name in sorted(cells, key=lambda key: (_noise_order(key[0]), key[1])):
            runs = cells[noise, name]
            settings = {key: value for key, value in runs[0].changes.items() if key != TRACING}
            cell = replace(cell_of(runs[0], name, noise), settings=settings)
            columns[noise][name] = Score(cell, runs, measure)
        found.append(Board(title + (f", data {data[:8]}" if copies[title] > 1 else ""), dict(columns)))
    return found


def board_table(board: Board) -> Table:
    """Rows are ordered by their mean distance from the leader, over the columns that they have."""
    fields: dict[str, dict[str, Field]] = defaultdict(dict)
    gaps: dict[str, list[float]] = defaultdict(list)
    rows: dict[str, list[Score]] = defaultdict(list)
    facts = []
    for noise, column in board.columns.items():
        ranked = sorted(column.values(), key=lambda score: math.inf if score.mean is None else -score.mean)
        leader = ranked[0]
        for score in ranked:
            name, standing = score.cell.row, ""
            if score.mean is not None and leader.mean is not None:
                standing = _standing(score, leader)
                gaps[name].append(leader.mean - score.mean)
            fields[name][noise] = score.field(MARKS.get(standing, ""), standing == "leader")
            rows[name].append(score)
            facts.append({"row": name, **score.facts(), "standing": standing, **compute(score.done)})
    lines = []
    for name in sorted(fields, key=lambda name: statistics.fmean(gaps[name] or [math.inf])):
        cells = [fields[name].get(noise, Field("missing")) for noise in board.columns]
        cost = compute_fields([run for score in rows[name] for run in score.done])
        lines.append(Line([name + marks(rows[name])], cells + cost))
    scores = [score for row in rows.values() for score in row]
    notes = [measure_note(scores[0].measure, scores), LEGEND]
    notes += compute_notes([run for score in scores for run in score.done]) + score_notes(scores)
    headings = [[name] for name in board.columns] + COMPUTE_HEADINGS
    return Table(board.title, ["Method"], headings, lines, notes, facts, sortable=True)


def _standing(score: Score, leader: Score) -> str:
    if score is leader:
        return "leader"
    labels = {run.seed: run.labels_sha256 for run in leader.done if run.seed in leader.values}
    seeds = [r.seed for r in score.done if r.seed in score.values and labels.get(r.seed) == r.labels_sha256]
    if len(seeds) < 2:
        return "untested"
    gaps = [leader.values[seed] - score.values[seed] for seed in seeds]
    margin = stdtrit(len(gaps) - 1, 0.975) * statistics.stdev(gaps) / math.sqrt(len(gaps))
    return "within noise" if statistics.fmean(gaps) <= margin else "behind"


def _title(run: Run) -> str:
    size, held_out = (run.settings[key] for key in DATA_KEYS)
    parts = [run.dataset + ("" if run.complete_data else " (a partial copy)"), f"{run.protocol} protocol"]
    parts += [f"{size:,} images", *([f"{100 * held_out:g}% held out"] if held_out else [])]
    return ("Shipped results: " if run.shipped else "Leaderboard: ") + ", ".join(parts)


def _row_name(run: Run) -> str:
    """The method, with every change to its recipe that the board's title does not state."""
    changes = [
        f"{key.removeprefix('method.')}={setting_text(value)}"
        for key, value in sorted(run.changes.items())
        if key not in (*DATA_KEYS, TRACING)
    ]
    return f"{run.method} ({', '.join(changes)})" if changes else run.method


def _board_order(run: Run) -> tuple[bool, str, str, int]:
    return run.shipped, run.dataset, run.protocol, -run.settings["data.train_size"]


def _noise_order(name: str) -> tuple[bool, str, float]:
    kind = re.sub(r"\d+(\.\d+)?$", "", name)
    return name != "none", kind, float(name[len(kind) :] or 0)
