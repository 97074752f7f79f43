"""Reading files out of tar and zip archives. Nothing is ever extracted."""

import lzma
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

LARGEST_FILE = 500_000_000

Wanted = Callable[[str], object]  # of a file's name in the archive
Files = Iterator[tuple[str, bytes]]

_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, EOFError, OSError, zlib.error, lzma.LZMAError, RuntimeError),
    *(UnicodeDecodeError, IndexError),  # from zipfile, where a name is garbled or empty
)


class Unusable(Exception):
    """Why some files are not a copy of the dataset. The caller adds the path and the cure."""


def archive_files(path: Path, wanted: Wanted) -> Files:
    """The names and contents of the wanted files, in one pass."""
    with path.open("rb") as file:
        yield from (_zip_files if path.suffix.lower() == ".zip" else tar_files)(file, wanted)


def tar_files(file: BinaryIO, wanted: Wanted) -> Files:
    try:
        with tarfile.open(fileobj=file) as tar:
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]  # or it keeps a million headers
                start = posixpath.dirname(member.name) if member.issym() else ""
                _check(member.name, member.size, posixpath.join(start, member.linkname))
                if member.isfile() and wanted(name := posixpath.normpath(member.name)):
                    yield name, tar.extractfile(member).read()  # type: ignore[union-attr]
            while tar.fileobj.read(1 << 20):  # gzip checks its CRC only at the very end
                pass
    except _DAMAGE as error:
        raise Unusable("it is not a tar archive, or is damaged or cut short") from error


def _zip_files(file: BinaryIO, wanted: Wanted) -> Files:
    try:
        with zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                _check(member.filename, member.file_size)
                if not member.is_dir() and wanted(name := posixpath.normpath(member.filename)):
                    yield name, archive.read(member)
    except _DAMAGE as error:
        raise Unusable("it is not a zip archive, or is damaged or cut short") from error


def _check(name: str, size: int, link: str = "") -> None:
    for path in filter(None, (name, link)):
        if PureWindowsPath(path).anchor or posixpath.normpath(path.replace("\\", "/")).split("/")[0] == "..":
            raise Unusable(f"its entry {name!r} points outside the archive's folder")
    if size > LARGEST_FILE:
        raise Unusable(f"its entry {name!r} is over {LARGEST_FILE // 10**6} MB")
