"""Datasets by name: loaded from the cache, which a download or an import fills."""

import io
from importlib.resources import files
from pathlib import Path

from bench.datasets import cache, human, readers, releases
from bench.datasets.archives import Unusable
from bench.datasets.cards import Card, load_card, own_path
from bench.datasets.dataset import Dataset, Split
from bench.datasets.download import download
from bench.datasets.files import describe_skipped
from bench.datasets.own import load_own
from bench.errors import BenchError


def load(dataset: str | Path) -> Dataset:
    """A user's data by its path, or a dataset by its name, downloaded on first use."""
    if own := own_path(dataset):
        return load_own(own)
    name = str(dataset)
    card, path = load_card(name), cache.location(name)
    if card.release:
        return releases.load(card)
    if card.archive is None:
        arrays = readers.read_digits(card)
        return _dataset(card, arrays, cache.content_hash(arrays))
    cache.fill(path, path.exists, lambda: _download(card))
    return _dataset(card, *cache.read(path, name))


def card_of(dataset: str | Path) -> Card:
    """The card for a name or a path, without a download. A user's data is scanned to make its card."""
    return load_own(own).card if (own := own_path(dataset)) else load_card(str(dataset))


def remarks(dataset: Dataset) -> list[str]:
    """What a user should know about this copy: all that it lacks."""
    card, found = dataset.card, []
    if not dataset.complete:
        counts = [f"{count:,} of {stated:,} {name}" for name, (count, stated) in dataset.sizes.items()]
        found.append(
            f"This is a partial copy of {card.title}: {', '.join(counts)} images, in {len(card.classes)} "
            "classes. Its results never fill a paper's table."
        )
    if dataset.skipped:
        found.append(describe_skipped(dataset.skipped))
    if card.ilsvrc_size and not dataset.ilsvrc:
        found.append(
            f"ILSVRC12 is not in the cache, so its accuracy stays blank. {releases.ilsvrc_advice(card)}"
        )
    return found


def is_cached(name: str) -> bool:
    """Whether `load` needs no network."""
    if own_path(name):
        return True
    if (card := load_card(name)).release:
        return releases.location(card).exists()
    return card.archive is None or cache.location(name).exists()


def fetch(name: str) -> Path:
    """Download the dataset unless the cache has a complete, undamaged copy. Returns its file."""
    card, path = load_card(name), cache.location(name)
    if card.release:
        return releases.fetch(card)
    if card.archive is None:
        return Path(str(files("sklearn.datasets.data") / "digits.csv.gz"))
    cache.fill(path, lambda: _has_complete_copy(card), lambda: _download(card))
    return path


def import_data(name: str, path: str | Path) -> Path:
    """Cache the images and the human labels found at `path`, whichever are there. Returns the cached file."""
    card = load_card(name)
    if card.release:
        return releases.import_copy(card, Path(path).expanduser())
    images, labels = _read_import(card, Path(path).expanduser())
    if images:
        _publish_images(card, images)
    if labels:
        with cache.locked(human.location(card)):
            cache.write(human.location(card), labels)
    return cache.location(name) if images else human.location(card)


def _read_import(card: Card, path: Path) -> tuple[cache.Arrays | None, cache.Arrays | None]:
    """The images and the human labels at `path`, read and checked before the cache is touched."""
    if card.archive is None:
        raise BenchError(f"{card.name} comes with scikit-learn and needs no import.")
    images = labels = None
    try:
        if card.human and path.suffix == ".pt":
            return None, human.read_labels(path.read_bytes(), card)
        if card.human and (path / card.human.file).is_file():
            labels = human.read_labels((path / card.human.file).read_bytes(), card)
        images = readers.read_path(path, card, card.archive)
        if not images and not labels:
            raise Unusable(f"it holds no files of {card.title}")
    except (Unusable, OSError) as error:
        raise BenchError(
            f"Cannot import {path} as {card.name}: {getattr(error, 'strerror', None) or error}. "
            f"Give {card.archive.file}, its extracted folder, or a folder of train*.parquet and test*.parquet"
            + (f"; for the human labels, {card.human.file}." if card.human else ".")
        ) from error
    return images, labels


def _publish_images(card: Card, arrays: cache.Arrays) -> None:
    path = cache.location(card.name)
    with cache.locked(path):
        if not _dataset(card, arrays, sha256="").complete and _has_complete_copy(card):
            raise cache.only_part(card.title, path)
        cache.write(path, arrays)


def _download(card: Card) -> None:
    assert card.archive
    file = io.BytesIO(download(card.archive, card.name))
    cache.write(cache.location(card.name), readers.read_archive(file, card, card.archive))


def _has_complete_copy(card: Card) -> bool:
    try:
        return _dataset(card, *cache.read(cache.location(card.name), card.name)).complete
    except cache.Damaged:  # or missing
        return False


def _dataset(card: Card, arrays: cache.Arrays, sha256: str) -> Dataset:
    train, test = (Split(arrays[f"{name}_images"], arrays[f"{name}_labels"]) for name in ("train", "test"))
    return Dataset(card, train, test, sha256)
