"""Where each run stands, from its record, its job and SLURM's queue. Nothing here imports torch."""

import json
import logging
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout

from bench.errors import BenchError
from bench.paths import results_dir
from bench.runs.record import Json, Record
from bench.sweeps import scheduler
from bench.sweeps.submission import Job, Submission, submissions

STATES = ("done", "running", "queued", "stopped", "cancelled", "failed", "damaged", "missing")
ACTIVE = ("running", "queued")
TAIL_BYTES = 16_384

log = logging.getLogger(__name__)


def status(sweep: str | Path | None = None) -> list[Json]:
    """An entry for each run of the sweep; by default, of every sweep, and then for every other record.

    Each has `sweep`, `run_id`, `label`, `state` (one of `STATES`), `epoch`, `epochs`, `cause`, `job` and
    `log`, which are None where they don't apply.
    """
    survey = Survey()
    names = list(survey.sweeps) if sweep is None else [survey.find(sweep)]
    entries = [entry for name in names for entry in survey.of_sweep(name)]
    if sweep is None:
        records = {path.parent.name for path in results_dir().glob("*/config.json")}
        others = sorted(records - {entry["run_id"] for entry in entries})
        entries += [survey.entry(None, run_id, run_id) for run_id in others]
    if survey.unanswered:
        log.warning("Jobs are shown as queued, though they may have ended: %s", survey.unanswered)
    return entries


def cancel(sweep: str | Path) -> int:
    """Stop the sweep's queued and running jobs, and return their number. Each saves its progress."""
    survey = Survey()
    name = survey.find(sweep)
    active = [
        survey.jobs[run_id]
        for entry in survey.of_sweep(name)
        if entry["state"] in ACTIVE
        and survey.owners.get(run_id := entry["run_id"]) == name
        and survey.has_live_job(run_id)
    ]
    for submission in {submission for submission, _ in active}:
        submission.cancel()
    for job_name in sorted({submission.folder.name for submission, job in active if job.slurm_id}):
        scheduler.call("scancel", "--name", job_name)
    return len(active)


class Survey:
    """One look at the records and the queues."""

    def __init__(self) -> None:
        self.results = results_dir()
        self.sweeps: dict[str, list[dict[str, str]]] = {}  # the runs that each command asked for
        self.jobs: dict[str, tuple[Submission, Job]] = {}  # each run's latest
        self.owners: dict[str, str] = {}  # the sweep that started that job
        for submission, manifest in submissions():
            self.sweeps.setdefault(manifest.sweep, []).append(manifest.runs)
            self.jobs |= {run_id: (submission, job) for run_id, job in manifest.jobs.items()}
            self.owners |= dict.fromkeys(manifest.jobs, manifest.sweep)
        self.queue: dict[tuple[str, str], tuple[str, str]] = {}
        self.unanswered: BenchError | None = None
        self._is_served = cache(lambda submission: _is_locked(submission.queue_lock))
        self._ask_slurm()  # before the records are read: a job that ends in between has left its result

    def find(self, sweep: str | Path) -> str:
        for name in (str(sweep), Path(sweep).stem):
            if name in self.sweeps:
                return name
        if not self.sweeps:
            raise BenchError(f"No sweep has been started in {self.results}. BENCH_RESULTS names the folder.")
        raise BenchError(f"{sweep} has not been started. These have: {', '.join(sorted(self.sweeps))}.")

    def of_sweep(self, name: str) -> list[Json]:
        """The runs of its latest command, and those of earlier ones that are still under way."""
        *earlier, latest = self.sweeps[name]
        left = {run_id: label for runs in earlier for run_id, label in runs.items() if run_id not in latest}
        under_way = [entry for entry in self._entries(name, left.items()) if entry["state"] in ACTIVE]
        return self._entries(name, latest.items()) + under_way

    def entry(self, sweep: str | None, run_id: str | None, label: str) -> Json:
        entry: Json = {"sweep": sweep, "run_id": run_id, "label": label, "state": "missing"}
        entry |= dict.fromkeys(("epoch", "epochs", "cause", "job", "log"))
        if run_id is None:
            return entry
        if run_id in self.jobs:
            submission, job = self.jobs[run_id]
            own = submission.folder / job.log
            file = submission.folder / job.shared_log if job.shared_log and not own.exists() else own
            entry |= {"job": job.slurm_id, "log": str(file)}
        try:
            return entry | self._progress(Record(self.results / run_id))
        except BenchError as error:
            return entry | {"state": "damaged", "cause": str(error)}
        except (OSError, LookupError, TypeError):
            cause = f"{self.results / run_id} is damaged. Move it away to train this run again."
            return entry | {"state": "damaged", "cause": cause}

    def has_live_job(self, run_id: str) -> bool:
        submission, job = self.jobs[run_id]
        if not job.slurm_id:
            return self._is_served(submission) and not submission.end(run_id)
        state, _ = self._in_slurm(run_id)
        return bool(self.unanswered or (state and state not in scheduler.ENDED))

    def _in_slurm(self, run_id: str) -> tuple[str, str]:
        """The job's state and reason; empty once SLURM has forgotten it."""
        submission, job = self.jobs[run_id]
        return self.queue.get((submission.folder.name, job.slurm_id or ""), ("", ""))

    def _entries(self, sweep: str, runs: Iterable[tuple[str, str]]) -> list[Json]:
        return [self.entry(sweep, run_id, label) for run_id, label in runs]

    def _ask_slurm(self) -> None:
        names = {
            submission.folder.name
            for run_id, (submission, job) in self.jobs.items()
            if job.slurm_id and not (self.results / run_id / "summary.json").exists()
        }
        if names and scheduler.is_installed():
            try:
                self.queue = scheduler.jobs_named(sorted(names))
            except BenchError as error:
                self.unanswered = error

    def _progress(self, record: Record) -> Json:
        config = record.read("config.json")
        epochs = None if config is None else config["settings"]["train.epochs"]
        if (summary := record.read("summary.json")) is not None:
            if not isinstance(summary["acc_last"], int | float | None):
                raise TypeError
            return {"state": "done", "epoch": epochs, "epochs": epochs}
        state, cause = self._unfinished(record, begun=config is not None)
        return {"state": state, "cause": cause, "epoch": config and _epochs_done(record), "epochs": epochs}

    def _unfinished(self, record: Record, begun: bool) -> tuple[str, str | None]:
        of_job = self._of_job(record.folder.name) if record.folder.name in self.jobs else None
        if of_job == ("running", None) or _is_locked(record.folder / ".lock"):
            return "running", None
        if of_job:
            return of_job
        if (failure := record.read("failure.json")) is not None:
            return "failed", failure["cause"]
        return "stopped" if begun else "missing", None

    def _of_job(self, run_id: str) -> tuple[str, str | None]:
        submission, job = self.jobs[run_id]
        end = submission.end(run_id)
        in_slurm, reason = self._in_slurm(run_id)
        if end and end["state"] == "failed" and in_slurm != "PENDING":
            return "failed", end["cause"]
        if in_slurm == "RUNNING" and not job.shared_log:  # else it may be waiting for its turn
            return "running", None
        if self.has_live_job(run_id):
            return "queued", reason if in_slurm == "PENDING" and reason != "None" else None
        if submission.cancelled:
            return "cancelled", "Cancelled."
        if known := scheduler.ENDED.get(in_slurm):
            return known
        if end:
            return end["state"], end["cause"]
        if job.slurm_id and (file := submission.folder / (job.shared_log or job.log)).exists():
            last = _last_lines(file)[-1:]
            return "failed", " ".join(["The job ended without a result.", *last])
        return "stopped", None


def _is_locked(path: Path) -> bool:
    if not path.exists():
        return False
    try:
        with FileLock(path, timeout=0):
            return False
    except Timeout:
        return True
    except OSError:  # someone else's folder
        return False


def _epochs_done(record: Record) -> int:
    for line in reversed(_last_lines(record.folder / "metrics.jsonl")):
        if line.endswith("}"):  # the last may be half written
            try:
                return json.loads(line)["epoch"]
            except ValueError:
                continue
    return 0


def _last_lines(path: Path) -> list[str]:
    try:
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - TAIL_BYTES, 0))
            return file.read().decode(errors="replace").strip().splitlines()
    except FileNotFoundError:
        return []
