import json
import re
import shlex

import pytest

import bench
from bench.cli import main
from bench.config import resolve
from bench.recipes import method_names
from bench.sweeps.grid import load_sweep, sweep_names


def test_every_shipped_row_resolves_on_each_of_its_datasets():
    """With the last of its noises, which for the leaderboards is the human one."""
    cells = [
        cell for name in sweep_names() for cell in load_sweep(name).cells[:: 37 if "tuning" in name else 1]
    ]
    for cell in {(c.method, c.dataset, c.protocol, str(c.settings)): c for c in cells}.values():
        assert resolve(cell.method, **cell.request(0)).dataset == cell.dataset


def test_the_leaderboards_sweeps_have_every_method():
    for name in ("equal", "frozen", "digits"):
        assert load_sweep(name).rows == method_names()


def test_mentormix_variants_differ_from_it_and_from_each_other():
    cells = [cell for cell in load_sweep("rocl-table5").cells[::4] if cell.method == "mentormix"]
    assert len({resolve(cell.method, **cell.request(0)).settings for cell in cells}) == 3


def test_the_papers_grids():
    losses = {cell.label: cell.settings for cell in load_sweep("rocl-table3").cells if cell.settings}
    assert losses == {
        "RoCL / CIFAR10 60%": {"method.loss": "sce"},
        "RoCL / CIFAR10 80%": {"method.loss": "nfl+mae"},
    }
    tuning = load_sweep("carol-tuning")
    assert (len(tuning.rows), tuning.measure) == (4 * 8 * 5, "acc_val_best")
    assert all(cell.settings["data.validation"] == 0.05 for cell in tuning.cells)


def test_layers_products_and_single_cells(sweep_file):
    path = sweep_file("""
        method = "carol"
        rows = [
            { name = "base", method = "ce", set = { "train.lr" = 0.1 } },
            { vary = { method.tau = [0.1, 0.3], method.cam = [false] } },
        ]
        columns = [{ vary.noise = ["sym20", "sym80"] }]
        cells = [{ row = "base", column = "sym20", skip = true }, { column = "sym80", set.train.lr = 0.5 }]
    """)
    sweep = load_sweep(path)
    assert sweep.rows == ["base", "tau=0.1, cam=false", "tau=0.3, cam=false"]
    assert len(sweep.cells) == 5
    first, second = sweep.cells[:2]
    assert (first.method, first.noise, first.settings["train.lr"]) == ("ce", "sym80", 0.5)
    assert second.settings == {"data.train_size": 200, "method.tau": 0.1, "method.cam": False}


def test_a_file_from_windows_reads_the_same(sweep_file):
    path = sweep_file('title = "ρ"\n[[rows]]\nname = "CE"\nmethod = "ce"\n')
    clean = load_sweep(path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_sweep(path) == clean


@pytest.mark.parametrize("noise", ["Sym50", " sym50.0", "sym050", "sym100", "pair12.50", "Human-Random1"])
def test_a_cell_spells_its_noise_as_records_do(tmp_path, noise):
    (path := tmp_path / "mine.toml").write_text(f'method = "ce"\nnoise = "{noise}"')
    assert load_sweep(path).cells[0].noise == resolve("ce", noise=noise).noise


def test_a_cells_command_gives_its_config(sweep_file, capsys):
    path = sweep_file('method = "rocl"\nset.method = { mixup = false, sce_weights = [1, 2.5] }')
    (cell,) = load_sweep(path).shrunk(epochs=20, backbone="small_cnn").cells
    assert main([*shlex.split(cell.command(3))[1:], "--dry-run"]) == 0
    by_command = json.loads(capsys.readouterr().out)
    del by_command["recipe"]
    assert by_command == json.loads(json.dumps(resolve("rocl", **cell.request(3)).to_json()))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('method = "carl"', "Did you mean 'carol'"),
        ('method = "ce"\nseed = [1]', "Unknown key 'seed'. Did you mean 'seeds'"),
        ('[[rows]]\nmetod = "ce"', "Unknown key 'metod'. Did you mean 'method'"),
        ('method = "ce"\nseeds = 3', "seeds can't be 3"),
        ('[[rows]]\nname = "a"', "Row 'a' has no method"),
        ('rows = [{ method = "ce" }, { method = "carol" }]', "Two rows are named ''"),
        ('method = "ce"\nrows = [{ vary.train.lr = 0.1 }]', "vary needs a list of values for train.lr"),
        ('rows = [{ name = "CE", method = "ce" }]\ncells = [{ row = "ce" }]', "Did you mean 'CE'"),
        ('method = "ce"\nseeds = [0, -1]', "each must be from 0"),
        ("method = ce", "is not TOML"),
    ],
)
def test_a_bad_file_is_explained(sweep_file, text, message):
    with pytest.raises(bench.BenchError, match=re.escape(message)) as error:
        load_sweep(sweep_file(text))
    assert "mine.toml" in str(error.value)


def test_an_unknown_sweep_or_file():
    with pytest.raises(bench.BenchError, match="Did you mean 'carol-table4'"):
        load_sweep("carol-tabel4")
    with pytest.raises(bench.BenchError, match=r"Can't read nowhere\.toml"):
        load_sweep("nowhere.toml")
