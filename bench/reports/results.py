"""Every run record as a row of one frame."""

import logging
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, ValidationError

from bench.errors import BenchError
from bench.paths import results_dir
from bench.runs.record import Json, Record

Run = Any  # a row of the frame, as `itertuples` gives it
NAMES = ("method", "dataset", "noise", "protocol")
TRACING = "train.trace_every"  # the one setting that can't move a result

log = logging.getLogger(__name__)


class _Recipe(BaseModel):
    status: str
    status_before_changes: str = "adapted"
    changes: Json
    substitutes: str = ""


class _Hardware(BaseModel):
    device: str | None = None
    precision: str | None = None
    threads: int | None = None


class _Data(BaseModel):
    """The settings that say which leaderboard a run is on."""

    train_size: int = Field(alias="data.train_size")
    validation: float = Field(alias="data.validation")


class _Config(BaseModel):
    format: Literal[1]
    started: AwareDatetime
    method: str
    dataset: str
    noise: str
    protocol: str
    seed: int
    code_sha256: str
    dataset_sha256: str
    labels_sha256: str
    complete_data: bool
    settings: Json
    recipe: _Recipe
    hardware: _Hardware = _Hardware()
    commit: str | None = None
    dataset_path: str = ""  # of a user's own data


class _Measures(BaseModel):
    """What can't be measured on a run's data is None."""

    model_config = ConfigDict(allow_inf_nan=False)

    acc_last: float | None
    acc_last10: float | None
    acc_best: float | None
    acc_val_last: float | None = None
    acc_val_best: float | None = None
    acc_val_selected: float | None = None
    acc_top5_last: float | None = None
    acc_ilsvrc_last: float | None = None
    acc_ilsvrc_top5_last: float | None = None
    noise_realised: float | None
    detection_auroc: float | None = None
    forward_passes: float
    train_seconds: float
    images_per_second: float


class _Summary(_Measures):
    noisy_test_labels: bool = False
    noisy_validation_labels: bool = False
    weights_sha256: str | None = None


MEASURES = list(_Measures.model_fields)
YES_OR_NO = ("complete_data", "noisy_test_labels", "noisy_validation_labels", "shipped")
COLUMNS = [
    *("run_id", "run_dir", "state", "method", "dataset", "noise", "protocol", "seed"),
    *MEASURES,
    *YES_OR_NO,
    *("status", "status_before_changes", "changes", "substitutes", "settings", "dataset_path"),
    *("code_sha256", "dataset_sha256", "labels_sha256", "weights_sha256"),
    *("device", "precision", "threads", "commit", "started", "failure"),
]


def load_results(folder: str | Path | None = None) -> pd.DataFrame:
    """One row for each record in `folder` (default: `BENCH_RESULTS`). docs/tables.md lists the columns.

    `state` is "done", "failed" or "unfinished"; only a run that is done has measures. A damaged record is
    named in a warning and in `frame.attrs["damaged"]`, and skipped.
    """
    root = Path(folder).expanduser().absolute() if folder else results_dir()
    rows, damaged = [], []
    for run_dir in sorted(
        {path.parent for name in ("config", "summary") for path in root.glob(f"*/{name}.json")}
    ):
        try:
            files = (Record(run_dir).read(f"{name}.json") for name in ("config", "summary", "failure"))
            rows.append(row_of(run_dir.name, *files) | {"run_dir": str(run_dir)})
        except (BenchError, OSError, ValidationError) as error:
            log.warning("Skipped the damaged record %s: %s", run_dir, _problem(error))
            damaged.append(run_dir.name)
    frame = as_frame(rows)
    frame.attrs["damaged"] = damaged
    return frame


def row_of(run_id: str, config: Json | None, summary: Json | None, failure: Json | None) -> Json:
    """The frame's row for the content of a record's files. Raises `ValidationError`."""
    known = _Config.model_validate(config)
    _Data.model_validate(known.settings, strict=True)
    row = dict.fromkeys(YES_OR_NO, False) | {"run_id": run_id}
    row |= vars(known) | vars(known.recipe) | vars(known.hardware) | {"commit": known.commit or ""}
    if summary is not None:
        return row | vars(_Summary.model_validate(summary)) | {"state": "done"}
    if failure is not None:
        return row | {"state": "failed", "failure": failure.get("cause")}
    return row | {"state": "unfinished"}


def as_frame(rows: list[Json]) -> pd.DataFrame:
    types = dict.fromkeys(MEASURES, "float") | dict.fromkeys(YES_OR_NO, "bool") | {"threads": "Int64"}
    frame = pd.DataFrame(rows, columns=COLUMNS).astype(types)
    frame["started"] = pd.to_datetime(frame["started"], utc=True)
    return frame


def load_metrics(run_dir: str | Path) -> pd.DataFrame:
    """A row for each epoch. `acc` is NaN in epochs that were not tested."""
    types = {"epoch": int, "acc": float}
    try:
        rows = Record(Path(run_dir)).metrics()  # none in a run's first epoch
        return pd.DataFrame(rows, columns=None if rows else [*types]).astype(types)
    except (BenchError, ValueError, KeyError, TypeError):
        raise _unreadable(Path(run_dir, "metrics.jsonl")) from None


def load_traces(run_dir: str | Path, columns: list[str] | None = None) -> pd.DataFrame:
    """A row for each traced epoch and sample, of a finished run that had `train.trace_every` set."""
    return _parquet(Path(run_dir, "traces.parquet"), columns)


def load_samples(run_dir: str | Path) -> pd.DataFrame:
    """A row for each training sample of a finished run."""
    return _parquet(Path(run_dir, "samples.parquet"))


def _problem(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg']}."
    if isinstance(error, OSError):
        return f"{Path(error.filename or '').name}: {error.strerror}."
    return str(error)


def _parquet(path: Path, columns: list[str] | None = None) -> pd.DataFrame:
    try:
        return pd.read_parquet(path, columns=columns)
    except (OSError, ValueError):
        raise _unreadable(path) from None


def _unreadable(path: Path) -> BenchError:
    return BenchError(f"{path} is missing or damaged. Move {path.parent} away to train this run again.")
