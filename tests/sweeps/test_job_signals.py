"""Signals that reach a job while the trainer is not listening."""

import signal
from contextlib import suppress
from dataclasses import replace

import pytest

from bench.errors import Interrupted
from bench.paths import results_dir
from bench.sweeps import node
from bench.sweeps.submission import Submission
from bench.sweeps.task import Task
from bench.training.signals import STOP_SIGNALS


@pytest.fixture
def play(monkeypatch):
    """Runs a SLURM job whose training is `execute`; gives its noted end and whether it was requeued."""
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}
    submission, _ = Submission.create("mine", {})
    task = Task("run", "ce", {}, "cpu", "auto", None, "mine", str(submission.folder))
    (results_dir() / "run").mkdir()
    monkeypatch.setenv("SUBMITIT_EXECUTOR", "slurm")
    monkeypatch.setenv("SLURM_JOB_ID", "7")

    def run(execute, state="RUNNING", others=()):
        calls = []
        monkeypatch.setattr(
            "bench.sweeps.task._train", lambda task, signals: (signals.watch(task), execute())
        )
        monkeypatch.setattr(node.scheduler, "describe", lambda _: {"JobState": state, "PreemptTime": "None"})
        monkeypatch.setattr(node.scheduler, "call", lambda *command: calls.append(command))
        with suppress(SystemExit):
            node.on_slurm([task, *(replace(task, run_id=name) for name in others)], 1)
        return (submission.end("run") or {}).get("state"), calls == [("scontrol", "requeue", "7")]

    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)


def time_limit():
    signal.raise_signal(signal.SIGUSR2)


def test_before_training_only_the_time_limit_requeues(play):
    assert play(time_limit) == ("stopped", True)
    assert play(lambda: signal.raise_signal(signal.SIGTERM)) == ("stopped", False)


def test_a_job_cancelled_while_it_saves_is_not_revived(play):
    assert play(time_limit, state="COMPLETING") == ("stopped", False)


def test_a_job_that_never_gets_to_train_gives_up(play, monkeypatch):
    monkeypatch.setenv("SLURM_RESTART_COUNT", str(node.IDLE_RESTARTS))
    assert play(time_limit) == ("failed", False)


def test_a_finished_run_closes_in_peace(play):
    def finish():
        (results_dir() / "run/summary.json").touch()
        time_limit()

    assert play(finish) == (None, False)


def test_a_shared_job_requeues_and_then_takes_only_what_is_left(play, monkeypatch):
    queued = []

    def work(queue, slots):
        queued.append([task.run_id for task in queue.waiting])
        (results_dir() / "run/summary.json").touch()
        queue.submission.note_end("wild", "failed", "It diverged.")
        raise Interrupted("Stopped.", signal.SIGUSR2)

    monkeypatch.setattr(node.Queue, "work", work)
    assert [play(None, others=("wild", "slow")) for _ in range(2)] == [(None, True)] * 2
    assert queued == [["run", "wild", "slow"], ["slow"]]
