"""`bench.report`: the leaderboard, every table and every figure as a static site."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from bench.errors import BenchError, unwritable
from bench.paths import write_atomically
from bench.reports.curves import draw_curves
from bench.reports.figures import figure_names, save, sweep_of
from bench.reports.formats import page
from bench.reports.layout import Table
from bench.reports.leaderboard import boards
from bench.reports.results import load_results
from bench.reports.shrinking import Flags, command, flag_words, given, recorded_flags
from bench.reports.tables import build, select, table_names, with_shipped
from bench.sweeps.grid import load_sweep, sweep_names

SIGNATURE = b'<meta name="generator" content="noisybench">'


def report(output: str | Path = "results/site", sweeps: Iterable[str | Path] = (), **flags: Any) -> Path:
    """Write the site into the folder `output`, and return the path of its first page.

    `sweeps` are your own sweep files, whose tables it adds. `flags` are those of `bench.table` that
    shrink a sweep. Without any, each table and figure is also looked for in the shrunken runs there are.
    """
    folder, own = Path(output).expanduser(), load_results()
    index, results = folder / "index.html", with_shipped(own)
    pages: dict[str, dict[str, Any]] = {
        index.name: {"title": "Leaderboard", "tables": build("leaderboard", results, flags)}
    }
    pages["figures.html"] = {"title": "Figures"}
    for name in table_names()[1:]:
        pages[f"{name}.html"] = {"title": name, "tables": _tables(name, results, flags)}
    for number, path in enumerate(sweeps, 1):
        pages[f"sweep-{number}.html"] = {
            "title": Path(path).stem,
            "tables": _tables(str(path), results, flags),
        }
    links = {file: content["title"] for file, content in pages.items()}
    warnings = [f"Skipped the damaged record {name}." for name in own.attrs["damaged"]]
    try:
        if index.exists() and SIGNATURE not in index.read_bytes():
            raise BenchError(f"{index} is not a page that noisybench wrote. Choose another --output.")
        (folder / "images").mkdir(parents=True, exist_ok=True)
        pages[index.name]["curves"] = _curves(folder, select(own, flags))
        pages["figures.html"]["figures"] = list(_figures(folder, own, flags))
        for file, content in pages.items():
            write_atomically(
                folder / file, page(**content, links=links, here=file, warnings=warnings).encode()
            )
    except OSError as error:
        raise unwritable(folder, error) from None
    return index


def _versions(name: str, results: pd.DataFrame, flags: Flags) -> list[Flags]:
    """The flags that were given; or none, and then those that the sweep's records were made with."""
    if given(flags) or (name in table_names() and name not in sweep_names()):
        return [flags]
    sweep, versions = load_sweep(name), [flags]
    for _, runs in results.groupby("shipped"):
        versions += [found for found in recorded_flags(runs, sweep) if found][:1]
    return list({flag_words(version): version for version in versions}.values())


def _tables(name: str, results: pd.DataFrame, flags: Flags) -> list[Table]:
    """Those that have results come first."""
    tables = [table for version in _versions(name, results, flags) for table in build(name, results, version)]
    return sorted(tables, key=lambda table: not any(fact.get("n") for fact in table.facts))


def _curves(folder: Path, results: pd.DataFrame) -> dict[str, dict[str, str]]:
    """Each board's images, as file names and descriptions."""
    images: dict[str, dict[str, str]] = {}
    for number, board in enumerate(boards(results), 1):
        colours: dict[str, int] = {}
        for column, (noise, scores) in enumerate(board.columns.items(), 1):
            if svg := draw_curves(noise, list(scores.values()), colours):
                file = f"images/curves-{number}-{column}.svg"
                write_atomically(folder / file, svg)
                images.setdefault(board.title, {})[file] = f"Test accuracy by epoch under {noise}"
    return images


def _figures(folder: Path, results: pd.DataFrame, flags: Flags) -> Iterator[dict[str, str]]:
    versions = {sweep: _versions(sweep, results, flags) for sweep in set(map(sweep_of, figure_names()))}
    for name in figure_names():
        file = f"images/{name}.png"
        for version in versions[sweep_of(name)]:
            try:
                save(name, folder / file, version, results)
            except BenchError as error:
                entry = {"note": f"Not drawn. {error}"}
            else:
                entry = {"file": file, "note": command("figure", name, version)}
                break
        yield {"name": name, **entry}
