"""A release in the cache: one file with its images as they were published, then an index of them."""

import hashlib
import io
import json
import os
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from bench.datasets import cache
from bench.datasets.archives import Unusable
from bench.datasets.dataset import Split
from bench.datasets.decoding import KEY_BYTES, Facts, Unreadable, examine
from bench.datasets.files import ImageFiles, printable
from bench.datasets.parallel import counted, in_threads
from bench.datasets.releases.copies import Copy
from bench.datasets.releases.layouts import Layout, Place
from bench.datasets.scanning import Skipped, may_be_image
from bench.errors import BenchError
from bench.paths import replacing

END_OF_JPEG = b"\xff\xd9"
TRAILER = 8 + 32  # bytes: the index's length and its SHA-256


@dataclass(frozen=True, eq=False)
class PackedImages(ImageFiles):
    """Every path is the pack's."""

    spans: np.ndarray  # (N, 2): offset and length

    def _content(self, row: int) -> bytes:
        offset, length = self.spans[row].tolist()
        with Path(self.paths[row]).open("rb") as file:
            file.seek(offset)
            return file.read(length)

    def _changed(self, row: int) -> BenchError:
        path = Path(self.paths[row])
        return cache.damaged(path, path.name.partition(".")[0])


class Entry(NamedTuple):
    name: str
    class_id: str
    key: str
    height: int
    width: int
    offset: int
    length: int


@dataclass
class Index:
    classes: dict[str, str]  # id: name, in order
    splits: dict[str, list[Entry]] = field(default_factory=dict)
    skipped: Skipped = field(default_factory=list)

    def split(self, name: str, pack: Path, ids: dict[str, int]) -> Split | None:
        """The images of the classes in `ids`."""
        if not (entries := [entry for entry in self.splits.get(name, []) if entry.class_id in ids]):
            return None
        names, classes, keys, *numbers = zip(*entries, strict=True)
        images = PackedImages(
            paths=np.array([str(pack)] * len(names), object),
            names=np.array(names, object),
            keys=np.frombuffer(bytes.fromhex("".join(keys)), np.uint8).reshape(-1, KEY_BYTES),
            sizes=np.array(numbers[:2]).T,
            spans=np.array(numbers[2:]).T,
        )
        return Split(images, np.array([ids[class_id] for class_id in classes], np.int64))


def write(path: Path, copy: Copy, layout: Layout, accept: Callable[[Index], None]) -> None:
    """Replace the pack, unless `accept` raises. The caller holds its lock."""
    with replacing(path) as file:
        index = _write_images(file, copy, layout)
        accept(index)
        text = zlib.compress(json.dumps(vars(index)).encode(), 1)
        file.write(text + len(text).to_bytes(8) + hashlib.sha256(text).digest())


def read_index(path: Path, dataset: str) -> Index:
    try:
        with path.open("rb") as file:
            end = file.seek(-TRAILER, os.SEEK_END)
            length, sha256 = int.from_bytes(file.read(8)), file.read()
            file.seek(end - length)
            text = file.read(length)
    except (OSError, ValueError, OverflowError):
        raise cache.damaged(path, dataset) from None
    if hashlib.sha256(text).digest() != sha256:
        raise cache.damaged(path, dataset)
    saved = json.loads(zlib.decompress(text))
    splits = {name: list(map(Entry._make, entries)) for name, entries in saved["splits"].items()}
    return Index(saved["classes"], splits, [(name, reason) for name, reason in saved["skipped"]])


def _write_images(file: BinaryIO, copy: Copy, layout: Layout) -> Index:
    index, seen = Index(dict(layout.classes)), set[Place]()
    for place, content, facts in counted(in_threads(_examined, _images(copy, layout, seen)), "Importing"):
        if isinstance(facts, str):
            index.skipped.append((printable(place.name), facts))
            continue
        name, class_id = printable(place.name), printable(place.class_id)
        entry = Entry(name, class_id, facts.key.hex(), *facts.size, file.tell(), len(content))
        index.splits.setdefault(place.split, []).append(entry)
        file.write(content)
    index.skipped += [(place.name, "missing") for place in layout.listed if place not in seen]
    index.skipped.sort()
    index.splits = {split: sorted(entries) for split, entries in index.splits.items()}
    if not index.classes:
        index.classes = {name: name for name in sorted({e.class_id for e in index.splits.get("train", [])})}
    return index


def _images(copy: Copy, layout: Layout, seen: set[Place]) -> Iterator[tuple[Place, bytes]]:
    def is_new(path: str) -> bool:
        return may_be_image(path) and (place := layout.place(path)) is not None and place not in seen

    try:
        for path, content in copy.files(is_new):
            place = layout.place(path)
            assert place
            seen.add(place)
            yield place, content
    except OSError as error:  # of the copy, not of the cache
        raise Unusable(f"{error.filename}: {error.strerror}") from error


def _examined(image: tuple[Place, bytes]) -> tuple[Place, bytes, Facts | str]:
    """The web datasets have JPEGs that are cut short, and their authors' code uses what there is of them."""
    place, content = image
    for attempt in (content, content + END_OF_JPEG):
        try:
            return place, attempt, examine(io.BytesIO(attempt))
        except Unreadable as error:
            fault = str(error)
    return place, b"", fault
