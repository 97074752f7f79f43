"""The pixel cache: image files decoded and resized once, then mapped into memory one at a time.

Pixels are only ever appended, and found by the file's content. So a subset decodes only what it needs,
a new label decodes nothing, an interrupted job keeps its work, and readers need no lock.
"""

import mmap
import os
import sys
import time
import weakref
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from bench.datasets import cache
from bench.datasets.cards import Card
from bench.datasets.decoding import KEY_BYTES
from bench.datasets.files import ImageFiles
from bench.datasets.parallel import counted, in_threads
from bench.paths import data_dir

LONGEST = 2  # times the shorter side; the ends of a longer image are cut off
SAVE_SECONDS = 20

_KEY = np.dtype(f"V{KEY_BYTES}")
_ENTRY = np.dtype([("key", _KEY), ("offset", "<i8"), ("shape", "<i4", 2)])


class Pixels:
    """The images of `files`, with a shorter side of `card.resize`. What the cache lacks is decoded now."""

    def __init__(self, files: ImageFiles, card: Card) -> None:
        longest = card.resize * (1 if card.crop == "centre" else LONGEST)
        path = data_dir() / "pixels" / f"{card.name}-{card.resize}x{longest}" / "pixels"
        wanted = np.zeros(len(files), _ENTRY)
        wanted["key"] = np.ascontiguousarray(files.keys).view(_KEY).ravel()
        scaled = files.sizes.astype(np.int64) * card.resize // files.sizes.min(axis=1, keepdims=True)
        wanted["shape"] = scaled.clip(max=longest)
        index = _read_index(path)
        if (cache.look_up(wanted["key"], index["key"]) < 0).any():
            with cache.locked(path):
                index = _append(path, files, wanted)
        entries = index[cache.look_up(wanted["key"], index["key"])]
        self.offsets, self.shapes = entries["offset"], entries["shape"]
        self._file = path.open("rb")
        weakref.finalize(self, self._file.close)

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, row: int) -> np.ndarray:
        """Read-only uint8 (H, W, 3). One map of the whole file would count as this process's memory."""
        offset, (height, width) = int(self.offsets[row]), self.shapes[row].tolist()
        lead = offset % mmap.ALLOCATIONGRANULARITY
        length = lead + height * width * 3
        window = mmap.mmap(self._file.fileno(), length, access=mmap.ACCESS_READ, offset=offset - lead)
        return np.frombuffer(window, np.uint8, offset=lead).reshape(height, width, 3)


def _append(path: Path, files: ImageFiles, wanted: np.ndarray) -> np.ndarray:
    """Decode what is not there yet, and return the whole index. The caller holds the lock."""
    old = _read_index(path)
    rows = np.sort(np.unique(wanted["key"], return_index=True)[1])
    rows = rows[cache.look_up(wanted["key"][rows], old["key"]) < 0]
    if not len(rows):
        return old
    index = np.concatenate([old, wanted[rows]])
    sizes, start = _bytes(index), int(_bytes(old).sum())
    index["offset"] = sizes.cumsum() - sizes
    needed, doing = int(sizes.sum()) - start, f"Decoding {len(rows):,} images"
    cache.require_space(path.parent, needed, doing)
    print(f"{doing} once, into {path.parent} ({cache.in_units(needed)})", file=sys.stderr, flush=True)
    if not len(old):  # a job may still be reading a file whose index is gone
        path.with_suffix(".safetensors").unlink(missing_ok=True)
        path.unlink(missing_ok=True)

    def resized(row: int) -> bytes:
        height, width = wanted["shape"][row].tolist()
        image = files.open(row, min(height, width))
        return ImageOps.fit(image, (width, height), Image.Resampling.BILINEAR).tobytes()

    with path.open("ab") as file:
        file.truncate(start)  # what an interrupted job wrote after it last saved the index
        saved_at = time.monotonic()
        decoded = counted(in_threads(resized, rows.tolist()), "Decoding", len(rows))
        for count, pixels in enumerate(decoded, start=len(old) + 1):
            file.write(pixels)
            if count == len(index) or time.monotonic() - saved_at >= SAVE_SECONDS:
                file.flush()
                os.fsync(file.fileno())
                cache.write(path.with_suffix(".safetensors"), {"entries": index[:count].view(np.uint8)})
                saved_at = time.monotonic()
    return index


def _read_index(path: Path) -> np.ndarray:
    """Empty if the index is damaged, or promises more than the file holds."""
    try:
        index = cache.read(path.with_suffix(".safetensors"))[0]["entries"].view(_ENTRY)
        return index if _bytes(index).sum() <= path.stat().st_size else index[:0]
    except (cache.Damaged, OSError):
        return np.zeros(0, _ENTRY)


def _bytes(entries: np.ndarray) -> np.ndarray:
    return 3 * entries["shape"].prod(axis=1, dtype=np.int64)
