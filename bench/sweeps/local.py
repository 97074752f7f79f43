"""A bounded queue over one machine's GPUs or cores: this one's, or a SLURM job's. No torch here."""

import json
import os
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import asdict, dataclass, replace

from bench.errors import Interrupted
from bench.sweeps.submission import Submission
from bench.sweeps.task import Task
from bench.training.signals import STOP_SIGNALS, stop_requests

POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Slot:
    device: str
    threads: int


class Queue:
    def __init__(self, submission: Submission, tasks: list[Task], on_end: Callable[[Task], None]) -> None:
        self.submission, self.waiting, self.on_end = submission, deque(tasks), on_end
        self.workers: list[subprocess.Popen[str]] = []
        self.stopping = False

    def work(self, slots: list[Slot]) -> None:
        """Until the queue is empty or cancelled. After a signal, every run saves and this raises."""
        with stop_requests() as signals, ThreadPoolExecutor(len(slots)) as pool:
            served = [pool.submit(self._serve, slot) for slot in slots]
            try:
                while wait(served, timeout=POLL_SECONDS).not_done:
                    if signals or self.submission.cancelled:
                        self._stop()
            finally:
                self._stop()
            for slot in served:
                slot.result()
        if signals:
            raise Interrupted("Stopped. The same command resumes the sweep.", signals[0])

    def _stop(self) -> None:
        self.stopping = True
        while self.workers:
            self.workers.pop().terminate()

    def _serve(self, slot: Slot) -> None:
        while self.waiting and not self.stopping:
            with suppress(BrokenPipeError), self._start(slot) as worker:
                self.workers.append(worker)
                while (task := self._next()) and self._hand_over(replace(task, device=slot.device), worker):
                    pass

    def _next(self) -> Task | None:
        try:
            return None if self.stopping else self.waiting.popleft()
        except IndexError:
            return None

    def _start(self, slot: Slot) -> "subprocess.Popen[str]":
        path = os.pathsep.join(filter(None, (str(self.submission.code), os.environ.get("PYTHONPATH"))))
        environment = {"OMP_NUM_THREADS": str(slot.threads), **os.environ, "PYTHONPATH": path}
        command = [sys.executable, "-P", "-u", "-m", "bench.sweeps.worker"]
        pipe = subprocess.PIPE
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment)

    def _hand_over(self, task: Task, worker: "subprocess.Popen[str]") -> bool:
        """Wait for the run to end. Returns whether the worker can take another."""
        assert worker.stdin and worker.stdout
        with suppress(BrokenPipeError):
            print(json.dumps(asdict(task)), file=worker.stdin, flush=True)
        answer = worker.stdout.readline().strip()
        if not answer and -worker.wait() not in STOP_SIGNALS:
            self.submission.note_end(task.run_id, "failed", _death(worker.returncode))
        self.on_end(task)
        return answer == "next"


def _death(code: int) -> str:
    if code >= 0:
        return f"Its process exited with status {code}."
    name = signal.Signals(-code).name
    cure = ", as happens when memory runs out. Try a lower --parallel or --pack" if name == "SIGKILL" else ""
    return f"Its process died of {name}{cure}."
