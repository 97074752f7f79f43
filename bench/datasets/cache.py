"""The data cache: a safetensors file of named arrays per entry, with the hash of its content.

Writers hold the entry's lock and replace the file atomically. Readers need neither a lock nor write access.
"""

import hashlib
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from bench.errors import BenchError
from bench.paths import data_dir, write_atomically

Arrays = dict[str, np.ndarray]


class Busy(Exception):
    """Another job is writing."""


class Damaged(BenchError):
    """A cached file no longer holds what was written to it."""


def only_part(title: str, path: Path) -> BenchError:
    return BenchError(
        f"That is only part of {title}, and the cache has all of it. To use the part, set "
        f"BENCH_DATA to another folder, or delete {path} first."
    )


def damaged(path: Path, dataset: str) -> Damaged:
    return Damaged(
        f"The cached file {path} is damaged or unreadable. Delete it to have it downloaded again, "
        f"or replace it with `bench data import {dataset} PATH`."
    )


def location(entry: str) -> Path:
    """The file of one entry, which may not exist yet."""
    return data_dir() / f"{entry}.safetensors"


def content_hash(arrays: Arrays) -> str:
    """SHA-256 of the arrays' names, types, shapes and values."""
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """Be the only writer of `path`, or without `wait` raise `Busy`. The lock dies with its process."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock"), blocking=wait):
            yield
    except Timeout:
        raise Busy from None
    except OSError as error:
        raise BenchError(
            f"Cannot write to the data cache {path.parent} ({error.strerror or error}). "
            "Set BENCH_DATA to a writable folder with free space."
        ) from error


def require_space(folder: Path, size: int, purpose: str) -> None:
    """Refuse at once what would fill the disk."""
    if size > (free := shutil.disk_usage(folder).free):
        raise BenchError(
            f"{purpose} needs {in_units(size)} in {folder}, which has {in_units(free)} free. "
            "Free some space, or set BENCH_DATA to a folder on a larger disk."
        )


def in_units(size: int) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def look_up(wanted: np.ndarray, known: np.ndarray) -> np.ndarray:
    """For each of `wanted`, its row in `known`, or -1."""
    if not len(known):
        return np.full(len(wanted), -1)
    order = known.argsort()
    rows = order[np.searchsorted(known[order], wanted).clip(max=len(known) - 1)]
    return np.where(known[rows] == wanted, rows, -1)


def write(path: Path, arrays: Arrays) -> None:
    """Publish an entry. The caller holds its lock."""
    contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    write_atomically(path, save(contiguous, metadata={"sha256": content_hash(contiguous)}))


def fill(path: Path, is_filled: Callable[[], bool], write_it: Callable[[], None]) -> None:
    """Write the entry unless it is filled. Of many jobs that ask at once, one writes and the rest wait."""
    if not is_filled():
        with locked(path):
            if not is_filled():
                write_it()


def read(path: Path, dataset: str = "") -> tuple[Arrays, str]:
    """An entry's arrays and their hash, checked against the hash that they were written with."""
    try:
        with safe_open(path, framework="numpy") as file:
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
            recorded = (file.metadata() or {}).get("sha256")
    except (SafetensorError, OSError) as error:
        raise damaged(path, dataset) from error
    sha256 = content_hash(arrays)
    if sha256 != recorded:
        raise damaged(path, dataset)
    return arrays, sha256
