"""A run's folder. docs/records.md describes its files. Nothing here imports torch."""

import io
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from bench.errors import BenchError
from bench.paths import results_dir, write_atomically

FORMAT = 1

Json = dict[str, Any]


class Record:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def read(self, name: str) -> Json | None:
        """One of the record's JSON files, or None if it has not been written."""
        path = self.folder / name
        try:
            content = json.loads(path.read_bytes())
        except FileNotFoundError:
            return None
        except ValueError:
            content = None
        if not isinstance(content, dict):
            raise BenchError(f"{path} is damaged. Move {self.folder} away to train this run again.")
        return content

    def summary(self) -> Json | None:
        """The result, if the run is finished."""
        summary = self.read("summary.json")
        return summary and summary | {"run_dir": str(self.folder)}  # the folder may have been moved

    def metrics(self) -> list[Json]:
        """The whole lines of `metrics.jsonl`; the trainer may be in the middle of another."""
        path = self.folder / "metrics.jsonl"
        try:
            return [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]
        except (OSError, ValueError):
            raise BenchError(f"{path} is missing or damaged") from None

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold the run for this process. The operating system frees the lock of one that dies."""
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder / ".lock", timeout=1)  # `bench status` takes it for an instant
        try:
            lock.acquire()
        except Timeout:
            raise BenchError(
                f"Another process is training {self.folder.name}. Wait for it, or stop it and run this again."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def begin(self, config: Json) -> None:
        """Start or resume: clear what an earlier attempt left, and keep its config if it made progress."""
        for leftover in (*self.folder.rglob(".*.partial"), self.folder / "failure.json"):
            leftover.unlink(missing_ok=True)
        if not all((self.folder / name).exists() for name in ("config.json", "checkpoint.pt")):
            self.write_json(
                "config.json", {"format": FORMAT, "started": datetime.now(UTC).isoformat(), **config}
            )

    def write(self, name: str, content: bytes | memoryview) -> None:
        write_atomically(self.folder / name, content)

    def write_json(self, name: str, content: Json) -> None:
        self.write(name, (json.dumps(content, indent=2) + "\n").encode())

    def reset_metrics(self, rows: list[Json]) -> None:
        """Drop the epochs that a killed process recorded after its last checkpoint."""
        self.write("metrics.jsonl", "".join(json.dumps(row) + "\n" for row in rows).encode())

    def append_metrics(self, row: Json) -> None:
        with (self.folder / "metrics.jsonl").open("a") as file:
            file.write(json.dumps(row) + "\n")

    def add_trace(self, epoch: int, columns: Mapping[str, Any]) -> None:
        (self.folder / "traces").mkdir(exist_ok=True)
        self._write_table(f"traces/{epoch:06}.parquet", columns)

    def finish(self, model: bytes, samples: Mapping[str, Any], measured: Json) -> Json:
        """Write the results, the summary last of all, and only then drop what resuming needs."""
        import pyarrow.parquet as pq

        self.write("model.safetensors", model)
        self._write_table("samples.parquet", samples)
        if traces := sorted(self.folder.glob("traces/*.parquet")):
            self._write_table("traces.parquet", pq.read_table(traces))
        summary = {"run_id": self.folder.name, "run_dir": str(self.folder), **measured}
        self.write_json("summary.json", summary)
        (self.folder / "checkpoint.pt").unlink(missing_ok=True)
        shutil.rmtree(self.folder / "traces", ignore_errors=True)
        return summary

    def _write_table(self, name: str, columns: Any) -> None:
        import pyarrow as pa
        import pyarrow.parquet as pq

        buffer = io.BytesIO()
        pq.write_table(pa.table(columns), buffer, compression="zstd")
        self.write(name, buffer.getbuffer())


def find_finished(run: str | Path) -> Record:
    """The record with this folder or id, if it has its weights and samples."""
    folder = Path(run).expanduser()
    record = Record(folder.absolute() if os.access(folder / "config.json", os.F_OK) else results_dir() / run)
    if not os.access(record.folder / "config.json", os.F_OK):
        raise BenchError(f"{run} is no run. Give a run's folder, or the name of one in {results_dir()}.")
    if not (summary := record.summary()):
        raise BenchError(f"{record.folder.name} is not finished. Its `bench run` command resumes it.")
    if source := summary.get("pulled_from"):
        raise BenchError(
            f"{record.folder.name} was pulled from {source}, without its weights and samples. "
            "Copy its folder from the machine that trained it."
        )
    return record
