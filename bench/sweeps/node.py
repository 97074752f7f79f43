"""A SLURM job's whole life. It requeues itself at its time limit and when it is pre-empted."""

import os
import signal
from pathlib import Path

from bench.errors import BenchError, Interrupted
from bench.sweeps import scheduler
from bench.sweeps.local import Queue, Slot
from bench.sweeps.submission import Submission
from bench.sweeps.task import Signals, Task, attempt

IDLE_RESTARTS = 5  # from this restart on, a job that trains nothing within its time limit gives up


def on_slurm(tasks: list[Task], at_once: int) -> None:
    signals = Signals()
    submission = Submission(Path(tasks[0].submission))
    if submission.cancelled:
        return
    before = [task.progress() for task in tasks]
    stop = attempt(tasks[0], signals) if len(tasks) == 1 else _share(submission, tasks, at_once)
    if isinstance(stop, Interrupted):
        out_of_time = stop.signal_number == signal.SIGUSR2
        restarts = int(os.environ.get("SLURM_RESTART_COUNT", 0))
        if out_of_time and restarts >= IDLE_RESTARTS and [task.progress() for task in tasks] == before:
            for task in _left(submission, tasks):
                cause = "The time limit leaves no time to train. Raise --time."
                submission.note_end(task.run_id, "failed", cause)
        elif not submission.cancelled:
            _requeue(out_of_time)
    if stop is not None:  # exit, or submitit would write a result for a job that may run again
        raise SystemExit(0 if isinstance(stop, Interrupted) else 1)


def _share(submission: Submission, tasks: list[Task], at_once: int) -> BaseException | None:
    """Work through several runs, as on one machine. Returns what kept any from finishing."""
    slot = Slot(tasks[0].device, threads=1)  # the job's OMP_NUM_THREADS comes first
    try:
        Queue(submission, _left(submission, tasks), lambda task: None).work([slot] * at_once)
    except Interrupted as stop:
        return stop
    return None if all(task.is_finished() for task in tasks) else BenchError("Some runs have no result.")


def _left(submission: Submission, tasks: list[Task]) -> list[Task]:
    """Those that no earlier attempt of this job has finished, or seen fail."""
    unfinished = (task for task in tasks if not task.is_finished())
    return [task for task in unfinished if (submission.end(task.run_id) or {}).get("state") != "failed"]


def _requeue(out_of_time: bool) -> None:
    """A job that is no longer running was cancelled, which this would undo, or SLURM has requeued it.

    One that is pre-empted with a grace time still runs, and SLURM would take its exit for success.
    """
    from submitit import JobEnvironment

    job = JobEnvironment().job_id  # an array's last task has the whole array's id as its SLURM_JOB_ID
    fields = scheduler.describe(job)
    if fields["JobState"] == "RUNNING" and (out_of_time or fields.get("PreemptTime", "None") != "None"):
        scheduler.call("scontrol", "requeue", job)
