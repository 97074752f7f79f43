"""CSV that a spreadsheet opens with users' text still text."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from bench.errors import BenchError, unwritable
from bench.paths import write_atomically


def as_cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula; a leading apostrophe stops it."""
    if isinstance(value, str):
        value = value.replace("\r", " ")
        return f"'{value}" if re.match(r"\s*[=+\-@]", value) else value
    return round(value, 4) if isinstance(value, float) else value


def as_csv(frame: pd.DataFrame) -> str:
    return frame.map(as_cell).to_csv(index=False, lineterminator="\n")


def check_output(path: Path, columns: list[str]) -> None:
    """Before the work starts: the file must be new or an earlier result, so that nothing is lost."""
    if not path.parent.is_dir():
        raise BenchError(f"There is no folder {path.parent}. Create it, or name another output.")
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            header = file.readline(1000).strip()
    except FileNotFoundError:
        return
    except OSError as error:
        raise unwritable(path, error) from None
    if header not in ("", ",".join(columns)):
        raise BenchError(f"{path} exists, and this command did not write it. Name another output.")


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    """With a byte-order mark, without which Excel misreads accents."""
    try:
        write_atomically(path, as_csv(frame).encode("utf-8-sig"))
    except OSError as error:
        raise unwritable(path, error) from None
