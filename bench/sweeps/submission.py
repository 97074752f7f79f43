"""What one `bench sweep` command leaves in `.sweeps/`, beside the records. Nothing here imports torch.

A submission's folder holds `jobs.json`, `code/`, `logs/`, `ends/` (how jobs ended without a result)
and, once it is cancelled, the file `cancelled`.
"""

import json
import logging
import re
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from filelock import FileLock
from pydantic import BaseModel

from bench.errors import BenchError
from bench.paths import results_dir, shipped, write_atomically
from bench.runs.identity import PACKAGE, environment
from bench.runs.record import Json

SHIPPED = ("datasets", "methods")  # the data folders that a job reads

log = logging.getLogger(__name__)


class Job(BaseModel):
    slurm_id: str | None = None  # none in the local queue
    log: str  # relative to the submission's folder, which may be moved
    shared_log: str | None = None  # SLURM's own, of a job that has several runs


class Manifest(BaseModel):
    sweep: str
    created: float
    runs: dict[str, str]  # the label of each of the sweep's runs, by run id
    jobs: dict[str, Job] = {}  # of the runs that this submission started


class Submission:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def create(cls, sweep: str, runs: dict[str, str]) -> tuple[Self, Manifest]:
        """Its folder's name is also its SLURM jobs' name, so it is unique and plain."""
        name = re.sub(r"[^A-Za-z0-9.-]+", "_", sweep)[:60]
        submission = cls(home() / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}")
        for part in ("logs", "ends"):
            (submission.folder / part).mkdir(parents=True)
        return submission, Manifest(sweep=sweep, created=time.time(), runs=runs)

    def save(self, manifest: Manifest) -> None:
        write_atomically(self.folder / "jobs.json", manifest.model_dump_json(indent=1).encode())

    def freeze_code(self) -> None:
        """Copy the package, laid out as in a wheel, so that later edits and upgrades never reach a job."""
        copy = self.code / PACKAGE.name
        shutil.copytree(PACKAGE, copy, ignore=shutil.ignore_patterns("__pycache__", "shipped"))
        for name in SHIPPED:
            shutil.copytree(shipped(name), copy / "shipped" / name)
        if commit := environment()["commit"]:
            (copy / "COMMIT").write_text(commit)

    @property
    def code(self) -> Path:
        """What a job puts first on its `PYTHONPATH`."""
        return self.folder / "code"

    @property
    def queue_lock(self) -> Path:
        """Held by the process that works through a local queue, for as long as it lives."""
        return self.folder / ".lock"

    @property
    def cancelled(self) -> bool:
        return (self.folder / "cancelled").exists()

    def cancel(self) -> None:
        (self.folder / "cancelled").touch()

    def end(self, run_id: str) -> Json | None:
        """The `state` and `cause` with which the run's job last ended, if it could say."""
        try:
            return json.loads(self._end(run_id).read_bytes())
        except (OSError, ValueError):
            return None

    def note_end(self, run_id: str, state: str, cause: str) -> None:
        write_atomically(self._end(run_id), json.dumps({"state": state, "cause": cause}).encode())

    def clear_end(self, run_id: str) -> None:
        self._end(run_id).unlink(missing_ok=True)

    def _end(self, run_id: str) -> Path:
        return self.folder / "ends" / f"{run_id}.json"


def home() -> Path:
    return results_dir() / ".sweeps"


def submissions() -> list[tuple[Submission, Manifest]]:
    """All there are, the oldest first."""
    found = []
    for path in home().glob("*/jobs.json"):
        try:
            found.append((Submission(path.parent), Manifest.model_validate_json(path.read_bytes())))
        except (OSError, ValueError):
            log.warning("Skipped %s, which is damaged.", path)
    return sorted(found, key=lambda entry: entry[1].created)


@contextmanager
def submitting() -> Iterator[None]:
    """One command at a time decides what is missing and claims it."""
    try:
        home().mkdir(parents=True, exist_ok=True)
        with FileLock(home() / ".lock"):
            yield
    except OSError as error:
        raise BenchError(
            f"Can't write to {home()}: {error.strerror or error}. "
            "Free some space, or point BENCH_RESULTS elsewhere."
        ) from None
