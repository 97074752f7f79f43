"""A process of the local queue: it imports torch once, then trains each task that arrives on stdin."""

import json
import os
import sys
from pathlib import Path

from bench.errors import BenchError
from bench.sweeps.task import Signals, Task, attempt


def main() -> None:
    """Each line is a task. Each answer says whether this process can take another."""
    signals = Signals()
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    for line in sys.stdin:
        task = Task(**json.loads(line))
        with Path(task.submission, task.log).open("ab") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        stop = attempt(task, signals)
        # An unforeseen error may have left the GPU's context unusable.
        if signals.received or not (stop is None or isinstance(stop, BenchError)):
            print("last", file=answers)
            return
        print("next", file=answers)


if __name__ == "__main__":
    main()
