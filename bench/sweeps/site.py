"""What to ask of a SLURM cluster: a site file, with flags laid over it."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from platformdirs import user_config_path
from pydantic import Field, StrictBool

from bench.errors import BenchError
from bench.sweeps.forms import Form, fill_form, read_form

Line = Annotated[str, Field(pattern=r"^[^\r\n]+$")]

# A sweep finds, logs and resumes its jobs by these.
RESERVED = {
    "array",
    "error",
    "job-name",
    "no-requeue",
    "nodes",
    "ntasks",
    "ntasks-per-node",
    "output",
    "wrap",
}
WRITTEN_KEY = re.compile(r"""WANDB_API_KEY=["']?\w|wandb\s+login\s+(-\S+\s+)*["']?\w""")


class Site(Form):
    partition: Line | None = None
    account: Line | None = None
    qos: Line | None = None
    gpus: Line = "1"  # as --gres=gpu: takes it, so "a100:1" too
    cpus: Annotated[int, Field(ge=1)] = 4
    time: Line | None = None
    memory: Line = "16G"
    parallel: Annotated[int, Field(ge=1)] | None = None
    pack: Annotated[int, Field(ge=1)] = 1  # runs at once in each job
    runs_per_job: Annotated[int, Field(ge=1)] | None = None
    array_size: Annotated[int, Field(ge=1)] | None = None
    setup: list[str] = Field(default_factory=list)
    sbatch: dict[str, StrictBool | Line] = Field(default_factory=dict)  # 1 and 0 are values, not on and off

    def options(self) -> dict[str, str | bool]:
        """The sbatch options by their long names. One in `sbatch` replaces any that it would clash with."""
        extra = {_long(name): value for name, value in self.sbatch.items() if value is not False}
        own_gpus = any(name.startswith("gpus") for name in extra)
        own_memory = any(name.startswith("mem-per-") for name in extra)
        named = {
            "partition": self.partition,
            "account": self.account,
            "qos": self.qos,
            "time": self.time,
            "cpus-per-task": str(self.cpus),
            "gres": None if own_gpus or self.gpus == "0" else f"gpu:{self.gpus}",
            "mem": None if own_memory else self.memory,
        }
        return {name: value for name, value in {**named, **extra}.items() if value is not None}

    @property
    def cores(self) -> int:
        return int(self.options()["cpus-per-task"])

    @property
    def at_once(self) -> int:
        """The runs that train side by side in one job."""
        return min(self.pack, self.parallel or self.pack, self.runs_per_job or self.pack)

    @property
    def has_gpu(self) -> bool:
        options = self.options()
        return "gpu" in str(options.get("gres")) or any(name.startswith("gpus") for name in options)


def site_file(path: str | Path | None = None) -> Path | None:
    """The one given, or the one that `BENCH_SITE` names, or the user's own if there is one."""
    if named := path or os.environ.get("BENCH_SITE"):
        return Path(named).expanduser()
    own = user_config_path("noisybench") / "site.toml"
    return own if own.exists() else None


def load_site(path: str | Path | None = None, flags: Mapping[str, Any] | None = None) -> Site:
    """`flags` replace the file's values, but add to its `setup` and `sbatch`."""
    file = site_file(path)
    base = read_form(file, Site) if file else Site()
    given = fill_form(Site, {key: value for key, value in (flags or {}).items() if value is not None})
    joined = {"setup": base.setup + given.setup, "sbatch": base.sbatch | given.sbatch}
    site = base.model_copy(update=given.model_dump(exclude_unset=True) | joined)
    _check(site)
    return site


def _long(name: str) -> str:
    return name.lstrip("-").replace("_", "-")


def _check(site: Site) -> None:
    for name in map(_long, site.sbatch):
        if not re.fullmatch(r"[a-z][a-z-]+", name):
            raise BenchError(f"{name!r} is not an sbatch option's long name, such as constraint.")
        if name in ("cluster", "clusters"):
            raise BenchError(
                f"Export SLURM_CLUSTERS instead of --{name}, so that `bench status` asks there too."
            )
        if name in RESERVED:
            raise BenchError(f"A sweep sets sbatch's --{name} itself: leave it out.")
    if not str(cpus := site.options()["cpus-per-task"]).isdecimal():
        raise BenchError(f"--cpus-per-task can't be {cpus!r}: it must be a whole number.")
    text, key = "\n".join([*site.setup, *map(str, site.options().values())]), os.environ.get("WANDB_API_KEY")
    if WRITTEN_KEY.search(text) or (key and key in text):
        raise BenchError(
            "That would write your W&B key into the job files. Run `wandb login` once, or export "
            "WANDB_API_KEY in the shell that submits: jobs inherit it."
        )
