"""Downloads, which are not used until their size and checksum are known to be right."""

import hashlib
import io
import sys
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from typing import BinaryIO
from urllib.parse import urlsplit
from urllib.request import urlopen

from tqdm import tqdm

from bench.datasets.cache import in_units, require_space
from bench.datasets.cards import Remote
from bench.errors import BenchError
from bench.paths import replacing

TIMEOUT = 30.0  # seconds of silence after which a mirror is given up


def download(remote: Remote, dataset: str) -> bytes:
    """The file's content, from the first mirror that serves it intact."""
    _from_any_mirror(remote, dataset, content := io.BytesIO(), lambda size: None)
    return content.getvalue()


def download_into(folder: Path, remote: Remote, dataset: str) -> None:
    """Stream the file to disk, unless it is there. The caller is the folder's only writer."""
    if not (path := folder / remote.file).exists():
        with replacing(path) as file:
            _from_any_mirror(remote, dataset, file, lambda size: require_space(folder, size, remote.file))


def _from_any_mirror(remote: Remote, dataset: str, file: BinaryIO, admit: Callable[[int], None]) -> None:
    failures = []
    for mirror in remote.mirrors:
        file.seek(0)
        file.truncate()
        try:
            return _copy(mirror + remote.file, remote, file, admit)
        except (OSError, HTTPException) as error:
            failures.append(f"{urlsplit(mirror).netloc}: {getattr(error, 'reason', error)}")
    raise BenchError(
        f"Could not download {remote.file} ({'; '.join(failures)}). Get it on another machine and run "
        f"`bench data import {dataset} PATH`, or use `--dataset digits`, which needs no network."
    )


def _copy(url: str, remote: Remote, file: BinaryIO, admit: Callable[[int], None]) -> None:
    digest, received = hashlib.sha256(), 0
    with urlopen(url, timeout=TIMEOUT) as response:
        if not (size := remote.size or response.length):
            raise OSError("the server does not say how large the file is")
        admit(size)
        print(f"Downloading {url} ({in_units(size)})", file=sys.stderr, flush=True)
        with tqdm(total=size, unit="B", unit_scale=True, leave=False, disable=None) as bar:
            while received <= size and (chunk := response.read(1 << 16)):
                file.write(chunk)
                digest.update(chunk)
                received += len(chunk)
                bar.update(len(chunk))
    if received != size:
        raise OSError(f"got {received:,} bytes, not {size:,}")
    if remote.sha256 not in (None, digest.hexdigest()):
        raise OSError("wrong checksum")
