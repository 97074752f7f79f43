"""One run, as a worker or a SLURM job trains it. torch is imported only once the signals are handled."""

import signal
import sys
import traceback
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from bench.errors import BenchError, Interrupted
from bench.paths import results_dir
from bench.runs.record import Json
from bench.sweeps.submission import Submission
from bench.training.signals import STOP_SIGNALS

if TYPE_CHECKING:
    from bench.datasets.dataset import Dataset


@dataclass(frozen=True)
class Task:
    run_id: str
    method: str
    request: Json
    device: str
    precision: str
    wandb: str | None
    group: str
    submission: str  # its folder

    @property
    def log(self) -> str:
        """Where a queue puts its output, relative to the submission's folder."""
        return f"logs/{self.run_id}.log"

    def is_finished(self) -> bool:
        return (results_dir() / self.run_id / "summary.json").exists()

    def progress(self) -> tuple[bool, int | None]:
        """What changes whenever the run saves or finishes."""
        try:
            saved = (results_dir() / self.run_id / "checkpoint.pt").stat().st_mtime_ns
        except FileNotFoundError:
            saved = None
        return self.is_finished(), saved


class Signals:
    """Stands in where the trainer's own handlers don't: before training starts, and after it ends."""

    def __init__(self) -> None:
        self.received: int | None = None
        self.starting: Task | None = None
        self.before: object = None  # that task's progress as it began
        for number in STOP_SIGNALS:
            signal.signal(number, self._receive)

    def watch(self, task: Task) -> None:
        """From here until the run has something to save, a signal stops it at once."""
        self.before, self.starting = task.progress(), task
        self._stop_if_idle()

    def _has_trained(self, task: Task) -> bool:
        return task.is_finished() or task.progress() != self.before

    def _receive(self, number: int, _: object) -> None:
        self.received = self.received or number
        self._stop_if_idle()

    def _stop_if_idle(self) -> None:
        if self.received and self.starting and not self._has_trained(self.starting):
            self.starting = None
            raise Interrupted("Stopped before training began.", self.received)


def attempt(task: Task, signals: Signals) -> BaseException | None:
    """Train what is left of the run. Returns what stopped it, after noting that for `bench status`."""
    submission = Submission(Path(task.submission))
    submission.clear_end(task.run_id)
    try:
        _train(task, signals)
    except Interrupted as stop:
        signals.received = stop.signal_number
        print(stop, file=sys.stderr)
        submission.note_end(task.run_id, "stopped", f"Stopped by {signal.Signals(stop.signal_number).name}.")
        return stop
    except Exception as error:
        expected = isinstance(error, BenchError)
        print(error if expected else traceback.format_exc(), file=sys.stderr)
        cause = str(error) if expected else f"{type(error).__name__}: {error}".splitlines()[0]
        submission.note_end(task.run_id, "failed", cause)
        return error
    return None


def _train(task: Task, signals: Signals) -> None:
    import torch

    from bench.runs.launch import bind, execute
    from bench.training.hardware import choose_hardware

    try:
        signals.watch(task)
        dataset = _load(task.request["dataset"])
        scanned = {"dataset": dataset.card} if dataset.card.own else {}
        run = bind(task.method, dataset, task.request | scanned)
        if run.record().folder.name != task.run_id:
            raise BenchError(
                "The data, its labels or a plug-in's code differ from those at submission. "
                "Submit the sweep again."
            )
        torch.compiler.reset()  # or this process's earlier runs count towards torch's limit on recompiling
        execute(run, choose_hardware(task.device, task.precision), wandb=task.wandb, group=task.group)
    finally:
        signals.starting = None


@lru_cache(2)  # a process trains many runs, and a table's columns often alternate between two datasets
def _load(dataset: str) -> "Dataset":
    from bench.datasets import store

    if not store.is_cached(dataset):
        raise BenchError("This node can't see the data cache. Point BENCH_DATA at a shared folder.")
    return store.load(dataset)
