"""A user's own images: class folders, or a table of paths and labels."""

import re
from pathlib import Path

import numpy as np

from bench.datasets.cards import Card
from bench.datasets.dataset import Dataset, Split, files_hash
from bench.datasets.files import ImageFiles, no_images, printable, readable
from bench.datasets.own.folders import list_folder
from bench.datasets.own.tables import TABLES, list_table
from bench.errors import BenchError
from bench.settings import SMALL_IMAGE

SMALLEST_SIDE, LARGEST_SIDE = 8, 224
LAYOUTS = "Give a folder that holds a folder of images for each class, or a CSV table of `path,label`."


def load_own(path: Path) -> Dataset:
    """The dataset at an absolute path. With only one held-out split, that one is the test split."""
    if not path.is_dir() and path.suffix.lower() not in TABLES:
        raise BenchError(f"{path} is neither a folder nor a CSV, TSV or Parquet table. {LAYOUTS}")
    listing = list_folder(path) if path.is_dir() else list_table(path)
    files, rows, unreadable = readable(listing.paths, listing.names, path)
    skipped = unreadable + listing.skipped
    labels, parts = (np.array(column, object)[rows] for column in (listing.labels, listing.splits))
    if not len(files):
        raise no_images(path, skipped, LAYOUTS if path.is_dir() else f"Paths start from {path.parent}.")
    classes = _classes(path, labels[parts == "train"])
    ids = {name: number for number, name in enumerate(classes)}
    numbers = np.array([ids.get(label, -1) for label in labels], np.int64)
    if len(strangers := np.flatnonzero(numbers < 0)):
        row = strangers[0]
        raise BenchError(
            f"The {parts[row]} split of {path} has the class {labels[row]!r} ({files.names[row]}), which "
            "the training split lacks. Correct its name, or give it training images."
        )
    whole = Split(files, numbers)
    splits = {part: whole[parts == part] for part in set(parts)}
    if "validation" in splits and "test" not in splits:
        splits["test"] = splits.pop("validation")
    test = splits.get("test")
    card = _card(path, classes, files[parts == "train"], len(test.labels) if test else 0)
    return Dataset(
        card, splits["train"], test, files_hash(classes, splits), skipped, splits.get("validation")
    )


def _classes(path: Path, labels: np.ndarray) -> tuple[str, ...]:
    classes = tuple(sorted(set(labels)))
    if len(classes) < 2:
        found = f"only of the class {classes[0]!r}" if classes else "of no class"
        raise BenchError(f"{path} has training images {found}, and two classes are needed. {LAYOUTS}")
    return classes


def _card(path: Path, classes: tuple[str, ...], train: ImageFiles, test_size: int) -> Card:
    side = int(np.clip(np.median(train.sizes.min(axis=1)), SMALLEST_SIDE, LARGEST_SIDE))
    stem = path.name if path.is_dir() else path.stem
    padded = side <= SMALL_IMAGE  # for a random crop, as CIFAR's images are
    return Card(
        name="own-" + (re.sub(r"[^a-z0-9]+", "-", stem.lower())[:32].strip("-") or "images"),
        title=printable(path.name),
        classes=classes,
        train_size=len(train),
        test_size=test_size,
        image_size=side,
        pad=side // 8 if padded else 0,
        flip=True,
        resize=side if padded else side * 8 // 7,
        crop="centre" if padded else "random",
        true_labels=False,
        path=path,
    )
