"""Where things are kept, and how a file is replaced without ever being half written."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from platformdirs import user_cache_path


def data_dir() -> Path:
    """The data cache: `BENCH_DATA`, or the user's cache folder."""
    return Path(os.environ.get("BENCH_DATA") or user_cache_path("noisybench")).expanduser().absolute()


def results_dir() -> Path:
    """The folder of run records: `BENCH_RESULTS`, or `results/runs`."""
    return Path(os.environ.get("BENCH_RESULTS") or "results/runs").expanduser().absolute()


def shipped(folder: str) -> Path:
    """One of the project's data folders: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    return (package / "shipped" if (package / "shipped").is_dir() else package.parent) / folder


def write_atomically(path: Path, content: bytes | memoryview) -> None:
    """Replace `path`, so that a crash or a full disk leaves either the old file or the new one."""
    with replacing(path, tag=f".{uuid.uuid4().hex[:8]}") as file:
        file.write(content)


@contextmanager
def replacing(path: Path, tag: str = "") -> Iterator[BinaryIO]:
    """A file that becomes `path` once it is whole.

    Without a `tag` of its own it replaces what a killed writer left, so hold a lock.
    """
    partial = path.with_name(f".{path.name}{tag}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
