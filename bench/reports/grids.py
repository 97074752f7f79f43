"""A sweep's scores, and its table in its own layout."""

from dataclasses import dataclass

import pandas as pd

from bench.reports.layout import Field, Line, Table
from bench.reports.matching import by_experiment, matching
from bench.reports.notes import compute_notes, marks, measure_note, score_notes
from bench.reports.scores import COMPUTE_HEADINGS, Score, compute, compute_fields
from bench.reports.shrinking import Flags, command, flag_words, recorded_flags
from bench.sweeps.grid import Sweep

TUNING = "acc_val_best"  # a table of this measure chooses settings


@dataclass
class Grid:
    """A sweep, the flags that shrink it, and the records."""

    source: str  # its name or path, as a command takes it
    sweep: Sweep
    flags: Flags
    results: pd.DataFrame
    shipped: bool = False  # whether its scores are of shipped results, or of the user's own runs

    def __post_init__(self) -> None:
        self.shrunk = self.sweep.shrunk(**self.flags)
        same = [(c.dataset, c.protocol, c.settings) for c in self.shrunk.cells] == [
            (c.dataset, c.protocol, c.settings) for c in self.sweep.cells
        ]
        self.changes = "" if same else flag_words({**self.flags, "seeds": None})
        runs = by_experiment(self.results[self.results["shipped"] == self.shipped])
        self.runs = [matching(runs[cell.method_name, cell.noise], cell) for cell in self.shrunk.cells]

    @property
    def has_runs(self) -> bool:
        return any(run.seed in self.shrunk.seeds for runs in self.runs for run in runs)

    def score(self, index: int, measure: str, whole_only: bool = False) -> Score:
        """The score of the sweep's cell number `index`; with `whole_only`, of no partial copy of its data."""
        runs = [run for run in self.runs[index] if run.complete_data or not whole_only]
        return Score(self.shrunk.cells[index], runs, measure, self.shrunk.seeds)

    @property
    def label(self) -> str:
        """What a line of measured figures is called in a paper's table."""
        if not self.changes:
            return "measured"
        return f"measured on {self.flags['dataset']}" if self.flags.get("dataset") else "measured, shrunken"

    def title(self, title: str) -> str:
        title = f"{title} (shrunken: {self.changes})" if self.changes else title
        return f"Shipped results: {title}" if self.shipped else title

    def notes(self, scores: list[Score]) -> list[str]:
        notes = score_notes(scores)
        if self.flags.get("dataset") and len({cell.dataset for cell in self.sweep.cells}) > 1:
            notes.append("With --dataset, cells that differ only in their dataset repeat the same runs.")
        if self.shipped or any(len(score.done) < len(score.seeds) for score in scores):
            what = "these yourself" if self.shipped else "what is missing"
            notes.append(f"To train {what}: {command('sweep', self.source, self.flags)}")
        if not self.has_runs:
            for found in recorded_flags(self.results, self.sweep)[:1]:
                show = command("table", self.source, found)
                notes.append(f"There are results for another version of this sweep. To show it: {show}")
        return notes


def sweep_table(grid: Grid, measure: str) -> Table:
    """Where runs are meant to cost the same, it shows what they did cost."""
    sweep = grid.sweep
    cells = {(cell.row, cell.column): grid.score(index, measure) for index, cell in enumerate(sweep.cells)}
    scores = list(cells.values())
    chosen = _chosen(scores) if measure == TUNING else {}
    costed = any(score.cell.protocol == "equal" for score in scores)
    lines = []
    for row in sweep.rows:
        found = [cells.get((row, column)) for column in sweep.columns]
        fields = [s.field(strong=chosen.get(s.cell.column) == row) if s else Field("-") for s in found]
        own = [score for score in found if score]
        cost = compute_fields([run for score in own for run in score.done]) if costed else []
        lines.append(Line([row + marks(own)], fields + cost))
    notes = [measure_note(measure, scores)]
    if chosen:
        notes.append("Bold: the settings chosen on the validation set, among those that have runs.")
    if costed:
        notes += compute_notes([run for score in scores for run in score.done])
    headings = [[name or measure] for name in sweep.columns] + COMPUTE_HEADINGS * costed
    facts = [{"row": s.cell.row, "column": s.cell.column, **s.facts(), **compute(s.done)} for s in scores]
    return Table(grid.title(sweep.title), [""], headings, lines, notes + grid.notes(scores), facts)


def _chosen(scores: list[Score]) -> dict[str, str]:
    """The best row of each column; the first, where several are equal."""
    ranked = sorted((score for score in scores if score.mean is not None), key=lambda s: -(s.mean or 0))
    return {score.cell.column: score.cell.row for score in reversed(ranked)}
