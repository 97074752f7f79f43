"""Images that stay in their files until they are needed."""

import io
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Self

import numpy as np
from PIL import Image

from bench.datasets.decoding import content_key, decode
from bench.datasets.scanning import Skipped, may_be_image, scan, walk
from bench.errors import BenchError

SHOWN = 10  # of the skipped files, in a message


@dataclass(frozen=True, eq=False)
class ImageFiles:
    """Readable image files. Each field has a row per image."""

    paths: np.ndarray  # absolute, as str
    names: np.ndarray  # relative to the folder, or as typed in the table
    keys: np.ndarray  # uint8 (N, 16): a digest of each file's content
    sizes: np.ndarray  # (N, 2): height and width

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        return replace(self, **{field.name: getattr(self, field.name)[rows] for field in fields(self)})

    def open(self, row: int, shorter_side: int) -> Image.Image:
        """One image as a person sees it, in RGB. A JPEG may shrink, but not below `shorter_side`."""
        with suppress(OSError):
            file = io.BytesIO(self._content(row))
            if content_key(file) == self.keys[row].tobytes():  # what is made of it is cached under this key
                return decode(file, shorter_side)
        raise self._changed(row)

    def _content(self, row: int) -> bytes:
        return Path(self.paths[row]).read_bytes()

    def _changed(self, row: int) -> BenchError:
        return BenchError(f"{self.paths[row]} was changed or moved while in use. Give the command again.")


Images = np.ndarray | ImageFiles  # the array is uint8 (N, H, W, 3)


def open_image(images: Images, row: int, shorter_side: int) -> Image.Image:
    """One image in RGB. A large file may shrink, but not below `shorter_side`."""
    return Image.fromarray(images[row]) if isinstance(images, np.ndarray) else images.open(row, shorter_side)


def find_images(path: str | Path) -> tuple[ImageFiles, Skipped]:
    """The image at `path`, or all those below it, and the files that can't be read."""
    place = Path(path).expanduser().absolute()
    if not os.access(place, os.F_OK):
        raise BenchError(f"There is no file or folder {path}.")
    folder = place if place.is_dir() else place.parent
    names = list(filter(may_be_image, walk(place))) if place.is_dir() else [place.name]
    files, _, skipped = readable([f"{folder}{os.sep}{name}" for name in names], names, place)
    if not len(files):
        raise no_images(place, skipped)
    return files, skipped


def readable(
    paths: Sequence[str], names: Sequence[str], origin: Path
) -> tuple[ImageFiles, np.ndarray, Skipped]:
    """The files that hold an image, their rows in `paths`, and the others."""
    keys, sizes, faults = scan(paths, origin)
    names = [printable(name) for name in names]
    rows = np.flatnonzero(sizes[:, 0])
    files = ImageFiles(np.array(paths, object), np.array(names, object), keys, sizes)[rows]
    return files, rows, [(names[row], faults[row]) for row in sorted(faults)]


def printable(name: str) -> str:
    """A file's name with any bytes that are not UTF-8 spelled out, so that tables and pages can hold it."""
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")


def describe_skipped(skipped: Sequence[tuple[str, str]]) -> str:
    """A count of the files that are left out, and a line each for the first few."""
    lines = [f"  {path!r}: {reason}" for path, reason in skipped[:SHOWN]]
    more = [f"  and {len(skipped) - SHOWN:,} more"] if len(skipped) > SHOWN else []
    return "\n".join([f"Skipped {len(skipped):,} {'file' if len(skipped) == 1 else 'files'}:", *lines, *more])


def no_images(place: Path, skipped: Skipped, cure: str = "") -> BenchError:
    first = " The first file, {}, is {}.".format(*skipped[0]) if skipped else ""
    return BenchError(f"{place} has no image that can be used.{first} {cure}".rstrip())
