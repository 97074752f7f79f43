"""Submit runs to SLURM as job arrays, through submitit."""

import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from submitit import SlurmExecutor
from submitit.core.utils import FailedJobError, FailedSubmissionError

from bench.errors import BenchError
from bench.paths import data_dir, results_dir
from bench.sweeps import scheduler
from bench.sweeps.node import on_slurm
from bench.sweeps.site import Site
from bench.sweeps.submission import Job, Submission, home
from bench.sweeps.task import Task

WARNING_SECONDS = 120  # before the time limit: enough to save, and for W&B to close
VARIABLES = {"time": "TIMELIMIT", "mem": "MEM_PER_NODE"}  # other options' variables have the option's name


def submit(
    submission: Submission, first: list[Task], rest: list[list[Task]], site: Site
) -> Iterator[dict[str, Job]]:
    """Submit a job for each list of tasks; the `rest` wait for the `first`, if it has any.

    Yields each array's jobs by run id, as soon as SLURM has taken it.
    """
    size = min(scheduler.largest_array(), site.array_size or len(rest) or 1)
    arrays = [[first]] * bool(first) + [rest[start : start + size] for start in range(0, len(rest), size)]
    executor = SlurmExecutor(submission.folder / "logs", python=f"{shlex.quote(sys.executable)} -P")
    after, queued, total = None, 0, len(first) + sum(map(len, rest))
    for array in arrays:
        leads = array[0] is first
        executor.update_parameters(**_parameters(submission, site, len(array), after))
        try:
            with _without_overrides(site.options()):
                jobs = executor.map_array(on_slurm, array, [site.at_once] * len(array))
        except (FailedJobError, FailedSubmissionError) as error:
            said = re.sub(r"sbatch: (error: )?", "", " ".join(str(error).split())).rstrip(".")
            more = f" {queued} of {total} runs are queued; the same command submits the rest."
            raise BenchError(f"sbatch refused the jobs: {said}.{more if queued else ''}") from None
        if leads or site.parallel:  # SLURM caps each array by itself, so they take turns
            after = jobs[0].job_id.partition("_")[0]
        queued += sum(map(len, array))
        yield {
            task.run_id: _job(task, job.job_id, f"logs/{job.paths.stdout.name}", shared=len(tasks) > 1)
            for tasks, job in zip(array, jobs, strict=True)
            for task in tasks
        }


def _job(task: Task, slurm_id: str, log: str, shared: bool) -> Job:
    if shared:
        return Job(slurm_id=slurm_id, log=task.log, shared_log=log)
    return Job(slurm_id=slurm_id, log=log)


@contextmanager
def _without_overrides(options: Iterable[str]) -> Iterator[None]:
    """Hide the SBATCH_* variables that would beat the script's options, and a surrounding allocation's."""
    ours = (*options, "job-name", "no-requeue", "signal", "output", "error")
    names = {f"SBATCH_{VARIABLES.get(name, name)}".upper().replace("-", "_") for name in ours}
    if "SLURM_JOB_ID" in os.environ:
        inherited = {name for name in os.environ if name.startswith(("SLURM_", "SRUN_"))}
        names |= inherited - {"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS"}
    hidden = {name: os.environ.pop(name) for name in names if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _parameters(submission: Submission, site: Site, jobs: int, after: str | None) -> dict[str, Any]:
    options = site.options() | {"requeue": True}
    if after:
        options["dependency"] = ",".join(
            filter(None, (str(options.get("dependency", "")), f"afterany:{after}"))
        )
    return {
        "job_name": submission.folder.name,
        "time": None,  # these two have defaults in submitit
        "wckey": None,
        "array_parallelism": site.parallel // site.at_once if site.parallel else jobs,
        "signal_delay_s": WARNING_SECONDS,
        "stderr_to_stdout": True,
        "additional_parameters": options,
        "srun_args": ["--ntasks=1", f"--cpus-per-task={site.cores}", "--export=ALL"],
        "setup": [
            f"export OMP_NUM_THREADS={max(site.cores // site.at_once, 1)}",
            f"export TORCHINDUCTOR_CACHE_DIR={shlex.quote(str(home() / 'compiled'))}",  # not each node's /tmp
            "export HF_HUB_OFFLINE=1",  # the weights were fetched at submission
            *site.setup,
            f"export BENCH_DATA={shlex.quote(str(data_dir()))}",
            f"export BENCH_RESULTS={shlex.quote(str(results_dir()))}",
            f'export PYTHONPATH={shlex.quote(str(submission.code))}"${{PYTHONPATH:+:$PYTHONPATH}}"',
        ],
    }
