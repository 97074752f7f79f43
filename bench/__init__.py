"""A benchmark suite for learning with noisy labels.

Functions are imported when first used, so that commands which train nothing never load torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from bench.errors import BenchError, Diverged, Interrupted

if TYPE_CHECKING:
    from bench.auditing import audit as audit
    from bench.catalogs import catalog as catalog
    from bench.checkup import doctor as doctor
    from bench.conformance import check as check
    from bench.datasets.store import fetch as fetch
    from bench.datasets.store import import_data as import_data
    from bench.models.exporting import export as export
    from bench.models.predicting import predict as predict
    from bench.reports.figures import figure as figure
    from bench.reports.results import load_results as load_results
    from bench.reports.tables import table as table
    from bench.reports.website import report as report
    from bench.runs.launch import run as run
    from bench.runs.syncing import sync as sync
    from bench.sweeps.dispatch import sweep as sweep
    from bench.sweeps.state import cancel as cancel
    from bench.sweeps.state import status as status

_HOMES = {
    "catalog": "bench.catalogs",
    "fetch": "bench.datasets.store",
    "import_data": "bench.datasets.store",
    "run": "bench.runs.launch",
    "check": "bench.conformance",
    "audit": "bench.auditing",
    "predict": "bench.models.predicting",
    "export": "bench.models.exporting",
    "sweep": "bench.sweeps.dispatch",
    "cancel": "bench.sweeps.state",
    "status": "bench.sweeps.state",
    "doctor": "bench.checkup",
    "sync": "bench.runs.syncing",
    "load_results": "bench.reports.results",
    "table": "bench.reports.tables",
    "figure": "bench.reports.figures",
    "report": "bench.reports.website",
}

__all__ = ["BenchError", "Diverged", "Interrupted", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'bench' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
