"""A sweep's table in its paper's layout, with the paper's figures under the measured ones."""

from dataclasses import dataclass
from typing import Any

from bench.reports.grids import Grid
from bench.reports.layout import Field, Line, Table
from bench.reports.matching import is_exactly
from bench.reports.notes import MEANINGS, SPREAD, marks, measure_note
from bench.reports.published import Column, Published, Row, printed_value
from bench.reports.scores import Average, Score
from bench.sweeps.cell import Cell


def paper_table(paper: Published, grid: Grid | None) -> Table:
    """`grid` is None for a table that holds no results."""
    lines, facts, scores = [], [], []
    for row in paper.rows:
        entries = _entries(row, paper.columns, grid)
        lines += _lines(row, entries, grid)
        scores += [entry.score for entry in entries if entry.score and not isinstance(entry.score, Average)]
        name = (
            ", ".join(row.labels)
            if len(paper.stub) == 1
            else ", ".join(map(" ".join, zip(paper.stub, row.labels, strict=True)))
        )
        facts += [
            {"row": name, "column": column.name, **entry.facts(), "source": paper.source}
            for column, entry in zip(paper.columns, entries, strict=True)
        ]
    notes = [f"Quoted: as printed in {paper.source}.", *paper.notes]
    notes += [
        f"{row.labels[0]} is quoted only, as {row.quoted_only}." for row in paper.rows if row.quoted_only
    ]
    if grid:
        notes = [
            *_measure_notes(paper.columns, scores),
            *_comparison_notes(grid),
            *notes,
            *grid.notes(scores),
        ]
        if partial := {run.run_id for runs in grid.runs for run in runs if not run.complete_data}:
            notes.append(
                f"Runs on a partial copy of their dataset fill no cell: {len(partial)}. See the leaderboard."
            )
    title = grid.title(paper.title) if grid else paper.title
    return Table(
        title, [*paper.stub, "Source"], [column.heading for column in paper.columns], lines, notes, facts
    )


@dataclass(frozen=True)
class _Entry:
    """A printed figure, and what was measured in its place."""

    figure: str
    score: Score | None = None
    comparable: bool = False

    @classmethod
    def of(cls, row: Row, column: Column, figure: str, grid: Grid | None) -> "_Entry":
        for index, cell in enumerate(grid.sweep.cells if grid else []):
            if grid and row.is_cell(column, cell):
                score = grid.score(index, column.measure, whole_only=True)
                return cls(figure, score, _follows_paper(score, cell))
        return cls(figure)

    @property
    def difference(self) -> float | None:
        printed = printed_value(self.figure)
        if self.comparable and self.score and self.score.mean is not None and printed is not None:
            return self.score.mean - printed
        return None

    def difference_field(self) -> Field:
        if self.score and self.difference is not None:
            return Field(self.score.number(self.difference, "+"))
        return Field("not comparable" if self.score and self.score.done and not self.comparable else "")

    def facts(self) -> dict[str, Any]:
        quoted = "" if self.figure == "-" else self.figure
        return (self.score.facts() if self.score else {}) | {"quoted": quoted, "difference": self.difference}


def _entries(row: Row, columns: list[Column], grid: Grid | None) -> list[_Entry]:
    entries = [
        _Entry.of(row, column, figure, grid) for column, figure in zip(columns, row.figures, strict=True)
    ]
    parts = [entry.score for entry in entries if entry.score]
    comparable = all(entry.comparable for entry in entries if entry.score)
    return [
        _Entry(entry.figure, Average(parts), comparable) if column.average and parts else entry
        for column, entry in zip(columns, entries, strict=True)
    ]


def _follows_paper(score: Score, printed: Cell) -> bool:
    """A published recipe, with no change but the cell's own."""
    return all(run.status_before_changes == "published" and is_exactly(run, printed) for run in score.done)


def _lines(row: Row, entries: list[_Entry], grid: Grid | None) -> list[Line]:
    parts = [
        ("quoted", "quoted only" if row.quoted_only else "quoted", [Field(entry.figure) for entry in entries])
    ]
    if grid and any(entry.score for entry in entries):
        parts.insert(0, ("measured", grid.label, [e.score.field() if e.score else Field() for e in entries]))
    differences = [entry.difference_field() for entry in entries]
    incomparable = grid and not grid.changes and any(f.text for f in differences)  # else the title says why
    if incomparable or any(entry.difference is not None for entry in entries):
        parts.append(("difference", "difference", differences))
    names = [*row.labels[:-1], row.labels[-1] + marks([entry.score for entry in entries if entry.score])]
    return [
        Line([*([""] * len(names) if index else names), label], fields, kind, continues=index > 0)
        for index, (kind, label, fields) in enumerate(parts)
    ]


def _measure_notes(columns: list[Column], scores: list[Score]) -> list[str]:
    measured = [column for column in columns if column.dataset]
    headings = {column.measure: column.heading[-1] for column in measured}
    if len(headings) == 1:
        return [measure_note(measured[0].measure, scores)]
    if len(set(headings.values())) < len(headings):
        headings = {column.measure: column.name for column in measured}
    meanings = [f"{heading}: {MEANINGS[measure]}." for measure, heading in headings.items()]
    if any(run.noisy_test_labels for score in scores for run in score.done):
        meanings.append("On your own data, test accuracy is accuracy against noisy held-out labels.")
    return [f"Measured: {SPREAD}.", *meanings]


def _comparison_notes(grid: Grid) -> list[str]:
    shrunk = f"The runs were shrunk with {grid.changes}; the headings and the quoted figures are the paper's."
    rule = "A difference (measured minus quoted) is given only for a published recipe."
    return [shrunk, rule] if grid.changes else [rule]
