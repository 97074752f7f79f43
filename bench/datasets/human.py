"""The CIFAR-N human labels: downloaded or imported once, and attached only to the images they describe."""

import hashlib
import io
import zipfile
from pathlib import Path

import numpy as np

from bench.datasets import cache
from bench.datasets.archives import Unusable
from bench.datasets.cards import Card
from bench.datasets.download import download
from bench.datasets.pickles import unpickle
from bench.errors import BenchError


def location(card: Card) -> Path:
    """Where the dataset's human labels are cached."""
    return cache.location(f"{card.name}-human")


def read_labels(content: bytes, card: Card) -> cache.Arrays:
    """The label sets in a published `.pt` file, by noise name, and the true labels as `clean`."""
    assert card.human
    if hashlib.sha256(content).hexdigest() != card.human.sha256:
        raise Unusable(f"its checksum is not that of the current {card.human.file}")
    with zipfile.ZipFile(io.BytesIO(content)) as file:
        sets = unpickle(file.read(next(name for name in file.namelist() if name.endswith("/data.pkl"))))
    keys = {"clean": "clean_label"} | {name: human.key for name, human in card.human_sets.items()}
    return {name: np.asarray(sets[key], np.int64) for name, key in keys.items()}


def human_labels(card: Card, name: str, clean: np.ndarray) -> np.ndarray:
    """One set of human labels for the training images whose true labels are `clean`."""
    remote, path = card.human, location(card)
    assert remote
    if len(clean) != card.train_size:
        raise BenchError(
            f"{name} needs all {card.train_size:,} training images of {card.title}, and the cached copy has "
            f"{len(clean):,}. Run `bench data fetch {card.name}`, or import the official archive."
        )
    cache.fill(path, path.exists, lambda: cache.write(path, read_labels(download(remote, card.name), card)))
    sets, _ = cache.read(path, card.name)
    if not np.array_equal(sets["clean"], clean):
        raise BenchError(
            f"{name} needs {card.title} in the official archive's row order, which the cached copy is not "
            f"in. Import that archive, or delete {cache.location(card.name)} to have it downloaded."
        )
    return sets[name]
