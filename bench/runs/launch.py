"""From a request to a finished record."""

import errno
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import torch

from bench.config import RunConfig, resolve
from bench.datasets import store
from bench.datasets.cards import own_path
from bench.datasets.prepare import RunData, prepare
from bench.errors import BenchError
from bench.frozen.bank import with_features
from bench.frozen.encoder import Encoder
from bench.paths import results_dir
from bench.runs.identity import environment, run_id
from bench.runs.mirror import mirrored
from bench.runs.record import Json, Record
from bench.settings import flag_settings
from bench.training.hardware import Hardware, choose_hardware
from bench.training.session import Session
from bench.training.step import recorder_for
from bench.training.trainer import Trainer


@dataclass(frozen=True)
class Run:
    """A config bound to its data, which together name a record."""

    config: RunConfig
    data: RunData

    @property
    def identity(self) -> Json:
        return self.config.to_json() | {
            "dataset_sha256": self.data.dataset_sha256,
            "labels_sha256": self.data.labels_sha256,
            "code_sha256": self.config.entry.code_sha256,
        }

    @property
    def notes(self) -> Json:
        """What `config.json` says beside the identity."""
        config, card = self.config, self.data.card
        fed_by = Encoder(config.train.backbone, config.frozen.size) if config.frozen else card
        return {
            "recipe": config.recipe,
            "complete_data": self.data.complete,
            "classes": card.classes,
            "preprocessing": fed_by.preprocessing,
            **({"dataset_path": str(card.path)} if card.own else {}),
        }

    def record(self) -> Record:
        return Record(results_dir() / run_id(self.identity))


def run(
    method: str = "carol",
    *,
    dataset: str | Path = "cifar10",
    noise: str = "none",
    protocol: str | None = None,
    seed: int = 0,
    backbone: str | None = None,
    epochs: int | None = None,
    train_size: int | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    precision: str = "auto",
    wandb: str | None = None,
    dry_run: bool = False,
    quiet: bool = False,
) -> Json:
    """Train one method and return its summary. An unfinished run resumes; a finished one is only read.

    `dataset` is a name, or the path of your own class folders or label table.
    `settings` overrides the recipe, as in `{"method.cam": False}`. `wandb` names a W&B project to
    mirror the run in. With `dry_run`, nothing is downloaded or trained and the resolved config is
    returned. Raises `BenchError` for bad input and `Interrupted`, after saving, on Ctrl-C or SIGTERM.
    """
    own = store.load(dataset) if own_path(dataset) else None
    request: Json = {
        "dataset": own.card if own else dataset,
        "noise": noise,
        "protocol": protocol,
        "seed": seed,
        "settings": flag_settings(backbone=backbone, epochs=epochs, train_size=train_size, settings=settings),
    }
    config = resolve(method, **request)  # bad input is refused before any download
    hardware = choose_hardware(device, precision)
    if dry_run and not store.is_cached(str(dataset)):
        return config.to_json() | {"recipe": config.recipe}
    loaded = own or store.load(dataset)
    for remark in [] if quiet else store.remarks(loaded):
        print(remark, file=sys.stderr)
    bound = bind(method, loaded, request)
    if dry_run:
        return bound.config.to_json() | {"recipe": bound.config.recipe}
    return execute(bound, hardware, quiet=quiet, wandb=wandb)


def bind(method: str, dataset: store.Dataset, request: Json) -> Run:
    """Resolve `request`, the keyword arguments of `resolve`, for the copy of the dataset that is here."""
    config = resolve(method, **request, available=None if dataset.complete else len(dataset.train.labels))
    return Run(config, prepare(dataset, config.noise, config.seed, config.data))


def execute(
    run: Run, hardware: Hardware, *, quiet: bool = False, wandb: str | None = None, group: str | None = None
) -> Json:
    """Train what is left of `run`, and return its summary. `wandb` and `group` name its mirror."""
    config, record = run.config, run.record()
    if not record.summary():
        with _explained(record), hardware.in_use():
            recorder = recorder_for(hardware.device)
            data = with_features(run.data, config, hardware, quiet) if config.frozen else run.data
            trainer = Trainer(config.entry.cls, config, data, hardware, recorder)
            with record.lock():
                if not record.summary():  # or another process has just finished it
                    record.begin(run.identity | run.notes | {"hardware": hardware.describe()} | environment())
                    if data.skipped:
                        record.write_json("skipped.json", dict(data.skipped))
                    session = Session(trainer, data, record, quiet)
                    session.progress.say(_headline(run, hardware))
                    with mirrored(record, wandb, group) as on_epoch:
                        return session.run(on_epoch)
    with mirrored(record, wandb, group):  # a finished run may not have been mirrored yet
        return cast(Json, record.summary())


def _headline(run: Run, hardware: Hardware) -> str:
    config, data = run.config, run.data
    copy = "" if data.complete else " (a partial copy)"
    noise = f"{len(data.card.classes):,} classes"
    if data.wrong is not None:
        wrong = "wrong" if data.card.true_labels else "changed"
        noise = f"noise {config.noise} ({data.wrong.mean():.1%} of labels {wrong})"
    return (
        f"{config.method} on {config.dataset}{copy}: {len(data.rows):,} images, {noise}\n"
        f"{config.train.backbone} for {config.train.epochs} epochs, {config.recipe['status']} recipe, "
        "on {device} in {precision}".format(**hardware.describe())
    )


@contextmanager
def _explained(record: Record) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise BenchError(
            "The GPU ran out of memory. Free it, or lower train.batch_size with --set."
        ) from None
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        cure = (
            "Free some space; the same command resumes the run" if full else "Point BENCH_RESULTS elsewhere"
        )
        raise BenchError(f"Can't write to {record.folder}: {error.strerror}. {cure}.") from None
