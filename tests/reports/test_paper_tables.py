import subprocess
import sys

import pytest

import bench
from bench.recipes import read_recipe_file
from bench.reports.published import load_published, published_names
from bench.sweeps.grid import load_sweep

FULL, NO_CAM = "KD ✓, CA ✓, SSL ✓, CAM ✓", "KD ✓, CA ✓, SSL ✓, CAM ×"


def test_both_papers_are_complete():
    assert published_names() == [
        f"{paper}-table{n + 1}" for paper, count in (("carol", 6), ("rocl", 7)) for n in range(count)
    ]


@pytest.mark.parametrize("name", sorted(set(published_names()) - {"carol-table5"}))
def test_each_printed_figure_has_one_cell_in_its_sweep(name):
    paper, cells = load_published(name), load_sweep(name).cells
    for row in paper.rows:
        for column, _ in zip(paper.columns, row.figures, strict=True):
            assert sum(row.is_cell(column, cell) for cell in cells) == bool(
                column.dataset and not row.quoted_only
            ), (
                row.labels,
                column,
            )


def test_the_recipe_has_the_printed_hyperparameters():
    recipe = read_recipe_file("carol")["datasets"]
    for row in load_published("carol-table5").rows[:6]:
        dataset, noise = (label.lower().replace("-", "").replace("symm", "sym") for label in row.labels)
        settings = recipe[dataset]["noise"][noise]["method"]
        assert [str(settings[key]) for key in ("tau", "gamma", "rho")] == row.figures


def test_an_ablation_is_compared_in_the_papers_measures(made_up, table_cells):
    for seed, acc in enumerate((91, 92, 93)):
        made_up(acc=acc, seed=seed, changes={"method.cam": False})
    cells = table_cells("carol-table4")
    best, last = (
        [cells[NO_CAM, column][key] for key in ("mean", "quoted", "difference")]
        for column in ("50% Best", "50% Last")
    )
    assert (best, last) == (["93.0", "92.1", "0.9"], ["92.0", "92.5", "-0.5"])
    text = bench.table("carol-table4")
    for part in ("92.00 ± 1.00 (n=3)", "*92.5*", "−0.50", "+0.90", "chosen on the test set"):
        assert part in text


def test_only_a_published_recipe_is_compared(made_up, table_cells):
    made_up(status="borrowed")
    cell = table_cells("carol-table4")[FULL, "50% Last"]
    assert (cell["mean"], cell["difference"]) == ("90.0", "")
    assert "not comparable" in bench.table("carol-table4")


@pytest.mark.parametrize(
    ("record", "flags", "words"),
    [
        ({"changes": {"train.epochs": 10}}, {"epochs": 10}, "--epochs 10"),
        ({"dataset": "digits"}, {"dataset": "digits"}, "--dataset digits"),
        ({"dataset": "cifar100"}, {"dataset": "cifar100"}, "--dataset cifar100"),
        ({"changes": {"train.lr": 0.5}}, {"settings": {"train.lr": "0.5"}}, "--set train.lr=0.5"),
    ],
)
def test_a_shrunken_run_is_labelled_and_never_compared(made_up, table_cells, record, flags, words):
    made_up(**record)
    assert not any(cell["mean"] for cell in table_cells("carol-table4").values())
    assert f"To show it: bench table carol-table4 {words}\n" in bench.table("carol-table4")
    cell = table_cells("carol-table4", **flags)[FULL, "50% Last"]
    assert (cell["mean"], cell["difference"]) == ("90.0", "")
    assert f"(shrunken: {words})" in cell["table"]
    label = f"measured on {flags['dataset']}" if "dataset" in flags else "measured, shrunken"
    assert label in bench.table("carol-table4", **flags)


def test_other_seeds_are_pointed_out(made_up):
    made_up(seed=7)
    assert "bench table carol-table4 --seeds 7" in bench.table("carol-table4")
    assert "shrunken" not in bench.table("carol-table4", seeds=[7])


def test_missing_and_failed_cells_say_so(made_up, table_cells):
    made_up(), made_up(seed=1, failure="diverged"), made_up(noise="sym80", acc=None)
    cells = table_cells("carol-table1")
    remarks = [cells["CARoL", f"CIFAR-10 {rate}%"]["remark"] for rate in (20, 50, 80)]
    assert remarks == ["missing", "1 failed, 1 missing", "1 unfinished, 2 missing"]
    assert cells["DMix", "CIFAR-10 50%"]["quoted"] == "94.6"


def test_a_tuning_grid_chooses_on_validation(made_up, tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(
        'method = "carol"\nnoise = "sym50"\nmeasure = "acc_val_best"\n[[rows]]\nvary.train.lr = [1, 2]'
    )
    made_up(acc=90, changes={"train.lr": 1.0}), made_up(acc=60, changes={"train.lr": 2.0})
    assert "| lr=2 † | **40.00 (n=1)** |" in bench.table(path)
    assert "**" not in bench.table(path, measure="acc_last")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("leaderbord", {}, "Did you mean 'leaderboard'"),
        ("quick", {"format": "latex"}, "Did you mean 'tex'"),
        ("leaderboard", {"measure": "best"}, "Did you mean 'acc_best'"),
        ("carol-table1", {"measure": "acc_last"}, "paper's own measure"),
        ("absent.toml", {}, "Can't read absent.toml"),
    ],
)
def test_bad_input(name, options, message):
    with pytest.raises(bench.BenchError, match=message):
        bench.table(name, **options)


def test_the_command_never_loads_torch(made_up):
    made_up()
    code = (
        "import sys, bench.reports.website; from bench.cli import main;"
        "main(['table', 'carol-table4', '--format', 'csv']); assert 'torch' not in sys.modules"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
    assert b",90.0," in result.stdout
