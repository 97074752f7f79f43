"""The figures of the RoCL paper."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from bench.reports.figures.drawing import LINE_COLOURS, RIGHT, WRONG, band, comparison, curve, legend, panels
from bench.reports.figures.history import Histories, History
from bench.schedules import between, tanh_ramp

ORIGINAL, BASE = "RoCL", "RoCL_Base: no curriculum"  # rows of the sweep
STEPS = 50  # T in Figure 6


def dynamics(figure: SubFigure, run: History) -> None:
    """Figure 1: the loss splits given labels into right and wrong, and the consistency loss pseudo-labels."""
    right_pseudo_label = (run.trace("pseudo_label") == run.true_labels).to_numpy()
    right_label = np.broadcast_to(~run.wrong, right_pseudo_label.shape)
    plots = panels(figure, 2, 2, sharex=True, sharey="col")
    contents = (
        ("step_loss", "Instantaneous loss, by given label", right_label),
        ("step_consistency", "Instantaneous consistency loss, by pseudo-label", right_pseudo_label),
        ("ema_loss", "EMA loss, by given label", right_label),
        ("ema_consistency", "EMA consistency loss, by pseudo-label", right_pseudo_label),
    )
    for axes, (column, title, right) in zip(plots, contents, strict=True):
        values = run.trace(column)
        for name, members, colour in (("Right", right, RIGHT), ("Wrong", ~right, WRONG)):
            epochs = (
                (epoch, row[mask]) for (epoch, row), mask in zip(values.iterrows(), members, strict=True)
            )
            band(axes, epochs, f"{name} label (mean ± s.d.)", colour)
        _shade_self_supervision(axes, run)
        axes.set_title(title)
    for axes in plots[:2]:
        axes.set_xlabel("")
    legend(figure, plots[0])


def curriculum(figure: SubFigure, runs: Histories) -> None:
    """Figures 2 to 5."""
    comparison(figure, runs, ("acc", "train_acc_wrong", "train_acc_corrected"))


def temperature(figure: SubFigure, run: History) -> None:
    """Figure 6."""
    sigma, start, end = (run.settings[f"method.{key}"] for key in ("sigma", "tau_start", "tau_end"))
    left, right = panels(figure, 1, 2)
    positions = [tanh_ramp(progress, sigma) for progress in np.linspace(0, 1, STEPS)]
    heights = np.array([between(-sigma, sigma, position) for position in positions])
    inputs = np.arctanh(heights)
    around = np.linspace(1.5 * inputs[0], 1.5 * inputs[-1], 200)
    left.plot(around, np.tanh(around), color="black", linewidth=1)
    left.plot(inputs, heights, ".", color="black")
    left.plot(inputs, np.full(STEPS, -1.1), ".", color="grey", markersize=3)
    left.set(title=f"g = tanh at {STEPS} evenly spaced points, σ = {sigma:g}", xlabel="x", ylabel="g(x)")
    right.plot(
        range(1, STEPS + 1), [between(start, end, position) for position in positions], ".-", color=WRONG
    )
    right.set(title=f"τ from {start:g} to {end:g} (Eq. 9)", xlabel="Step t of the episode", ylabel="τ")
    for axes in (left, right):
        axes.grid(alpha=0.25)


def ablation(figure: SubFigure, runs: Histories) -> None:
    """Figures 7 to 10. Eleven curves in one panel can't be told apart, so each variant has its own."""
    variants = {row: seeds for row, seeds in runs.items() if row != ORIGINAL}
    plots = panels(figure, 2, 5, sharex=True, sharey=True)
    for axes, (row, seeds) in zip(plots, variants.items(), strict=False):  # a failed one leaves a blank
        if ORIGINAL in runs:
            curve(axes, runs[ORIGINAL], "acc", ORIGINAL, LINE_COLOURS[0])
        curve(axes, seeds, "acc", "Variant", LINE_COLOURS[1])
        axes.set_title(row, fontsize="medium")
        axes.set_ylabel("Test accuracy (%)")
        axes.label_outer()
    legend(figure, plots[0])


def _shade_self_supervision(axes: Axes, run: History) -> None:
    weight = run.curve("given_label_weight")
    spans = [(epoch - 0.5, 1) for epoch in weight.index[weight == 0]]
    axes.broken_barh(
        spans,
        (0, 1),
        transform=axes.get_xaxis_transform(),
        facecolor="0.92",
        antialiased=False,
        zorder=0,
        label="Self-supervised episode",
    )
