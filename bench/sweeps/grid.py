"""Sweep files: a grid of named rows and columns, with one configuration in each cell. No torch here."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from bench.datasets.noise import noise_name
from bench.errors import BenchError, unknown
from bench.paths import shipped
from bench.recipes import Values, method_names
from bench.settings import flag_settings
from bench.sweeps.cell import DEFAULTS, Cell, locate_dataset, locate_method, setting_text
from bench.sweeps.forms import Form, read_form


@dataclass(frozen=True)
class Sweep:
    name: str
    title: str
    seeds: list[int]
    rows: list[str]
    columns: list[str]
    cells: list[Cell]  # row by row, without those that the file skips
    measure: str = "acc_last"  # the key of summary.json that its table shows

    def shrunk(
        self,
        dataset: str | None = None,
        protocol: str | None = None,
        backbone: str | None = None,
        epochs: int | None = None,
        train_size: int | None = None,
        seeds: Sequence[int] | None = None,
        settings: Mapping[str, Any] | None = None,
    ) -> Self:
        """The sweep with these laid over every cell."""
        if dataset is not None:
            dataset = locate_dataset(str(dataset), Path())
        extra = flag_settings(backbone=backbone, epochs=epochs, train_size=train_size, settings=settings)
        cells = [
            replace(
                cell,
                dataset=dataset or cell.dataset,
                stated_protocol=protocol or cell.stated_protocol,
                settings=cell.settings | extra,
            )
            for cell in self.cells
        ]
        return replace(self, cells=cells, seeds=_seeds(seeds or self.seeds))


class _Choices(Form):
    method: str | None = None
    dataset: str | None = None
    noise: str | None = None
    protocol: str | None = None
    set: dict[str, Any] = Field(default_factory=dict)

    def values(self) -> Values:
        """Names and settings in one flat table; a setting's key has a dot."""
        names = {name: getattr(self, name) for name in DEFAULTS if getattr(self, name) is not None}
        return names | _dotted(self.set)


class _Line(_Choices):
    name: str = ""
    vary: dict[str, Any] = Field(default_factory=dict)


class _Override(_Choices):
    row: str | None = None
    column: str | None = None
    skip: bool = False


class _File(_Choices):
    title: str = ""
    seeds: list[int] = Field(default=[0], min_length=1)
    measure: str = "acc_last"
    rows: list[_Line] = Field(default=[_Line()], min_length=1)
    columns: list[_Line] = Field(default=[_Line()], min_length=1)
    cells: list[_Override] = Field(default_factory=list)


def sweep_names() -> list[str]:
    return sorted(path.stem for path in shipped("sweeps").glob("*.toml"))


def load_sweep(name_or_path: str | Path) -> Sweep:
    """A shipped sweep by its name, or a sweep file. Paths in a file start from its folder."""
    is_shipped = name_or_path in sweep_names()
    path = shipped("sweeps") / f"{name_or_path}.toml" if is_shipped else Path(name_or_path).expanduser()
    if not path.suffix and not path.is_file():
        raise unknown("sweep", str(name_or_path), sweep_names(), "`bench list sweeps` shows them all.")
    file = read_form(path, _File)
    try:
        rows, columns = _expand(file.rows, "row"), _expand(file.columns, "column")
        cells, seeds = _located(list(_cells(file, rows, columns)), path.parent), _seeds(file.seeds)
    except BenchError as error:
        raise BenchError(f"{path}: {error}") from None
    return Sweep(path.stem, file.title or path.stem, seeds, list(rows), list(columns), cells, file.measure)


def _expand(lines: list[_Line], kind: str) -> dict[str, Values]:
    """Each row's or column's values by its name. One with `vary` stands for every combination."""
    expanded: dict[str, Values] = {}
    for line in lines:
        varied = _dotted(line.vary)
        if varied.get("method") == "all":
            varied["method"] = method_names()
        for key, options in varied.items():
            if not isinstance(options, list) or not options:
                raise BenchError(f"vary needs a list of values for {key}, as in {key} = [0.1, 0.3].")
        for combination in itertools.product(*varied.values()):
            chosen = dict(zip(varied, combination, strict=True))
            parts = [
                setting_text(value) if key in DEFAULTS else f"{key.rpartition('.')[2]}={setting_text(value)}"
                for key, value in chosen.items()
            ]
            name = ", ".join(filter(None, (line.name, *parts)))
            if name in expanded:
                raise BenchError(f"Two {kind}s are named {name!r}: give each its own name.")
            expanded[name] = line.values() | chosen
    return expanded


def _cells(file: _File, rows: dict[str, Values], columns: dict[str, Values]) -> Iterator[Cell]:
    for override in file.cells:
        for kind, name, names in (("row", override.row, rows), ("column", override.column, columns)):
            if name is not None and name not in names:
                raise unknown(kind, name, names)
    for row, column in itertools.product(rows, columns):
        overrides = [o for o in file.cells if o.row in (None, row) and o.column in (None, column)]
        if any(override.skip for override in overrides):
            continue
        values = DEFAULTS | file.values() | rows[row] | columns[column]
        for override in overrides:
            values |= override.values()
        if values["method"] is None:
            raise BenchError(f'Row {row!r} has no method: add one, as in method = "carol".')
        protocol = values.pop("protocol")
        method, dataset, noise = (str(values.pop(name)) for name in ("method", "dataset", "noise"))
        yield Cell(row, column, method, dataset, noise_name(noise), protocol and str(protocol), values)


def _located(cells: list[Cell], folder: Path) -> list[Cell]:
    method, dataset = cache(locate_method), cache(locate_dataset)
    cells = [replace(c, method=method(c.method, folder), dataset=dataset(c.dataset, folder)) for c in cells]
    files = {cell.method_name: cell.method for cell in cells}
    for cell in cells:
        if (other := files[cell.method_name]) != cell.method:
            raise BenchError(f"Records can't tell {cell.method} from {other}: rename one.")
    return cells


def _seeds(seeds: Sequence[int]) -> list[int]:
    if not all(0 <= seed < 2**32 for seed in seeds):
        raise BenchError(f"The seeds can't be {list(seeds)}: each must be from 0 to {2**32 - 1}.")
    return list(dict.fromkeys(seeds))


def _dotted(table: Mapping[str, Any], prefix: str = "") -> Values:
    """TOML reads an unquoted `train.lr` as a nested table; here it is the same as `"train.lr"`."""
    flat: Values = {}
    for key, value in table.items():
        flat |= _dotted(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
