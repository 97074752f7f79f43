"""Label noise: its names, and the labels that each gives as a pure function of data, name and seed."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING

import numpy as np

from bench.datasets.cards import Card
from bench.datasets.human import human_labels
from bench.datasets.parallel import in_threads
from bench.errors import BenchError, unknown
from bench.seeding import stream

if TYPE_CHECKING:  # recipes, and so reports, need the names of noises but no images
    from bench.datasets.dataset import Dataset, Split
    from bench.datasets.files import Images

THUMBNAIL = 32  # the side at which `inst` noise sees an image file

NOISES = {
    "none": "the dataset's own labels",
    "symN": "N% get a label drawn from all classes, the true one included",
    "symxN": "N% get a label drawn from the other classes",
    "asymN": "N% move to a similar class, if theirs has one (cat to dog, dog to cat, deer to horse, ...)",
    "asym-onewayN": "as asymN, but no two classes swap (cat to dog, never dog to cat)",
    "asym-blockN": "N% move to the next class in a block of five consecutive ids (CIFAR-100)",
    "pairN": "N% move to the next class",
    "instN": "about N% move to a class that depends on the image's pixels",
    "human-worst": "CIFAR-10N: a wrong label wherever one of three annotators gave one (40.2% wrong)",
    "human-aggregate": "CIFAR-10N: the majority vote of three annotators (9.0% wrong)",
    "human-random1": "CIFAR-10N: each image's first annotator (17.2% wrong)",
    "human-random2": "CIFAR-10N: each image's second annotator (18.1% wrong)",
    "human-random3": "CIFAR-10N: each image's third annotator (17.6% wrong)",
    "human-fine": "CIFAR-100N: one annotator for each image (40.2% wrong)",
}


@dataclass(frozen=True)
class Noise:
    """A noise by its canonical name. `rate` is a fraction: N/100, or a human set's share of wrong labels."""

    name: str
    kind: str
    rate: float


def noise_name(noise: str) -> str:
    """As records have it: "Sym50.0" is "sym50"."""
    return re.sub(r"\d*\.?\d+$", lambda rate: f"{Decimal(rate[0]).normalize():f}", noise.strip().lower())


def parse_noise(name: str, card: Card) -> Noise:
    """The noise that `name` stands for on this dataset."""
    text = name.strip().lower()
    rated = re.fullmatch(r"(.*?[a-z])(-?\d*\.?\d+)", text)
    if rated and f"{rated[1]}N" in NOISES:
        _require(f"{rated[1]}N", card)
        return _with_rate(rated[1], Decimal(rated[2]))
    if text not in NOISES:
        number = re.search(r"(?<![\d.])(100|[1-9]\d?)(?!\d)", text)
        valid = [option.replace("N", number[0] if number else "40") for option in NOISES]
        raise unknown("noise", name, valid, "`bench list noise` shows them all.")
    _require(text, card)
    if text == "none":
        return Noise("none", "none", 0.0)
    return Noise(text, "human", card.human_sets[text].wrong / card.train_size)


def noisy_labels(dataset: "Dataset", noise: Noise, seed: int) -> np.ndarray:
    """The labels of the whole training split under `noise`, as a new array."""
    card, clean = dataset.card, dataset.train.labels
    if noise.kind == "human":
        return human_labels(card, noise.name, clean)
    if noise.rate == 0:
        return clean.copy()
    rng, classes = stream(seed, "noise", noise.name), len(card.classes)
    if noise.kind == "inst":
        return _instance_dependent(dataset.train, classes, noise.rate, rng)
    picked = rng.permutation(len(clean))[: round(noise.rate * len(clean))]
    labels = clean.copy()
    if noise.kind == "sym":
        labels[picked] = rng.integers(classes, size=len(picked))
    elif noise.kind == "symx":
        labels[picked] = (clean[picked] + rng.integers(1, classes, size=len(picked))) % classes
    else:
        moves = _class_maps(card)[noise.kind]
        ids = {name: number for number, name in enumerate(card.classes)}
        targets = np.array([ids[moves.get(name, name)] for name in card.classes])
        labels[picked] = targets[clean[picked]]
    return labels


def _require(noise: str, card: Card) -> None:
    """Refuse a key of `NOISES` that the dataset does not have."""
    has = {"none", "symN", "symxN", "instN", *(f"{kind}N" for kind in _class_maps(card)), *card.human_sets}
    if noise not in has:
        options = ", ".join(option for option in NOISES if option in has)
        raise BenchError(f"{card.name} has no {noise} noise. It has {options}.")


def _with_rate(kind: str, percent: Decimal) -> Noise:
    def named(percent: Decimal) -> str:
        return noise_name(f"{kind}{abs(percent):f}")

    if not 0 <= percent <= 100:
        raise BenchError(f"The rate of {kind}N is a percentage from 0 to 100, as in {kind}40, not {percent}.")
    if 0 < percent < 1:
        raise BenchError(
            f"The rate of {kind}N is a percentage, so {named(percent)} would touch under 1% of the labels. "
            f"Did you mean {named(percent * 100)!r}?"
        )
    return Noise(named(percent), kind, float(percent / 100))


def _class_maps(card: Card) -> dict[str, dict[str, str]]:
    """For each kind of noise that moves a class to one other: the wrong class by the true one."""

    def rotate(*groups: tuple[str, ...]) -> dict[str, str]:
        return {name: group[(i + 1) % len(group)] for group in groups for i, name in enumerate(group)}

    maps = {"pair": rotate(card.classes), **card.confusions}
    if card.super_classes:
        maps["asym"] = rotate(*card.super_classes.values())
        maps["asym-block"] = rotate(*(card.classes[i : i + 5] for i in range(0, len(card.classes), 5)))
    return maps


def _instance_dependent(train: "Split", classes: int, rate: float, rng: np.random.Generator) -> np.ndarray:
    """The noise of Xia et al., Part-dependent Label Noise (NeurIPS 2020), on pixels from 0 to 255."""
    from scipy.stats import truncnorm

    count, spread = len(train.labels), 0.1
    chances = truncnorm.ppf(rng.random(count), -rate / spread, (1 - rate) / spread, loc=rate, scale=spread)
    flipped = rng.random(count) < chances
    labels = train.labels.copy()
    for true in range(classes):
        rows = np.flatnonzero(flipped & (train.labels == true))
        pixels = _flat_pixels(train.images[rows])
        scores = pixels @ rng.standard_normal((pixels.shape[1], classes))
        scores[:, true] = -np.inf
        labels[rows] = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)  # a draw from the softmax
    return labels


def _flat_pixels(images: "Images") -> np.ndarray:
    if not isinstance(images, np.ndarray):
        files, size = images, (THUMBNAIL, THUMBNAIL)
        thumbnails = in_threads(
            lambda row: np.asarray(files.open(row, THUMBNAIL).resize(size)), range(len(files))
        )
        images = np.array(list(thumbnails), np.uint8).reshape(-1, *size, 3)
    return images.reshape(len(images), math.prod(images.shape[1:]))
