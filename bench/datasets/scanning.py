"""Finding image files and examining each once: the data cache remembers it until the file changes."""

import hashlib
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from bench.datasets import cache
from bench.datasets.decoding import KEY_BYTES, Facts, Unreadable, examine
from bench.datasets.parallel import counted, in_threads
from bench.errors import BenchError

SYSTEM_NAMES = {"__macosx", "__pycache__", "$recycle.bin", "system volume information", "@eadir", "icon\r"}
NOT_IMAGES = (
    *(".txt", ".md", ".json", ".jsonl", ".xml", ".yaml", ".yml", ".toml", ".html", ".log", ".py", ".ipynb"),
    *(".csv", ".tsv", ".parquet", ".xlsx", ".db", ".ini", ".lnk", ".xmp", ".aae", ":zone.identifier"),
    *(".safetensors", ".pt", ".lock"),
)

Skipped = list[tuple[str, str]]  # (path, reason)

_MEMO = np.dtype([("stamp", f"V{KEY_BYTES}"), ("key", np.uint8, KEY_BYTES), ("size", "<i4", 2)])


def is_hidden(name: str) -> bool:
    """Whether a file or folder is the operating system's or a program's, not the user's."""
    return name.startswith(".") or name.lower() in SYSTEM_NAMES


def may_be_image(name: str) -> bool:
    """Files from the web have all sorts of endings, so only those known to be something else are left out."""
    return not name.lower().endswith(NOT_IMAGES)


def walk(folder: Path) -> list[str]:
    """The visible files below `folder`, relative to it and sorted. Links are followed, but not in circles."""

    def below(path: str, prefix: str, ancestors: frozenset[str]) -> Iterator[str]:
        if (real := os.path.realpath(path)) in ancestors:
            return
        with os.scandir(path) as entries:
            visible = [entry for entry in entries if not is_hidden(entry.name)]
        for entry in visible:
            if entry.is_dir():
                yield from below(entry.path, f"{prefix}{entry.name}/", ancestors | {real})
            else:
                yield prefix + entry.name

    try:
        return sorted(below(str(folder), "", frozenset()))
    except OSError as error:
        raise BenchError(f"Can't list {error.filename}: {error.strerror}.") from None


def scan(paths: Sequence[str], origin: Path) -> tuple[np.ndarray, np.ndarray, dict[int, str]]:
    """Each file's key and size (zero if unusable), and by row why it is unusable. `origin` names the memo."""
    found, faults = np.zeros(len(paths), _MEMO), {}
    for row, path in enumerate(counted(paths, "Listing images")):
        try:
            found["stamp"][row] = _stamp(path)
        except Unreadable as fault:
            faults[row] = str(fault)

    place = cache.location(f"scans/{hashlib.sha256(bytes(origin)).hexdigest()[:20]}")
    memo = _recall(place)
    known = cache.look_up(found["stamp"], memo["stamp"])
    found[known >= 0] = memo[known[known >= 0]]
    new = [row for row in np.flatnonzero(found["size"][:, 0] == 0).tolist() if row not in faults]
    try:
        results = counted(in_threads(_examine, (paths[row] for row in new)), "Checking images", len(new))
        for result, row in zip(results, new, strict=True):
            if isinstance(result, Facts):
                found[row] = (found["stamp"][row], list(result.key), result.size)
            else:
                faults[row] = result
    finally:  # after Ctrl-C too
        if found["size"][new].any():
            _remember(place, found[found["size"].any(axis=1)])
    return found["key"], found["size"], faults


def _stamp(path: str) -> bytes:
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path takes longer to make than the call does)
    except (FileNotFoundError, ValueError):
        raise Unreadable("missing") from None
    except OSError as error:
        raise Unreadable(str(error.strerror).lower()) from None
    if not stat.S_ISREG(status.st_mode):
        raise Unreadable("not a file")
    # ctime, because unpacking an archive can replace a file and leave its size and mtime as they were.
    text = f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
    return hashlib.blake2b(os.fsencode(text), digest_size=KEY_BYTES).digest()


def _examine(path: str) -> Facts | str:
    try:
        with Path(path).open("rb") as file:
            return examine(file)
    except Unreadable as fault:
        return str(fault)
    except OSError as error:
        return str(error.strerror).lower()


def _recall(place: Path) -> np.ndarray:
    try:
        return cache.read(place)[0]["files"].view(_MEMO)
    except cache.Damaged:  # or missing
        return np.zeros(0, _MEMO)


def _remember(place: Path, files: np.ndarray) -> None:
    with suppress(BenchError), cache.locked(place):  # a read-only cache costs only time
        cache.write(place, {"files": files.view(np.uint8)})
