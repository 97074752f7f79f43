"""`bench doctor`: what would stop a long run, found in seconds. It downloads nothing and submits nothing."""

import netrc
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from pathlib import Path
from urllib.parse import urlsplit

import torch
from filelock import FileLock

from bench.backbones import build_backbone
from bench.datasets import store
from bench.datasets.cards import card_names, load_card
from bench.errors import BenchError
from bench.paths import data_dir, results_dir
from bench.sweeps import scheduler
from bench.sweeps.site import load_site, site_file
from bench.training.hardware import choose_hardware

LITTLE_SPACE_GB = 5

Finding = tuple[str, str]  # "ok" or "note", and a message; a problem is raised


def doctor(site: str | Path | None = None) -> list[dict[str, str]]:
    """A `name`, a `state` ("ok", "note" or "problem") and a `message` for each check."""
    checks: dict[str, Callable[[], Finding]] = {
        "device": _device,
        "records": partial(_folder, results_dir(), "BENCH_RESULTS"),
        "data cache": partial(_folder, data_dir(), "BENCH_DATA"),
        **{name: partial(_dataset, name) for name in card_names()},
        "W&B": _wandb,
        "SLURM": partial(_slurm, site),
    }
    findings = []
    for name, check in checks.items():
        try:
            state, message = check()
        except BenchError as error:
            state, message = "problem", str(error)
        findings.append({"name": name, "state": state, "message": message})
    return findings


def _device() -> Finding:
    try:
        hardware = choose_hardware()
        network = build_backbone("tiny_cnn", classes=10, image_size=8).to(hardware.device)
        with torch.autocast(hardware.device.type, torch.bfloat16, enabled=hardware.bf16):
            loss = network(torch.ones(2, 3, 8, 8, device=hardware.device)).sum()
        loss.backward()
        loss.item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise BenchError(f"A training step failed: {cause} Install the torch build for this GPU.") from None
    works = "torch {} trains on {device} in {precision}.".format(torch.__version__, **hardware.describe())
    if gpus := torch.cuda.device_count():
        return "ok", f"{works} GPUs: {gpus}."
    if torch.version.cuda is None:
        return "note", f"{works} This build of torch can't use a GPU, here or in a job."
    return "note", f"{works} It sees no GPU here, which is usual on a login node."


def _folder(path: Path, variable: str) -> Finding:
    existing = next(folder for folder in (path, *path.parents) if os.path.lexists(folder))
    try:
        with tempfile.TemporaryDirectory(prefix=".", dir=existing) as trial, FileLock(Path(trial, "lock")):
            free = shutil.disk_usage(existing).free / 1e9
    except (OSError, NotImplementedError) as error:
        cause = getattr(error, "strerror", error)
        raise BenchError(f"Can't write and lock files in {path}: {cause}. Set {variable}.") from None
    return "ok" if free >= LITTLE_SPACE_GB else "note", f"{path} has {free:,.1f} GB free."


def _dataset(name: str) -> Finding:
    if not store.is_cached(name):
        if (release := load_card(name).release) and not release.automatic:
            return "note", f"Not fetched yet. To use it, run `bench data fetch {name}` or import a copy."
        return "note", f"Not fetched yet: `bench data fetch {name}`, or a sweep does it before it starts."
    dataset = store.load(name)
    size = f"{len(dataset.train.labels):,} training images"
    return ("ok", f"{size}.") if dataset.complete else ("note", f"A partial copy, with {size}.")


def _wandb() -> Finding:
    client = f"wandb {version('wandb')}"
    if mode := {"offline", "disabled"} & {os.environ.get("WANDB_MODE")}:
        return "ok", f"{client}, {mode.pop()} by WANDB_MODE."
    host = urlsplit(os.environ.get("WANDB_BASE_URL") or "https://api.wandb.ai").netloc
    try:
        logged_in = netrc.netrc(os.environ.get("NETRC")).authenticators(host)
    except (OSError, netrc.NetrcParseError):
        logged_in = None
    if logged_in or os.environ.get("WANDB_API_KEY"):
        return "ok", f"{client} has a key for {host}. It was not tried."
    return "note", f"{client} has no key. For --wandb, run `wandb login` or set WANDB_MODE=offline."


def _slurm(file: str | Path | None) -> Finding:
    site = load_site(file)
    if not scheduler.is_installed():
        return "note", "No sbatch here: sweeps train on this machine."
    partitions = ", ".join(scheduler.call("sinfo", "-h", "-o", "%P").split())
    found = f"Partitions: {partitions}. Arrays hold {scheduler.largest_array():,} jobs."
    if site_file(file) is None:
        return "ok", found
    flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in site.options().items()]
    scheduler.call("sbatch", "--test-only", *flags, "--wrap=true")
    return "ok", f"{found} sbatch accepts the options in {site_file(file)}."
