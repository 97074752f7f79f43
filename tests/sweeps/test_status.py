import json
import subprocess
import sys

import pytest

import bench
from bench.cli import main
from bench.paths import results_dir
from bench.runs.record import Record
from bench.sweeps.submission import Submission


def record(name, **files):
    made = Record(results_dir() / name)
    made.folder.mkdir(parents=True)
    for stem, content in ({"config": {"settings": {"train.epochs": 350}}} | files).items():
        (made.folder / f"{stem}.json").write_text(
            content if isinstance(content, str) else json.dumps(content)
        )
    return made


def test_each_state_of_a_record(capsys):
    record("a", summary={"acc_last": None})  # own data, with nothing held out
    record("b", failure={"cause": "The loss became nan"})
    (record("c").folder / "metrics.jsonl").write_text('{"epoch": 1}\n{"epoch": 2}\n{"epo')
    with record("d").lock():
        runs = bench.status()
    assert [(run["state"], run["epoch"]) for run in runs] == [
        ("done", 350),
        ("failed", 0),
        ("stopped", 2),
        ("running", 0),
    ]
    assert main(["status"]) == 0
    printed = capsys.readouterr().out
    assert "1 done, 2 stopped, 1 failed" in printed and "epoch 2/350" in printed and "became nan" in printed


@pytest.mark.parametrize(
    "files",
    [
        {"summary": '{"acc_la'},
        {"summary": {}},
        {"summary": {"acc_last": "high"}},
        {"config": "[]"},
        {"config": {}},
    ],
)
def test_a_damaged_record_is_named_and_the_rest_are_counted(files, capsys):
    record("good", summary={"acc_last": 90.0})
    bad = record("bad", **files)
    assert main(["status"]) == 0
    printed = capsys.readouterr().out
    assert "1 done, 1 damaged" in printed and str(bad.folder) in printed


def test_a_damaged_submission_is_named(caplog):
    submission, _ = Submission.create("mine", {})
    (submission.folder / "jobs.json").write_text("{")
    assert bench.status() == [] and str(submission.folder) in caplog.text


def test_a_sweep_that_was_never_started():
    with pytest.raises(bench.BenchError, match="No sweep has been started"):
        bench.cancel("quick")
    submission, manifest = Submission.create("quick", {})
    submission.save(manifest)
    with pytest.raises(bench.BenchError, match="These have: quick"):
        bench.status("quik")


def test_status_and_sweep_files_need_neither_torch_nor_pandas():
    record("a")
    code = (
        "import sys, bench.cli, bench.sweeps.grid; bench.cli.main(['status']);"
        "assert not {'torch', 'pandas'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
