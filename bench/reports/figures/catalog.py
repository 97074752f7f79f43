"""Every figure: its title, the cells of its paper's sweep that it shows, and what draws it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

from matplotlib.figure import SubFigure

from bench.reports.figures import carol, rocl


@dataclass(frozen=True)
class Spec:
    title: str
    draw: Callable[[SubFigure, Any], None]  # is given one `History` if there is one row, and else `Histories`
    column: str
    rows: tuple[str, ...] = ()  # none: all of the sweep's
    height: float = 4.2  # inches


_ROCL_COLUMNS = [f"{dataset} {rate}" for dataset, rate in product(("CIFAR10", "CIFAR100"), ("60%", "80%"))]

FIGURES = {
    "carol-fig1": Spec(
        "CARoL, Figure 1: training accuracy on clean and wrong labels", carol.memorisation, "80%"
    ),
    "carol-fig2": Spec(
        "CARoL, Figure 2: how consistently CE predicts the training label",
        carol.consistency_distribution,
        "50%",
        ("CE",),
    ),
    "carol-fig3": Spec(
        "CARoL, Figure 3: how CE moves from true labels to wrong ones",
        carol.prediction_alignment,
        "50%",
        ("CE",),
    ),
    "carol-fig5": Spec(
        "CARoL, Figure 5: the consistent set, by class",
        partial(carol.selection, consistent=True),
        "50%",
        ("CARoL",),
    ),
    "carol-fig6": Spec("CARoL, Figure 6: ramp functions", carol.ramps, "80%", ("CARoL",)),
    "carol-fig7": Spec(
        "CARoL, Figure 7: the inconsistent set, by class",
        partial(carol.selection, consistent=False),
        "50%",
        ("CARoL",),
    ),
    "rocl-fig1": Spec(
        "RoCL, Figure 1: instantaneous and EMA metrics under Algorithm 2",
        rocl.dynamics,
        _ROCL_COLUMNS[0],
        (rocl.BASE,),
        height=6.5,
    ),
    **{
        f"rocl-fig{number}": Spec(
            f"RoCL, Figure {number}: with and without the curriculum",
            rocl.curriculum,
            column,
            (rocl.ORIGINAL, rocl.BASE),
        )
        for number, column in enumerate(_ROCL_COLUMNS, start=2)
    },
    "rocl-fig6": Spec(
        "RoCL, Figure 6: the temperature's schedule in an episode",
        rocl.temperature,
        _ROCL_COLUMNS[0],
        (rocl.ORIGINAL,),
    ),
    **{
        f"rocl-fig{number}": Spec(f"RoCL, Figure {number}: ablations", rocl.ablation, column, height=5.2)
        for number, column in enumerate(_ROCL_COLUMNS, start=7)
    },
}
