import json
import shlex
from pathlib import Path

import pytest

import bench
from bench.cli import main
from bench.paths import results_dir
from bench.reports import front_page, measured
from bench.reports.measured import load_shipped

OLD = Path(__file__).parents[1] / "stored" / "0.1.0"


@pytest.fixture
def ship(shipped_folder, tmp_path):
    """Ships the records there are, and moves them out of sight."""

    def move(*flags):
        assert main(["ship", "--output", str(shipped_folder), *flags]) == 0
        results_dir().rename(tmp_path / f"shipped-{len(list(tmp_path.iterdir()))}")

    return move


def test_the_committed_leaderboard_is_that_of_the_shipped_results(monkeypatch):
    monkeypatch.setattr(measured, "shipped", bench.paths.shipped)
    assert front_page.PATH.read_text(encoding="utf-8") == front_page.text(), "run `make leaderboard`"


def test_a_record_of_the_first_release_still_opens(monkeypatch, table_cells):
    monkeypatch.setenv("BENCH_RESULTS", str(OLD))
    (folder,) = OLD.iterdir()
    cell = table_cells("carol-table4", dataset="digits")["KD ×, CA ×, SSL ×, CAM ×", "80% Last"]
    assert float(cell["mean"]) == pytest.approx(json.loads((folder / "summary.json").read_text())["acc_last"])
    assert [run["state"] for run in bench.status()] == ["done"]


def test_shipped_results_stand_apart_from_the_users(made_up, ship, tmp_path):
    made_up(acc=70), made_up(acc=80, seed=1), made_up("ce", failure="diverged")
    ship()
    for name in ("leaderboard", "carol-table4"):
        fresh = bench.table(name)
        assert fresh.startswith("## Shipped results: ") and fresh.count("## ") == 1
        assert "75.00 ± 7.07 (n=2" in fresh and "1 failed" in fresh and "threads: 2" in fresh
    assert bench.load_results().empty and bench.status() == []

    made_up(acc=10, seed=2)
    for name in ("leaderboard", "carol-table4"):
        own, shipped = bench.table(name).split("## Shipped results: ")
        assert "10.00 (n=1" in own and "75.00" not in own
        assert "75.00 ± 7.07 (n=2" in shipped and "10.00" not in shipped
    assert "75.00" in front_page.text() and "10.00" not in front_page.text()


def test_the_front_page_keeps_ablations_out_of_the_ranking(made_up, ship):
    made_up(dataset="digits", acc=91), made_up("rocl", dataset="digits", noise="symx80", acc=72)
    ship()
    _, board, table4, table5 = front_page.text().split("## ")
    assert "91.00" in board and "91.00" in table4
    assert "72.00" not in board and "72.00" in table5
    assert "repeat the same runs" in table5 and "repeat the same runs" not in table4


def test_a_shrunken_shipped_sweep_is_pointed_out(made_up, ship):
    made_up(dataset="digits")
    ship()
    assert "To show it: bench table carol-table4 --dataset digits" in bench.table("carol-table4")


def test_only_what_anyone_can_repeat_ships_and_the_newest_of_each(made_up, ship, capsys):
    made_up(acc=1), made_up(acc=2, seed=1), made_up(acc=None, seed=2), made_up(seed=3, complete_data=False)
    made_up("mine.py"), made_up(dataset="own-photos", dataset_path="/home/me/photos")
    ship()
    assert "partial copy: 4." in capsys.readouterr().out
    made_up(acc=3, code_sha256="1"), made_up(acc=4, protocol="small")
    ship("--protocol", "paper")
    assert load_shipped()["acc_last"].tolist() == [3, 2]


def test_a_damaged_file_is_named(made_up, ship, shipped_folder):
    made_up()
    ship()
    (shipped_folder / "cifar10-paper/carol.jsonl").write_text("<<<<<<< HEAD\n")
    with pytest.raises(bench.BenchError, match=r"carol\.jsonl is damaged"):
        bench.table("leaderboard")


def test_the_command_gives_the_run_again_and_a_sweep_never_takes_it_as_done(
    ship, shipped_folder, tmp_path, capsys
):
    flags = {"dataset": "digits", "epochs": 2, "train_size": 100}
    first = bench.run("ce", noise="sym50", quiet=True, **flags)
    ship()
    text = (shipped_folder / "digits-paper/ce.jsonl").read_text()
    assert str(tmp_path) not in text
    assert {run["run_id"]: run["state"] for run in bench.sweep("quick", dry_run=True, **flags)}[
        first["run_id"]
    ] == "missing"
    threads, _, *command = shlex.split(json.loads(text)["command"])
    capsys.readouterr()
    assert threads.startswith("OMP_NUM_THREADS=") and main([*command, "--json"]) == 0
    again = json.loads(capsys.readouterr().out)
    assert (again["run_id"], again["weights_sha256"]) == (first["run_id"], first["weights_sha256"])
