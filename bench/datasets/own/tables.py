"""A CSV, TSV or Parquet table with a path and a label in each row, and perhaps a split."""

import csv
import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TextIO

from bench.datasets.own.listing import SPLITS, Listing
from bench.errors import BenchError

PARQUET = (".parquet", ".pq")
TABLES = (".csv", ".tsv", ".txt", *PARQUET)
HEADER_LINES = 50  # a title and notes may come first
# What each column may be called, in lower case and without spaces or punctuation. The role's own name wins.
COLUMNS = {
    "path": ("path", "filepath", "imagepath", "imgpath", "file", "filename", "image", "imagename", "img"),
    "label": ("label", "labels", "class", "classname", "category", "target"),
    "split": ("split",),
}

Row = tuple[str, Sequence[str]]  # where it is in the table, and its path, label and split if it has one


def list_table(table: Path) -> Listing:
    """Paths are absolute, or relative to the table's folder."""
    listing, folder = Listing(), str(table.parent)
    rows = _parquet_rows if table.suffix.lower() in PARQUET else _text_rows
    try:
        for where, cells in rows(table):
            name, label, split = (cell.strip() for cell in (*cells, "train")[:3])
            if not name:
                listing.skipped += [(where, "without a path")] if label else []
            elif not label:
                listing.skipped.append((name, "without a label"))
            elif split.lower() not in SPLITS:
                raise BenchError(f"{table}, {where}: the split is {split!r}. Make it train, val or test.")
            else:
                path = os.path.join(folder, os.path.expanduser(name.replace("\\", "/")))  # noqa: PTH111, PTH118
                listing.add(path, name, label, SPLITS[split.lower()])
    except OSError as error:
        raise BenchError(f"Can't read {table}: {error.strerror}.") from None
    if not listing.paths and not listing.skipped:
        raise BenchError(f"{table} has no rows below its header.")
    return listing


def _text_rows(table: Path) -> Iterator[Row]:
    try:
        with table.open(encoding="utf-8-sig", newline="") as file:
            line, delimiter, header = _find_header(file, table)
            columns = _columns(header, table)
            reader, start = csv.reader(file, delimiter=delimiter, skipinitialspace=True), line + 1
            for cells in reader:
                where, start = f"line {start}", line + reader.line_num + 1
                if "".join(cells[len(header) :]).strip():
                    raise BenchError(
                        f"{table}, {where}: there are {len(cells)} cells, and the header has {len(header)}. "
                        f"Put quotes around a value that holds {delimiter!r}."
                    )
                wanted = [cells[column] if column < len(cells) else "" for column in columns]
                if any("\n" in cell.strip() or "\r" in cell.strip() for cell in wanted):
                    raise BenchError(f"{table}, {where}: a path or label runs over lines. Close its quote.")
                if cells != header:  # as where two tables were joined
                    yield where, wanted
    except UnicodeDecodeError:
        raise BenchError(f'{table} is not text in UTF-8. In a spreadsheet, save it as "CSV UTF-8".') from None
    except csv.Error as error:
        raise BenchError(
            f"{table} can't be read as CSV: {error}. Look for a quote that is not closed."
        ) from None


def _find_header(file: TextIO, table: Path) -> tuple[int, str, list[str]]:
    """The first line that names both columns, and the delimiter with which it does."""
    first = ""
    for number, line in enumerate(islice(file, HEADER_LINES), start=1):
        first = first or line.strip()
        for delimiter in ",;\t|":
            header = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            if _is_header(header):
                return number, delimiter, header
    raise _no_header(table, f"it starts with {first[:80]!r}" if first else "it is empty")


def _parquet_rows(table: Path) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(table)
        header = file.schema_arrow.names
        if not _is_header(header):
            raise _no_header(table, f"its columns are {', '.join(header)}")
        names, cells = [header[column] for column in _columns(header, table)], []
        for name in names:
            if pa.types.is_nested(kind := file.schema_arrow.field(name).type):
                raise BenchError(f"The column {name!r} of {table} holds {kind}. It must be text or numbers.")
            column = file.read([name])[name]
            cells.append([cell or "" for cell in column.cast(pa.large_string()).to_pylist()])
    except pa.ArrowException:
        raise BenchError(f"{table} is not a Parquet table of text, or is damaged or cut short.") from None
    return ((f"row {number}", row) for number, row in enumerate(zip(*cells, strict=True), start=1))


def _is_header(cells: Sequence[str]) -> bool:
    return bool(_matches(cells, "path") and _matches(cells, "label"))


def _matches(header: Sequence[str], role: str) -> list[int]:
    plain = [re.sub(r"[\W_]", "", name.lower()) for name in header]
    accepted = (role,) if role in plain else COLUMNS[role]
    return [column for column, name in enumerate(plain) if name in accepted]


def _columns(header: Sequence[str], table: Path) -> list[int]:
    """Where the path, the label and any split are."""
    columns = []
    for role in COLUMNS:
        if len(found := _matches(header, role)) > 1:
            names = " or ".join(repr(header[column]) for column in found)
            raise BenchError(f"In {table}, the {role} could be {names}. Call one column {role!r}.")
        columns += found
    return columns


def _no_header(table: Path, found: str) -> BenchError:
    return BenchError(f"{table} needs a header that names the columns 'path' and 'label', and {found}.")
