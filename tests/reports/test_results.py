import json

import pytest

import bench
from bench.reports.matching import matching, newest
from bench.reports.results import load_metrics, load_samples, load_traces
from bench.sweeps.cell import Cell


def accuracies(settings=None):
    cell = Cell("", "", "carol", "cifar10", "sym50", "paper", settings or {})
    return [run.acc_last for run in newest(matching(bench.load_results().itertuples(), cell))]


def test_no_records_give_an_empty_frame_with_the_columns():
    assert bench.load_results()[["method", "acc_last"]].empty
    assert accuracies() == []


def test_states(made_up):
    made_up(), made_up(acc=None), made_up(failure="The loss stopped being a number")
    frame = bench.load_results()
    assert frame["state"].tolist() == ["done", "unfinished", "failed"]
    assert frame["acc_last"].isna().tolist() == [False, True, True]
    assert frame["failure"][2] == "The loss stopped being a number"


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("summary.json", lambda text: text[:20]),
        ("summary.json", lambda text: "{}"),
        ("summary.json", lambda text: json.dumps(json.loads(text) | {"acc_last": float("nan")})),
        ("config.json", lambda text: "[]"),
        ("config.json", lambda text: json.dumps(json.loads(text) | {"settings": 3})),
        ("config.json", lambda text: json.dumps(json.loads(text) | {"settings": {"data.train_size": "x"}})),
        ("config.json", None),
    ],
)
def test_a_damaged_record_is_named_and_skipped(made_up, caplog, file, damage):
    made_up(acc=70)
    path = made_up(seed=1) / file
    path.write_text(damage(path.read_text())) if damage else path.unlink()
    assert "70.00 (n=1)" in bench.table("leaderboard")
    assert [str(path.parent) in message for message in caplog.messages] == [True]


def test_a_cell_takes_only_its_own_runs(made_up):
    made_up(acc=1)
    made_up(acc=2, changes={"method.cam": False})
    made_up(acc=3, changes={"method.cam": False, "train.epochs": 10})
    made_up(acc=4, noise="symx50"), made_up(acc=5, protocol="small"), made_up("ce", 6)
    assert accuracies() == accuracies({"method.cam": True}) == [1]
    assert accuracies({"method.cam": False}) == [2]
    assert accuracies({"method.cam": "false", "train.epochs": "10"}) == [3]
    assert accuracies({"method.cam": "perhaps"}) == []


def test_a_list_of_one_number_is_found_by_the_flag_that_set_it(made_up):
    made_up(acc=1, changes={"train.milestones": [0.5]}), made_up(acc=2, changes={"train.milestones": []})
    found = [accuracies({"train.milestones": text}) for text in ("0.5", "[0.5]", "", "0.6")]
    assert found == [[1], [1], [2], []]


@pytest.mark.parametrize(
    "newer",
    [
        {"code_sha256": "1"},
        {"dataset_sha256": "1"},
        {"settings": {"data.train_size": 9, "data.validation": 0}},
    ],
)
def test_versions_are_never_pooled(made_up, newer):
    made_up(acc=1), made_up(acc=2, seed=1), made_up(acc=3, **newer)
    assert accuracies() == [3]


def test_a_seed_counts_once(made_up):
    made_up(acc=1), made_up(acc=2, labels_sha256="other")
    assert accuracies() == [2]


def test_metrics_leave_out_a_line_that_is_being_written(made_up):
    folder = made_up()
    with (folder / "metrics.jsonl").open("a") as file:
        file.write('{"epoch": 4, "ac')
    assert load_metrics(folder)["acc"].fillna(0).tolist() == [0, 91, 90]
    (folder / "metrics.jsonl").write_text("")  # as in a run's first epoch
    assert load_metrics(folder).empty
    with pytest.raises(bench.BenchError, match=r"traces\.parquet is missing or damaged"):
        load_traces(folder)


def test_a_trained_run_reaches_its_cell(table_cells):
    flags = {"dataset": "digits", "epochs": 2, "train_size": 100}
    summary = bench.run("carol", noise="sym80", settings={"method.cam": "false"}, quiet=True, **flags)
    cells = table_cells("carol-table4", **flags)
    measured = {key: float(cell["mean"]) for key, cell in cells.items() if cell["mean"]}
    row = "KD ✓, CA ✓, SSL ✓, CAM ×"
    expected = {(row, "80% Best"): summary["acc_best"], (row, "80% Last"): summary["acc_last"]}
    assert measured == pytest.approx(expected, abs=1e-4)
    assert len(load_samples(summary["run_dir"])) == 100
    assert "carol-table4 --dataset digits --epochs 2 --train-size 100" in bench.table("carol-table4")
