"""One configuration: what a sweep trains for each seed, and what a table looks for. No torch here."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from bench.datasets.cards import card_names
from bench.errors import unknown
from bench.recipes import Values, default_protocol, method_names, plug_ins
from bench.settings import KEYWORDS

DEFAULTS = {"method": None, "dataset": "cifar10", "noise": "none", "protocol": None}

_methods, _datasets = cache(method_names), cache(card_names)


@dataclass(frozen=True)
class Cell:
    row: str
    column: str
    method: str  # a name, or a file's path
    dataset: str  # a name, or the path of a user's own data
    noise: str
    stated_protocol: str | None
    settings: Values

    @property
    def label(self) -> str:
        return " / ".join(filter(None, (self.row, self.column)))

    @property
    def method_name(self) -> str:
        """As records have it."""
        return Path(self.method).name if self.method.endswith(".py") else self.method

    @property
    def plug_in(self) -> bool:
        return self.method not in _methods()

    @property
    def own_data(self) -> bool:
        return self.dataset not in _datasets()

    @property
    def protocol(self) -> str:
        return self.stated_protocol or self._default_protocol

    @property
    def _default_protocol(self) -> str:
        return default_protocol(bool(self.own_data), bool(self.plug_in))

    def request(self, seed: int) -> Values:
        """The keyword arguments of `resolve`."""
        names = ("dataset", "noise", "protocol", "settings")
        return {name: getattr(self, name) for name in names} | {"seed": seed}

    def command(self, seed: int) -> str:
        """The shell command that trains this cell alone."""
        words = ["bench", "run"]
        for name, default in (DEFAULTS | {"protocol": self._default_protocol}).items():
            if getattr(self, name) != default:
                words += [f"--{name}", getattr(self, name)]
        words += ["--seed", str(seed)]
        return shlex.join(words + setting_words(self.settings))


def locate_method(method: str, folder: Path) -> str:
    """A known name, or the absolute path of a file as seen from `folder`. A table needs no such file."""
    if method.endswith(".py"):
        return absolute(method, folder)
    if method not in _methods() and method not in plug_ins():
        raise unknown("method", method, [*_methods(), *plug_ins()], "`bench list methods` shows them all.")
    return method


def locate_dataset(dataset: str, folder: Path) -> str:
    """The same for a dataset. One bare word that names nothing is taken for a misspelt name."""
    if dataset in _datasets():
        return dataset
    path = absolute(dataset, folder)
    if dataset and (os.path.lexists(path) or Path(dataset).suffix or Path(dataset).name != dataset):
        return path
    hint = "`bench list datasets` shows them all; your own data goes by its path."
    raise unknown("dataset", dataset, _datasets(), hint)


def setting_words(settings: Mapping[str, Any]) -> list[str]:
    """The flags that ask for these settings."""
    words = []
    for key, value in settings.items():
        text = setting_text(value)
        words += [flag(KEYWORDS[key]), text] if key in KEYWORDS else ["--set", f"{key}={text}"]
    return words


def flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")


def setting_text(value: Any) -> str:
    """A value as `--set` takes it."""
    if isinstance(value, list | tuple):
        return ",".join(map(setting_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def absolute(path: str, folder: Path) -> str:
    return os.path.normpath(folder.absolute() / os.path.expanduser(path))  # noqa: PTH111 (it never raises)
