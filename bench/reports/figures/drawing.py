"""The look that all figures share."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import SubFigure
from matplotlib.ticker import MaxNLocator

from bench.reports.figures.history import Histories, History

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # class names are users' text
    "text.usetex": False,
    "pdf.fonttype": 42,  # conferences refuse Type 3 fonts
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "savefig.dpi": 150,
}
RIGHT, WRONG = "#0072b2", "#d55e00"  # Okabe and Ito's blue and vermilion, for labels of either kind
LINE_COLOURS = ("black", "#009e73")  # for two methods side by side
NAMED_CLASSES = 20  # an axis with more shows their numbers

CURVES = {
    "acc": "Test accuracy",
    "train_acc_clean": "Clean labels fitted",
    "train_acc_wrong": "Wrong labels memorised",
    "train_acc_corrected": "Wrong labels corrected",
}


def panels(figure: SubFigure, rows: int, columns: int, **options: Any) -> list[Axes]:
    return list(figure.subplots(rows, columns, squeeze=False, **options).flat)


def legend(figure: SubFigure, axes: Axes) -> None:
    """One legend for all panels, from what `axes` shows."""
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)


def epoch_axis(axes: Axes) -> None:
    axes.set_xlabel("Epoch")
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))


def class_axis(axis: Axis, classes: Sequence[str], title: str) -> None:
    axis.set_label_text(title)
    if len(classes) <= NAMED_CLASSES:
        names = [name if len(name) <= 16 else name[:15] + "…" for name in classes]
        upright = axis.axis_name == "x" and max(map(len, names)) > 2  # type: ignore[attr-defined]
        axis.set_ticks(range(len(names)), names, rotation=90 * upright)


def band(axes: Axes, epochs: Iterable[tuple[Any, pd.Series]], label: str, color: str) -> None:
    """The mean and standard deviation of each epoch's values."""
    moments = pd.DataFrame({epoch: (values.mean(), values.std()) for epoch, values in epochs}, dtype=float)
    mean, deviation = moments.iloc[0], moments.iloc[1]
    marker = "o" if len(mean) == 1 else None
    axes.plot(mean.index, mean, label=label, color=color, linewidth=1.3, marker=marker)
    axes.fill_between(mean.index, mean - deviation, mean + deviation, color=color, alpha=0.18, linewidth=0)
    epoch_axis(axes)


def curve(axes: Axes, seeds: Sequence[History], measure: str, label: str, color: str) -> None:
    """A field of `metrics.jsonl` over the epochs, averaged over seeds."""
    band(axes, pd.concat([run.curve(measure) for run in seeds], axis=1).iterrows(), label, color)
    axes.grid(alpha=0.25)


def comparison(figure: SubFigure, runs: Histories, measures: Sequence[str]) -> None:
    """Two methods, in a panel for each measure."""
    plots = panels(figure, 1, len(measures), sharey=True)
    for axes, measure in zip(plots, measures, strict=True):
        for (row, seeds), colour in zip(runs.items(), LINE_COLOURS, strict=False):
            curve(axes, seeds, measure, row, colour)
        axes.set(title=CURVES[measure], ylim=(-2, 102))
    plots[0].set_ylabel("% of samples")
    legend(figure, plots[0])
