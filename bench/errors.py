"""The errors that users see: one short message with the cause and the cure."""

from collections.abc import Iterable
from difflib import SequenceMatcher
from pathlib import Path


class BenchError(Exception):
    """Something the user can put right. The command line prints it without a traceback."""


class Diverged(BenchError):
    """The loss or the predictions stopped being usable numbers; the run has no result."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run. The same call resumes it."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def unknown(kind: str, name: str, valid: Iterable[str], hint: str = "") -> BenchError:
    """The error for a name that does not exist, with the nearest one that does."""
    nearest = max(sorted(valid), key=lambda option: SequenceMatcher(None, name.lower(), option).ratio())
    return BenchError(f"Unknown {kind} {name!r}. Did you mean {nearest!r}? {hint}".rstrip())


def unwritable(path: Path, error: OSError) -> BenchError:
    """The error for an output that the user named."""
    return BenchError(f"Can't write {path}: {error.strerror}. Name another output.")
