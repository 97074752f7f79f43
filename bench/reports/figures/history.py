"""What a figure reads from a finished record."""

from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from bench.errors import BenchError
from bench.reports.results import TRACING, Run, load_metrics, load_samples, load_traces
from bench.runs.record import Record


class History:
    def __init__(self, row: Run) -> None:
        self.row, self.folder, self.settings = row, Path(row.run_dir), row.settings
        self.epochs: int = row.settings["train.epochs"]

    def curve(self, measure: str) -> pd.Series:
        """A field of `metrics.jsonl` by epoch, without the epochs in which it was not measured."""
        return self._metrics.reindex(columns=[measure])[measure].astype(float).dropna()

    def trace(self, column: str) -> pd.DataFrame:
        """One column of `traces.parquet`, with a row for each traced epoch and a column for each sample.

        A CIFAR trace has up to 28 million rows, so nothing else is held.
        """
        if not self.settings[TRACING]:
            raise BenchError(f"This figure needs traces: leave out --set {TRACING}=0.")
        epochs = self._traced_epochs
        return pd.DataFrame(self._traced(column).reshape(len(epochs), -1), epochs, copy=False)

    @cached_property
    def labels(self) -> np.ndarray:
        return self._samples["label"].to_numpy()

    @cached_property
    def true_labels(self) -> np.ndarray:
        return self._samples["true_label"].to_numpy()

    @cached_property
    def wrong(self) -> np.ndarray:
        return self.labels != self.true_labels

    @cached_property
    def classes(self) -> list[str]:
        return (Record(self.folder).read("config.json") or {})["classes"]

    @cached_property
    def _metrics(self) -> pd.DataFrame:
        return load_metrics(self.folder).set_index("epoch")

    @cached_property
    def _samples(self) -> pd.DataFrame:
        return load_samples(self.folder)

    @cached_property
    def _traced_epochs(self) -> np.ndarray:
        return self._traced("epoch")[:: len(self.labels)].copy()

    def _traced(self, column: str) -> np.ndarray:
        return load_traces(self.folder, [column])[column].to_numpy()


Histories = dict[str, list[History]]  # by the sweep's row, one for each seed
