"""Start those runs of a sweep that are neither done nor under way."""

import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from bench.errors import BenchError, Interrupted, unknown
from bench.paths import results_dir
from bench.runs.record import Json, Record
from bench.sweeps import local, packing, scheduler
from bench.sweeps.grid import Sweep, load_sweep
from bench.sweeps.plan import Planned, encode_features, fetch_backbones, plan
from bench.sweeps.plug_ins import freeze
from bench.sweeps.site import Site, load_site
from bench.sweeps.slurm import submit
from bench.sweeps.state import ACTIVE, Survey
from bench.sweeps.submission import Job, Manifest, Submission, submitting
from bench.sweeps.task import Task
from bench.training.hardware import choose_hardware
from bench.training.signals import stop_requests

Say = Callable[[str], None]
NewTask = Callable[..., Task]  # `Task`, with the options that the whole sweep shares


def sweep(
    name: str | Path,
    *,
    dataset: str | None = None,
    protocol: str | None = None,
    backbone: str | None = None,
    epochs: int | None = None,
    train_size: int | None = None,
    seeds: Sequence[int] | None = None,
    settings: Mapping[str, Any] | None = None,
    slurm: str | bool = False,
    site: str | Path | None = None,
    cluster: Mapping[str, Any] | None = None,
    parallel: int | None = None,
    pack: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    wandb: str | None = None,
    dry_run: bool = False,
    quiet: bool = False,
) -> list[Json]:
    """Train the missing runs of a shipped sweep or a sweep file. Returns its runs as `bench.status` does.

    `dataset` to `settings` are laid over every cell. `slurm` is a partition, or True for the site file's or
    the cluster's default; the call then returns once the jobs are queued. `cluster` takes the site file's
    keys, as in `{"time": "4:00:00"}`. `pack` runs train at once on each GPU, and `parallel` caps their
    total. With `dry_run`, nothing is downloaded, written or started.
    """
    grid = load_sweep(name).shrunk(dataset, protocol, backbone, epochs, train_size, seeds, settings)
    say: Say = (lambda line: None) if quiet else lambda line: print(line + "\n", end="", file=sys.stderr)
    counts = {"parallel": parallel, "pack": pack}
    for flag, count in counts.items():
        if count is not None and count < 1:
            raise BenchError(f"--{flag} can't be {count}: it must be at least 1.")
    target = None
    if slurm is not False:
        target = _site(
            slurm, site, {**(cluster or {}), **{k: n for k, n in counts.items() if n}}, device, dry_run
        )
    elif site or cluster:
        raise BenchError("Those options are for a cluster: add --slurm PARTITION.")
    choose_hardware("cpu" if target else device, precision)
    if target and device == "auto":  # a node whose GPU is broken must fail, not train on its CPU for days
        device = "cuda" if target.has_gpu else "cpu"

    if not grid.cells:
        raise BenchError(f"{grid.name} skips every one of its cells.")
    runs = plan(grid, fetch=not dry_run)
    if dry_run:
        return _entries(grid, runs, Survey())
    missing = _missing(grid, runs, Survey())
    fetch_backbones(run for run in missing if target or not run.config.frozen)
    if not target:
        encode_features(missing, choose_hardware(device, precision), quiet)
    new_task = partial(Task, device=device, precision=precision, wandb=wandb, group=grid.name)
    with ExitStack() as queue_lock:
        with submitting():
            missing = _missing(grid, runs, Survey())
            submission, manifest = Submission.create(grid.name, {str(r.run_id): r.label for r in runs})
            if not missing:
                submission.save(manifest)
                say("Nothing to start.")
            elif target:
                _submit(submission, manifest, missing, new_task, target, say)
            else:
                queue_lock.callback(shutil.rmtree, submission.code, ignore_errors=True)
                tasks = list(_tasks(missing, submission, new_task).values())
                queue_lock.enter_context(FileLock(submission.queue_lock))
                manifest.jobs = {task.run_id: Job(log=task.log) for task in tasks}
                submission.save(manifest)
        if missing and not target:
            _train_here(submission, manifest, tasks, packing.slots(device, parallel, pack, len(runs)), say)
    return _entries(grid, runs, Survey())


def _site(slurm: str | bool, file: str | Path | None, flags: Json, device: str, dry_run: bool) -> Site:
    if device not in ("auto", "cpu", "cuda"):
        raise unknown("device for a SLURM job", device, ("auto", "cpu", "cuda"))
    if not dry_run and not scheduler.is_installed():
        raise BenchError("There is no sbatch here. Submit from a login node, or leave out --slurm.")
    partition = {} if slurm is True else {"partition": slurm}
    return load_site(file, ({"gpus": 0} if device == "cpu" else {}) | flags | partition)


def _tasks(runs: list[Planned], submission: Submission, new_task: NewTask) -> dict[str | None, Task]:
    """Each run's task, by its id. They name the copies of the code that this makes."""
    submission.freeze_code()
    entries = {run.cell.method: run.config.entry for run in runs}
    copies = {method: freeze(entry, submission.code) for method, entry in entries.items()}
    return {
        run.run_id: new_task(
            run.run_id,
            copies[run.cell.method],
            run.cell.request(run.config.seed),
            submission=str(submission.folder),
        )
        for run in runs
    }


def _entries(grid: Sweep, runs: list[Planned], survey: Survey) -> list[Json]:
    return [
        survey.entry(grid.name, run.run_id, run.label) | {"command": run.cell.command(run.config.seed)}
        for run in runs
    ]


def _missing(grid: Sweep, runs: list[Planned], survey: Survey) -> list[Planned]:
    if survey.unanswered:
        raise BenchError(f"Nothing was started, since earlier jobs may still be queued. {survey.unanswered}")
    left_alone = ("done", "damaged", *ACTIVE)
    return [run for run in runs if survey.entry(grid.name, run.run_id, run.label)["state"] not in left_alone]


def _submit(
    submission: Submission, manifest: Manifest, runs: list[Planned], new_task: NewTask, site: Site, say: Say
) -> None:
    try:
        tasks, (leads, others) = _tasks(runs, submission, new_task), packing.jobs(runs, site)
        first, *rest = ([tasks[run.run_id] for run in job] for job in (leads, *others))
        with stop_requests() as signals:  # an array that SLURM has taken is always written down
            for jobs in submit(submission, first, rest, site):
                manifest.jobs |= jobs
                submission.save(manifest)
                array = str(next(iter(jobs.values())).slurm_id).partition("_")[0]
                say(f"Submitted job {array}, with {_runs(len(jobs))}.")
                if signals:
                    raise Interrupted("Stopped. The same command submits the rest.", signals[0])
    finally:
        if not manifest.jobs:
            shutil.rmtree(submission.folder)


def _train_here(
    submission: Submission, manifest: Manifest, tasks: list[Task], slots: list[local.Slot], say: Say
) -> None:
    ended = []

    def on_end(task: Task) -> None:
        ended.append(task)
        summary, end = Record(results_dir() / task.run_id).summary(), submission.end(task.run_id)
        outcome = _result(summary) if summary else (end or {}).get("state")
        say(f"[{len(ended)}/{len(tasks)}] {manifest.runs[task.run_id]}: {outcome or 'stopped'}")

    slots = slots[: len(tasks)]
    devices = ", ".join(dict.fromkeys(slot.device for slot in slots))
    say(f"Training {_runs(len(tasks))}, {len(slots)} at a time on {devices}.")
    say(f"Logs: {submission.folder / 'logs'}")
    local.Queue(submission, tasks, on_end).work(slots)


def _result(summary: Json) -> str:
    if summary["acc_last"] is None:
        return "done"
    against = ", against noisy held-out labels" if summary.get("noisy_test_labels") else ""
    return f"{summary['acc_last']:.2f}% at the last epoch{against}"


def _runs(count: int) -> str:
    return f"{count} run{'' if count == 1 else 's'}"
