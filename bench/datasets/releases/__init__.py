"""The datasets that are published as image files: downloaded or imported into a pack, and loaded from it."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench.datasets import cache
from bench.datasets.archives import Unusable
from bench.datasets.cards import Card, Release
from bench.datasets.dataset import Dataset, files_hash
from bench.datasets.download import download_into
from bench.datasets.releases import layouts, packs
from bench.datasets.releases.copies import Copy
from bench.errors import BenchError
from bench.paths import data_dir


class Absent(Unusable):
    """A copy has none of the images that were looked for."""


def location(card: Card, part: str = "") -> Path:
    return data_dir() / f"{card.name}{part}.pack"


def load(card: Card) -> Dataset:
    """Classes without training images are left out of a partial copy."""
    path, ilsvrc = location(card), location(card, ".ilsvrc")
    if not path.exists() and not _release(card).automatic:
        raise BenchError(
            f"{card.title} is not in the cache. Download it with `bench data fetch {card.name}`, or run "
            f"`bench data import {card.name} PATH`. {_expected(card)}"
        )
    cache.fill(path, path.exists, lambda: _download(card))
    index = packs.read_index(path, card.name)
    trained = {entry.class_id for entry in index.splits["train"]}
    ids = {name: number for number, name in enumerate(filter(trained.__contains__, index.classes))}
    found = {name: index.split(name, path, ids) for name in ("train", "test")}
    if ilsvrc.exists():
        second = packs.read_index(ilsvrc, card.name)
        found["ilsvrc"], index.skipped = second.split("ilsvrc", ilsvrc, ids), index.skipped + second.skipped
    splits = {name: split for name, split in found.items() if split}
    card = replace(card, classes=tuple(index.classes[name] for name in ids))
    sha256 = files_hash(card.classes, splits)
    return Dataset(card, splits["train"], splits["test"], sha256, index.skipped, ilsvrc=splits.get("ilsvrc"))


def fetch(card: Card) -> Path:
    path = location(card)
    cache.fill(path, lambda: _has_all(card, path), lambda: _download(card))
    return path


def import_copy(card: Card, source: Path) -> Path:
    """Pack the release at `source`. For WebVision, `source` may hold ILSVRC12 as well, or alone."""
    path = location(card)
    try:
        source.stat()
        copy = _copy_at(source, card)
        only_ilsvrc = card.ilsvrc_size and not copy.find(layouts.WEBVISION_LISTS[1])
        if not only_ilsvrc:
            with cache.locked(path):
                _pack(card, copy)
        elif not path.exists():
            raise Unusable(f"it has no {layouts.WEBVISION_LISTS[1]}, and WebVision must come before ILSVRC12")
        if card.ilsvrc_size and not _pack_ilsvrc(card, source) and only_ilsvrc:
            raise Unusable(f"it has neither {layouts.WEBVISION_LISTS[1]} nor labelled ILSVRC12 images")
    except (Unusable, OSError) as error:
        cause = getattr(error, "strerror", None) or error
        raise BenchError(f"Cannot import {source} as {card.name}: {cause}. {_expected(card)}") from error
    return location(card, ".ilsvrc") if only_ilsvrc else path


def ilsvrc_advice(card: Card) -> str:
    return f"For ILSVRC12, run `bench data import {card.name} PATH` on a folder with {layouts.ILSVRC_HOLDS}."


def _release(card: Card) -> Release:
    assert card.release
    return card.release


def _copy_at(path: Path, card: Card) -> Copy:
    return Copy(path, {remote.file: remote.unpacks_to for remote in _release(card).files})


def _expected(card: Card) -> str:
    files = ", ".join(remote.file for remote in _release(card).files)
    expected = f"PATH is or holds {files}, or is the unpacked folder with {_release(card).holds}."
    return f"{expected} {ilsvrc_advice(card)}" if card.ilsvrc_size else expected


def _download(card: Card) -> None:
    """Whole files outlast a failed download, so that the next try goes on from them."""
    folder = data_dir() / f"{card.name}.download"
    folder.mkdir(exist_ok=True)
    for remote in _release(card).files:
        download_into(folder, remote, card.name)
    try:
        _pack(card, _copy_at(folder, card))
    except Unusable as error:
        shutil.rmtree(folder)
        raise BenchError(
            f"What was downloaded is not {card.title}: {error}. Get it in another way and run "
            f"`bench data import {card.name} PATH`. {_expected(card)}"
        ) from error
    shutil.rmtree(folder)


def _pack(card: Card, copy: Copy) -> None:
    layout = layouts.LAYOUTS[_release(card).layout](copy, card)
    packs.write(location(card), copy, layout, partial(_accept, card))


def _pack_ilsvrc(card: Card, source: Path) -> bool:
    """Whether `source` had any of its images."""
    path, copy = location(card, ".ilsvrc"), Copy(source, layouts.ILSVRC_ARCHIVES)

    def accept(index: packs.Index) -> None:
        if not index.splits:
            raise Absent
        _keep_whole(card, path, index)

    layout = layouts.ilsvrc(copy, packs.read_index(location(card), card.name).classes)
    try:
        with cache.locked(path):
            packs.write(path, copy, layout, accept)
    except Absent:
        return False
    return True


def _accept(card: Card, index: packs.Index) -> None:
    for split, words in (("train", "training"), ("test", "validation")):
        if split not in index.splits:
            raise Unusable(f"it has no {words} images of {card.title}")
        for entry in index.splits[split]:
            if entry.class_id not in index.classes:
                raise Unusable(f"{entry.name} is of the class {entry.class_id!r}, which training lacks")
    trained, tested = ({entry.class_id for entry in index.splits[split]} for split in ("train", "test"))
    if not 2 <= len(trained) <= len(card.classes):
        raise Unusable(f"its classes number {len(trained)}, and those of {card.title} {len(card.classes)}")
    if not trained & tested:
        raise Unusable("it has no validation images of the classes that it has training images of")
    _keep_whole(card, location(card), index)


def _keep_whole(card: Card, path: Path, index: packs.Index) -> None:
    if not _is_all(card, index) and _has_all(card, path):
        raise cache.only_part(card.title, path)


def _is_all(card: Card, index: packs.Index) -> bool:
    stated = {"train": card.train_size, "test": card.test_size, "ilsvrc": card.ilsvrc_size}
    return all(card.is_whole(len(entries), stated[split]) for split, entries in index.splits.items())


def _has_all(card: Card, path: Path) -> bool:
    try:
        return _is_all(card, packs.read_index(path, card.name))
    except cache.Damaged:  # or missing
        return False
