"""The figures of the CARoL paper. Its Figure 4 is a diagram, with no data."""

import numpy as np
import pandas as pd
from matplotlib.figure import SubFigure

from bench.reports.figures.drawing import RIGHT, WRONG, class_axis, comparison, epoch_axis, legend, panels
from bench.reports.figures.history import Histories, History
from bench.schedules import sigmoid_ramp

STAGES = (0.1, 0.5, 1.0)  # the early, middle and last part of a run, in Figure 2
LATE = 200 / 350  # Figures 5 and 7 look after 200 of the paper's 350 epochs
BINS = np.linspace(0, 100, 11).tolist()


def memorisation(figure: SubFigure, runs: Histories) -> None:
    """Figure 1."""
    comparison(figure, runs, ("train_acc_clean", "train_acc_wrong"))


def consistency_distribution(figure: SubFigure, run: History) -> None:
    """Figure 2."""
    agrees = run.trace("predicted") == run.labels
    plots = panels(figure, 1, len(STAGES), sharey=True)
    for axes, stage in zip(plots, STAGES, strict=True):
        so_far = agrees.loc[: _traced_from(agrees, round(stage * run.epochs))]
        consistency = 100 * so_far.sum().to_numpy() / len(so_far)
        for name, members, colour in _groups(run):
            weights = np.full(members.sum(), 100 / max(members.sum(), 1))
            axes.hist(consistency[members], BINS, weights=weights, color=colour, alpha=0.7, label=name)
        axes.set(title=f"Up to epoch {so_far.index[-1]}", xlabel="Predictions equal to the label (%)")
    plots[0].set_ylabel("% of the group")
    legend(figure, plots[0])


def prediction_alignment(figure: SubFigure, run: History) -> None:
    """Figure 3."""
    predicted = run.trace("predicted")
    favourite = most_predicted(predicted, len(run.classes))
    *plots, pairs = panels(figure, 1, 3, width_ratios=(1, 1, 1.3))
    for axes, kind, labels in zip(plots, ("training", "true"), (run.labels, run.true_labels), strict=True):
        for name, members, colour in _groups(run):
            axes.plot(100 * (favourite == labels).loc[:, members].mean(axis=1), color=colour, label=name)
        axes.set(title=f"(a) Most predicted class\nis the {kind} label", ylim=(-2, 102))
        epoch_axis(axes)
    plots[0].set_ylabel("% of the group")
    legend(figure, plots[0])

    image = pairs.imshow(pair_consistency(run, predicted), cmap="viridis", aspect="auto")
    figure.colorbar(image, ax=pairs, label="Predictions equal to the label (%)")
    pairs.set_title("(b) Mean consistency\nof wrong labels")
    class_axis(pairs.xaxis, run.classes, "Training label")
    class_axis(pairs.yaxis, run.classes, "True label")


def selection(figure: SubFigure, run: History, *, consistent: bool) -> None:
    """Figures 5 and 7. An epoch's trace holds the set that was chosen as it began."""
    selected = run.trace("selected")
    warmup, classes = run.settings["method.warmup"], len(run.classes)
    plots = panels(figure, 1, 2, sharey=True)
    for axes, done in zip(plots, (warmup, max(round(LATE * run.epochs), warmup)), strict=True):
        epoch = _traced_from(selected, done + 1)
        inside = selected.loc[epoch].to_numpy() == consistent
        for offset, (name, members, colour) in zip((-0.2, 0.2), _groups(run), strict=True):
            counts = np.bincount(run.labels[inside & members], minlength=classes)
            axes.bar(np.arange(classes) + offset, counts, 0.4, color=colour, label=name)
        moment = "the warm-up" if epoch - 1 == warmup else f"epoch {epoch - 1}"
        shares = f"{(inside & ~run.wrong).sum():,} clean, {(inside & run.wrong).sum():,} wrong"
        axes.set_title(f"After {moment}: {shares}")
        class_axis(axes.xaxis, run.classes, "Training label")
    plots[0].set_ylabel("Consistent samples" if consistent else "Inconsistent samples")
    legend(figure, plots[0])


def ramps(figure: SubFigure, run: History) -> None:
    """Figure 6. The method works each value out as an epoch begins."""
    rate = run.curve("update_rate")
    ramp = [
        sigmoid_ramp((epoch - 1) / run.epochs, run.settings["method.ramp_steepness"]) for epoch in rate.index
    ]
    left, right = panels(figure, 1, 2, sharey=True)
    left.plot(rate, color="black")
    left.set_title("Update frequency of the teacher (Eq. 8)")
    right.plot(rate.index, ramp, color="black")
    right.set_title("Ramp w of the consistency threshold (Eq. 10)")
    for axes in (left, right):
        axes.grid(alpha=0.25)
        epoch_axis(axes)


def most_predicted(predicted: pd.DataFrame, classes: int) -> pd.DataFrame:
    """Each sample's most frequent prediction so far. In a tie, the class that led before stays ahead."""
    samples = np.arange(predicted.shape[1])
    votes = np.zeros((len(samples), classes), np.int32)
    leaders = predicted.to_numpy(copy=True)
    leader = leaders[0]
    for latest in leaders:
        votes[samples, latest] += 1
        latest[:] = np.where(votes[samples, latest] > votes[samples, leader], latest, leader)
        leader = latest
    return pd.DataFrame(leaders, predicted.index, copy=False)


def pair_consistency(run: History, predicted: pd.DataFrame) -> np.ndarray:
    """Mean consistency in percent, by true label (rows) and wrong training label. NaN where there is none."""
    consistency = 100 * (predicted == run.labels).mean()[run.wrong]
    means = consistency.groupby([run.true_labels[run.wrong], run.labels[run.wrong]]).mean()
    classes = range(len(run.classes))
    return means.unstack().reindex(index=classes, columns=classes).to_numpy(float)


def _groups(run: History) -> list[tuple[str, np.ndarray, str]]:
    return [("Clean label", ~run.wrong, RIGHT), ("Wrong label", run.wrong, WRONG)]


def _traced_from(trace: pd.DataFrame, epoch: int) -> int:
    """The first traced epoch from `epoch` on, or else the last."""
    return int(trace.index[min(trace.index.searchsorted(epoch), len(trace) - 1)])
