"""A folder of feature vectors, found by their images' keys.

Shards are written once, atomically, and never changed. So readers need no lock, and a stopped job keeps
all that it wrote.
"""

import uuid
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from bench.datasets import cache

KEY = "S16"  # a key's bytes as one sortable value


class Shelf:
    """Gathers the features of `keys`, which are sorted and distinct."""

    def __init__(self, folder: Path, keys: np.ndarray) -> None:
        self.folder, self.keys = folder, keys
        self.missing = np.ones(len(keys), bool)
        self.found: list[tuple[np.ndarray, np.ndarray]] = []  # places in `keys`, and their features
        self.seen: set[Path] = set()

    def gather(self) -> None:
        """Take what is wanted from the shards not yet seen. A damaged shard counts as absent."""
        for path in sorted(set(self.folder.glob("*.safetensors")) - self.seen):
            self.seen.add(path)
            try:
                with safe_open(path, framework="numpy") as file:
                    wanted = len(self._match(file.get_tensor("keys"))[0])
                if wanted:
                    self._take(cache.read(path)[0])
            except (cache.Damaged, SafetensorError, OSError, ValueError):
                continue

    def add(self, places: np.ndarray, features: np.ndarray) -> None:
        """Save the features of some of `keys`."""
        path = self.folder / f"{uuid.uuid4().hex}.safetensors"
        shard = {"keys": self.keys[places].view(np.uint8), "features": features}
        cache.write(path, shard)
        self.seen.add(path)
        self._take(shard)

    def _take(self, shard: cache.Arrays) -> None:
        places, rows = self._match(shard["keys"])
        self.found.append((places, shard["features"][rows]))
        self.missing[places] = False

    def _match(self, stored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The missing keys that a shard has: their places in `keys`, and their rows in the shard."""
        stored = stored.view(KEY)
        places = np.searchsorted(self.keys, stored).clip(max=len(self.keys) - 1)
        rows = np.flatnonzero((self.keys[places] == stored) & self.missing[places])
        return places[rows], rows
