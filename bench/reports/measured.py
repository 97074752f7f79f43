"""The results that ship with noisybench: `results/measured/DATASET-PROTOCOL/METHOD.jsonl`, a line a run.

They are no records. Only tables read them, so they never stand in for a run.
"""

import json
from collections import defaultdict
from pathlib import Path

import pandas as pd

from bench.errors import BenchError, unwritable
from bench.paths import shipped, write_atomically
from bench.reports.matching import cell_of
from bench.reports.results import Run, as_frame, row_of
from bench.runs import bundle
from bench.runs.record import Json, Record

CONTEXT = ("format", "started", "complete_data", "hardware", "commit", "versions")


def load_shipped(folder: str | Path | None = None) -> pd.DataFrame:
    """The shipped results, with the columns of `load_results`. They have no `run_dir`."""
    root = Path(folder) if folder else shipped("results") / "measured"
    rows = []
    for path in sorted(root.glob("*/*.jsonl")):
        try:
            rows += [
                row_of(line["run_id"], line["config"], line.get("summary"), line.get("failure"))
                | {"shipped": True}
                for line in _read(path)
            ]
        except (ValueError, LookupError, TypeError):
            raise _damaged(path) from None
    return as_frame(rows)


def can_ship(run: Run) -> bool:
    """Whether the run has ended, and anyone could train it again from its command alone."""
    cell = cell_of(run)
    return run.state != "unfinished" and run.complete_data and not (cell.plug_in or cell.own_data)


def ship(runs: list[Run], folder: Path) -> int:
    """Add the runs to the files in `folder`. Each replaces any older one of the same cell and seed.

    Returns how many of them the files then hold.
    """
    files, kept = defaultdict(list), set()
    for run in runs:
        files[folder / f"{run.dataset}-{run.protocol}" / f"{run.method}.jsonl"].append(_line(run))
    try:
        for path, new in files.items():
            lines = sorted([*_read(path), *new], key=lambda line: line["config"]["started"])
            latest = {_experiment(line["config"]): line for line in lines}
            kept |= {line["run_id"] for line in latest.values()}
            text = "".join(json.dumps(latest[key], separators=(",", ":")) + "\n" for key in sorted(latest))
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, text.encode())
    except OSError as error:
        raise unwritable(folder, error) from None
    return sum(run.run_id in kept for run in runs)


def _line(run: Run) -> Json:
    record = Record(Path(run.run_dir))
    config = record.read("config.json") or {}
    kept = {key: config.get(key) for key in (*bundle.IDENTITY, *CONTEXT)}
    kept["recipe"] = {key: value for key, value in config["recipe"].items() if key != "sources"}
    summary = {key: value for key, value in bundle.summary(record).items() if key != "run_id"}
    command = f"OMP_NUM_THREADS={run.threads} {cell_of(run).command(run.seed)} --precision {run.precision}"
    end = {"summary": summary} if summary else {"failure": {"cause": run.failure}}
    return {"run_id": run.run_id, "command": command, **end, "config": kept}


def _experiment(config: Json) -> tuple[str, str, int]:
    return json.dumps(config["recipe"]["changes"], sort_keys=True), config["noise"], config["seed"]


def _read(path: Path) -> list[Json]:
    try:
        return [json.loads(line) for line in path.read_bytes().splitlines()]
    except FileNotFoundError:
        return []
    except ValueError:
        raise _damaged(path) from None


def _damaged(path: Path) -> BenchError:
    return BenchError(f"{path} is damaged. Restore it from git, or install noisybench again.")
