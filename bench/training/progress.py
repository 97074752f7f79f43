"""Progress on stderr: a bar with the time left on a terminal, plain lines in a log."""

import sys
import time
from typing import Any

from tqdm import tqdm

FIRST_ESTIMATE_SECONDS = 15
LONG_RUN_SECONDS = 3 * 3600
BAR_SECONDS = 0.2
LOG_SECONDS = 60  # between lines within one long epoch


class Progress:
    """Time left is work left over the speed so far. Work is counted in forward passes of one image,
    because a method's later epochs may cost several times what its warm-up does.
    """

    def __init__(self, work: list[float], quiet: bool = False) -> None:
        self.work, self.quiet = work, quiet  # of each epoch
        self.total = sum(work)
        self.epoch, self.before_epoch, self.in_epoch = 0, 0.0, 0.0
        self.timed_work = self.timed_seconds = 0.0
        self.estimated = False
        self.last_line = self.last_advance = time.monotonic()
        self.status = ""
        self.bar: tqdm | None = None

    def start(self, epoch: int, work_done: float) -> None:
        self.epoch, self.before_epoch, self.in_epoch = epoch, sum(self.work[:epoch]), work_done
        self.last_advance = time.monotonic()
        if not self.quiet and sys.stderr.isatty():
            self.bar = tqdm(total=self.total, bar_format="{percentage:3.0f}% |{bar:20}| {desc}", leave=False)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()

    def say(self, line: str) -> None:
        if not self.quiet:
            tqdm.write(line, file=sys.stderr)
            self.last_line = time.monotonic()

    def advance(self, passes: float, typical: bool = True) -> None:
        now = time.monotonic()
        self.in_epoch += passes
        if typical:
            self.timed_work += passes
            self.timed_seconds += now - self.last_advance
        self.last_advance = now
        if not self.estimated and self.timed_seconds > FIRST_ESTIMATE_SECONDS:
            self.estimated = True
            self._announce()
        if self.bar is not None:
            if now - self.last_line > BAR_SECONDS:
                self.last_line, self.bar.n = now, self._done()
                self.bar.set_description_str(self._line())
        elif now - self.last_line > LOG_SECONDS:
            self.say(self._line())

    def end_epoch(self, row: dict[str, Any]) -> None:
        self.in_epoch = self.work[self.epoch]
        if row["acc"] is not None:
            self.status = f"acc {row['acc']:.2f}"
        if self.bar is None:
            shown = {
                "loss": ".3f",
                "acc": ".2f",
                "acc_val": ".2f",
                "selected": "d",
                "selection_precision": ".1f",
                "images_per_second": ".0f",
            }
            figures = "  ".join(
                f"{key} {row[key]:{form}}" for key, form in shown.items() if row.get(key) is not None
            )
            self.say(f"epoch {row['epoch']}/{len(self.work)}  {row['stage']}  {figures}  {self._left()}")
        self.epoch, self.before_epoch, self.in_epoch = self.epoch + 1, self._done(), 0.0

    def seconds_left(self) -> float | None:
        if not self.timed_work:
            return None
        return max(self.total - self._done(), 0) * self.timed_seconds / self.timed_work

    def _done(self) -> float:
        return min(self.before_epoch + self.in_epoch, self.total)

    def _left(self) -> str:
        seconds = self.seconds_left()
        return "" if seconds is None else f"{duration(seconds)} left"

    def _line(self) -> str:
        epoch = f"epoch {min(self.epoch + 1, len(self.work))}/{len(self.work)}"
        return "  ".join(filter(None, (epoch, self.status, self._left())))

    def _announce(self) -> None:
        if (seconds := self.seconds_left() or 0) > LONG_RUN_SECONDS:
            self.say(
                f"This run needs about {duration(seconds)} more on this machine. Ctrl-C saves it, and "
                "the same command resumes it.\n"
                "Quicker: a GPU, --protocol frozen, --protocol small (minutes) or --dataset digits."
            )


def duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 1.5 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds:.0f} s"
