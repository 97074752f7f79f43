"""Test accuracy by epoch, for the best rows of one column of a leaderboard."""

import io
import logging

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from bench.errors import BenchError
from bench.reports.figures.drawing import STYLE, epoch_axis
from bench.reports.results import load_metrics
from bench.reports.scores import Score

MOST = 10  # as many as there are colours
DASHES = ("-", "--", ":", "-.")  # for when they run out

log = logging.getLogger(__name__)


def draw_curves(title: str, scores: list[Score], colours: dict[str, int]) -> bytes | None:
    """An SVG of each row's mean and range over its seeds, or None if no run has an accuracy.

    `colours` numbers the rows that a board's earlier plots showed, and gains the new ones.
    """
    ranked = sorted((score for score in scores if score.values), key=lambda score: -(score.mean or 0))
    curves = {score.cell.row: curve for score in ranked[:MOST] if (curve := _accuracies(score)) is not None}
    if not curves:
        return None
    with rc_context(STYLE | {"svg.hashsalt": "noisybench"}):  # the same records give the same file
        figure = Figure(figsize=(5, 3 + 0.18 * len(curves)), layout="constrained")
        axes, lines = figure.add_subplot(), []
        for row, curve in curves.items():
            turn, colour = divmod(colours.setdefault(row, len(colours)), MOST)
            style = f"C{colour}o{DASHES[turn % len(DASHES)]}"
            lines += axes.plot(curve.index, curve.mean(axis=1), style, markevery=[-1], markersize=3)
            axes.fill_between(
                curve.index,
                curve.min(axis=1),
                curve.max(axis=1),
                color=lines[-1].get_color(),
                alpha=0.15,
                linewidth=0,
            )
        shown = f", the best {MOST} of {len(ranked)}" if len(ranked) > MOST else ""
        noisy = ranked[0].done[0].noisy_test_labels
        measure = "Accuracy against noisy\nheld-out labels (%)" if noisy else "Test accuracy (%)"
        axes.set(title=f"{title}: mean and range over seeds{shown}", ylabel=measure)
        epoch_axis(axes)
        axes.grid(alpha=0.25)
        figure.legend(lines, list(curves), loc="outside lower left", frameon=False)
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", bbox_inches="tight", metadata={"Date": None})
    return svg.getvalue()


def _accuracies(score: Score) -> pd.DataFrame | None:
    """A row for each tested epoch and a column for each seed."""
    seeds = {}
    for run in score.done:
        try:
            seeds[run.seed] = load_metrics(run.run_dir).groupby("epoch")["acc"].last().dropna()
        except BenchError as error:
            log.warning("Left out of the curves: %s", error)
    return pd.DataFrame(seeds) if seeds else None
