"""Read `methods/*.toml` and choose the settings for one method, dataset, noise and protocol.

Settings are flat here, with the keys that `--set` takes: `train.lr`, `method.tau`.
"""

import math
import operator
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from typing import Any

from bench.datasets.cards import Card, card_names, load_card
from bench.datasets.noise import Noise, parse_noise
from bench.errors import BenchError, unknown
from bench.paths import shipped
from bench.settings import SMALL_IMAGE

SECTIONS = ("data", "train", "frozen", "method")
FASTEST_DECAY = 0.9
CLASS_DEPENDENT = ("asym", "pair")
PLUG_IN_GROUP = "noisybench.methods"
PROTOCOLS = {
    "paper": "each method's own published recipe, or the nearest one",
    "equal": "CE's backbone, optimiser and augmentation for every method, and the same compute",
    "small": "from scratch on a CPU in minutes: a small net on 5,000 images",
    "frozen": "a head on the cached features of a pretrained backbone; needs no GPU",
}

Values = dict[str, Any]


@dataclass(frozen=True)
class Layer:
    """Settings that are laid over earlier ones, and where they come from."""

    values: Values
    source: str = ""


@dataclass(frozen=True)
class Recipe:
    published: list[Layer]  # the paper's settings, from general to particular
    status: str  # "published", "borrowed" from another dataset or noise, or "adapted"
    short: list[Layer] = field(default_factory=list)  # a shorter run's settings, laid over those
    stranger: bool = False  # borrowed from a dataset of another kind, so CE's set-up is used
    substitutes: str = ""  # what stands in for operations on pixels


def method_names() -> list[str]:
    """The methods that ship."""
    return sorted(path.stem for path in shipped("methods").glob("*.toml"))


def plug_ins() -> dict[str, EntryPoint]:
    """The methods that other installed packages offer."""
    return {point.name: point for point in entry_points(group=PLUG_IN_GROUP)}


def default_protocol(own_data: bool, plug_in: bool) -> str:
    return "frozen" if own_data else "equal" if plug_in else "paper"


def read_recipe_file(method: str) -> Values:
    """A shipped method's file, laid over that of the method which it `extends`."""
    if method not in method_names():
        names = [*method_names(), *plug_ins()]
        raise unknown("method", method, names, "`bench list methods` shows them all.")
    file = read_toml(shipped("methods") / f"{method}.toml")
    return _merged(read_recipe_file(file.pop("extends")), file) if "extends" in file else file


def plug_in_recipe(path: Path) -> Values:
    """The file beside a plug-in, if there is one, laid over CE's or the one that it `extends`."""
    own = read_toml(path) if path.exists() else {}
    _check_case(own, path)
    base = read_recipe_file(own.pop("extends", "ce"))
    unpublished: Values = {"datasets": {name: {"published": []} for name in base["datasets"]}}
    return _merged(_merged(base, unpublished), own)


def read_toml(path: Path) -> Values:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise BenchError(f"{path} is not TOML in UTF-8: {error}.") from None


def choose(file: Values, card: Card, noise: Noise, protocol: str, size: int) -> Recipe:
    """A recipe file's settings for this dataset and noise, or else the nearest. `size` counts the samples."""
    if protocol not in PROTOCOLS:
        raise unknown("protocol", protocol, PROTOCOLS)
    lender = _nearest_dataset(card, [name for name in file["datasets"] if name in card_names()])
    table = file["datasets"][lender.name]
    layers = [Layer({"data.train_size": lender.train_size}), layer(file["base"]), layer(table)]
    if by_noise := table.get("noise"):
        layers.append(layer(by_noise[_nearest_noise(noise, [parse_noise(n, lender) for n in by_noise])]))
    exact = lender.name == card.name and noise.name in table.get("published", ())

    # methods/short/NAME.toml shortens every method's recipe, for the dataset or protocol of that name.
    for name in (protocol,) if protocol == "frozen" else (card.name, protocol):
        if (path := shipped("methods") / "short" / f"{name}.toml").exists():
            shared, own = read_toml(path), file.get("short", {}).get(name, {})
            source = "; ".join(filter(None, (shared["source"], own.get("source"))))
            short = [Layer(layer(shared).values | layer(own).values, source)]
            if "sizes" in shared:
                short.append(_resized(short[0].values, shared, own, size, len(card.classes)))
            return Recipe(layers, "adapted", short, substitutes=own.get("substitutes", ""))
    status = "adapted" if protocol == "equal" else "published" if exact else "borrowed"
    return Recipe(layers, status, stranger=_kind(lender) != _kind(card))


def shorten(before: Values, after: Values, schedules: Mapping[str, str]) -> Values:
    """The `schedules` (key: kind) of a run with settings `before`, shrunk to fit one with `after`."""
    epochs = min(after["train.epochs"] / before["train.epochs"], 1)
    steps = min(_steps(after) / _steps(before), 1)
    shrunk: Values = {}
    for key, kind in schedules.items():
        value = before[key]
        if kind == "decay":
            shrunk[key] = max(round(1 - (1 - value) / steps, 6), min(value, FASTEST_DECAY))
        else:
            rounding = math.ceil if kind == "duration" else math.floor
            shrunk[key] = min(rounding(round(value * epochs, 6)), after["train.epochs"] - 1)
    return shrunk


def layer(table: Mapping[str, Any]) -> Layer:
    values = {f"{name}.{key}": value for name in SECTIONS for key, value in table.get(name, {}).items()}
    return Layer(values, table.get("source", ""))


def _check_case(table: Values, path: Path) -> None:
    """A table called `Base` or `Train` would be passed over in silence."""
    for key, value in table.items():
        if key != key.lower():
            raise BenchError(f"{path}: {key!r} must be in lower case, as {key.lower()!r}.")
        if isinstance(value, dict) and key not in SECTIONS:
            _check_case(value, path)


def _resized(values: Values, shared: Values, own: Values, size: int, classes: int) -> Layer:
    """The method's own epochs and learning rate, scaled for the number of samples and of classes."""
    tier = next(tier for tier in shared["sizes"] if size <= tier.get("up_to", math.inf))
    large = layer(own.get("large", {})).values if tier.get("large") else {}
    values = values | large
    rate = min(
        max(classes / shared["classes"]["from"], 1), shared["classes"]["up_to"] / shared["classes"]["from"]
    )
    scaled = {"train.epochs": round(values["train.epochs"] * tier["length"])}
    return Layer(layer(tier).values | large | scaled | {"train.lr": round(values["train.lr"] * rate, 9)})


def _steps(values: Values) -> int:
    return values["train.epochs"] * math.ceil(values["data.train_size"] / values["train.batch_size"])


def _merged(base: Values, over: Values) -> Values:
    both = {key for key in over if isinstance(over[key], dict) and isinstance(base.get(key), dict)}
    return base | over | {key: _merged(base[key], over[key]) for key in both}


def _kind(card: Card) -> tuple[bool, bool]:
    """Large images take a pretrained backbone, unless they are scored on ImageNet, which it has seen."""
    return card.image_size > SMALL_IMAGE, card.ilsvrc_size > 0


def _nearest_dataset(card: Card, names: list[str]) -> Card:
    def distance(other: Card) -> tuple[int, ...]:
        classes = abs(len(other.classes) - len(card.classes))
        return other.name != card.name, *map(operator.ne, _kind(other), _kind(card)), classes

    return min(map(load_card, names), key=distance)


def _nearest_noise(noise: Noise, options: list[Noise]) -> str:
    """Class-dependent noise takes settings for such noise. Then the nearest rate wins, then the same kind."""

    def distance(other: Noise) -> tuple[bool, bool, float, bool]:
        family = other.kind.startswith(CLASS_DEPENDENT) != noise.kind.startswith(CLASS_DEPENDENT)
        return other != noise, family, round(abs(other.rate - noise.rate), 6), other.kind != noise.kind

    return min(options, key=distance).name
