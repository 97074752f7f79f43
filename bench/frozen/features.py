"""Features of images, cached by the image's content, the encoder and the view."""

import hashlib
import re
import sys
import time
from contextlib import suppress
from itertools import product
from typing import TYPE_CHECKING

import numpy as np
from tqdm import tqdm

from bench.datasets import cache
from bench.datasets.files import Images
from bench.errors import unknown
from bench.frozen.encoder import Encoder
from bench.frozen.shelf import KEY, Shelf
from bench.paths import data_dir

if TYPE_CHECKING:
    from bench.datasets.views import Views
    from bench.frozen.encoding import Encoding
    from bench.training.hardware import Hardware

VERSION = 1  # raise it, and TRAINER_VERSION, if the features of an image change
VIEWS = ("plain", "weak", "strong")
SHELVES = 16  # each has its own lock, so that jobs share the work
SAVE_SECONDS = 5
LOG_SECONDS = 30  # between redraws of the bar, where stderr is no terminal


def embed(
    images: Images,
    encoder: Encoder,
    hardware: "Hardware",
    *,
    view: str = "plain",
    copy: int = 0,
    views: "Views | None" = None,
    quiet: bool = False,
) -> np.ndarray:
    """Features as float16 (N, D). Only images that the cache lacks are encoded.

    An augmented `view` is drawn from the image's key and the number `copy`. `views` is the dataset's
    augmentation; the default is a crop and a flip, then RandAugment.
    """
    if view not in VIEWS:
        raise unknown("view", view, VIEWS)
    if not len(images):
        return np.empty((0, encoder.width), np.float16)
    keys, rows, inverse = np.unique(image_keys(images), return_index=True, return_inverse=True)
    name = view if view == "plain" else f"{view}-{copy}-{views}"
    folder = data_dir() / f"features-{VERSION}" / _safe(f"{encoder.backbone}-{encoder.size}") / _safe(name)
    homes = keys.view(np.uint8)[:: keys.itemsize] % SHELVES
    parts = {home: np.flatnonzero(homes == home) for home in np.unique(homes)}
    shelves = [(Shelf(folder / str(home), keys[part]), part) for home, part in parts.items()]
    for shelf, _ in shelves:
        shelf.gather()

    if missing := sum(int(shelf.missing.sum()) for shelf, _ in shelves):
        from bench.frozen.encoding import Encoding

        encoding = Encoding(images, encoder, hardware, view, copy, views)
        with hardware.in_use(), _bar(missing, view, quiet) as bar:
            for wait, (shelf, part) in product((False, True), shelves):  # first those that no other job has
                if shelf.missing.any():
                    with suppress(cache.Busy), cache.locked(shelf.folder / "shelf", wait):
                        _fill(shelf, rows[part], encoding, bar)

    features = np.empty((len(keys), shelves[0][0].found[0][1].shape[1]), np.float16)
    for shelf, part in shelves:
        while shelf.found:
            places, values = shelf.found.pop()
            features[part[places]] = values
    return features[inverse]


def image_keys(images: Images) -> np.ndarray:
    """A digest of each image's content."""
    if not isinstance(images, np.ndarray):
        return np.ascontiguousarray(images.keys).view(KEY).ravel()
    shape = str(images.shape[1:]).encode()
    return np.array([hashlib.sha256(shape + image.tobytes()).digest() for image in images], KEY)


def _fill(shelf: Shelf, rows: np.ndarray, encoding: "Encoding", bar: tqdm) -> None:
    """Encode what the shelf lacks. `rows` has an image for each of its keys."""
    expected = int(shelf.missing.sum())
    shelf.gather()  # what other jobs have added meanwhile
    places = np.flatnonzero(shelf.missing)
    bar.total -= expected - len(places)
    unsaved, saved_at = [], time.monotonic()
    for features in encoding.batches(rows[places], shelf.keys[places]):
        unsaved.append(features)
        bar.update(len(features))
        count = sum(map(len, unsaved))
        if count == len(places) or time.monotonic() - saved_at > SAVE_SECONDS:
            shelf.add(places[:count], np.concatenate(unsaved))
            places, unsaved, saved_at = places[count:], [], time.monotonic()


def _bar(total: int, view: str, quiet: bool) -> tqdm:
    interval = 0.2 if sys.stderr.isatty() else LOG_SECONDS
    return tqdm(
        total=total,
        desc="Encoding images" if view == "plain" else f"Encoding {view} views",
        bar_format="{desc} {percentage:3.0f}% |{bar:20}| {n_fmt}/{total_fmt}  {remaining} left",
        mininterval=interval,
        maxinterval=2 * LOG_SECONDS,
        smoothing=0.05,
        disable=quiet,
    )


def _safe(name: str) -> str:
    return re.sub(r"[^\w.]+", "-", name).strip("-")
