import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import bench
from bench.cli import main
from bench.reports import figures
from bench.reports.figures import figure_names
from bench.reports.figures.carol import most_predicted
from bench.sweeps.grid import load_sweep

pytestmark = pytest.mark.xdist_group("figures")  # one worker trains their runs

TINY = {"dataset": "digits", "epochs": 4, "train_size": 60}
FLAGS = ["--dataset", "digits", "--epochs", "4", "--train-size", "60"]


def train(cell, seed=0):
    request = {"dataset": cell.dataset, "noise": cell.noise, "settings": cell.settings}
    return Path(bench.run(cell.method, **request, seed=seed, device="cpu", quiet=True)["run_dir"])


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Both sweeps, really trained: their folder, and each run's name by row, column and seed."""
    folder, names = tmp_path_factory.mktemp("figure-runs"), {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BENCH_RESULTS", str(folder))
        patch.setenv("BENCH_DATA", str(tmp_path_factory.mktemp("figure-data")))
        for sweep in ("carol-figures", "rocl-figures"):
            for cell in load_sweep(sweep).shrunk(**TINY).cells:
                for seed in (0, 1) if cell.column == "80%" else (0,):
                    names[cell.row, cell.column, seed] = train(cell, seed).name
    return folder, names


@pytest.fixture
def record(trained, tmp_path):
    """Finds a record in this test's own copy of them all."""
    folder, names = trained
    shutil.copytree(folder, tmp_path / "runs", ignore=shutil.ignore_patterns("*.safetensors"))
    return lambda row, column, seed=0: tmp_path / "runs" / names[row, column, seed]


def draw(name, flags):
    return figures.draw(name, flags, bench.load_results())


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def metrics(folder):
    return pd.read_json(folder / "metrics.jsonl", lines=True, precise_float=True)


def traces(folder):
    return pd.read_parquet(folder / "traces.parquet").merge(pd.read_parquet(folder / "samples.parquet"))


def caption(canvas):
    return canvas.subfigs[0].get_suptitle()


def test_every_figure_of_both_papers_is_there():
    assert figure_names() == [
        *(f"carol-fig{number}" for number in (1, 2, 3, 5, 6, 7)),
        *(f"rocl-fig{number}" for number in range(1, 11)),
    ]


@pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("name", figure_names())
def test_figure_is_drawn(name, record, tmp_path):
    with Image.open(bench.figure(name, tmp_path / "new" / "figure.png", **TINY)) as image:
        assert image.format == "PNG"
        assert 0.01 < (np.asarray(image.convert("L")) < 250).mean() < 0.9


@pytest.mark.parametrize(
    ("own", "table"), [("carol-figures", "carol-table4"), ("rocl-figures", "rocl-table5")]
)
def test_runs_without_traces_are_the_tables_runs(own, table):
    def runs(sweep):
        return [(c.method, c.dataset, c.noise, c.protocol, c.settings) for c in load_sweep(sweep).cells]

    for *names, settings in runs(own):
        settings.pop("train.trace_every", None)
        assert (*names, settings) in runs(table)


def test_curves_are_the_mean_of_the_seeds(record):
    canvas = draw("carol-fig1", TINY | {"seeds": [0, 1]})
    for axes, measure in zip(canvas.axes, ("train_acc_clean", "train_acc_wrong"), strict=True):
        assert [line.get_label() for line in axes.lines] == ["CE", "CARoL"]
        for line in axes.lines:
            seeds = [metrics(record(line.get_label(), "80%", seed))[measure] for seed in (0, 1)]
            np.testing.assert_allclose(line.get_ydata(), np.mean(seeds, axis=0))
    assert "mean ± s.d. of seeds 0, 1" in caption(canvas)


def test_a_newer_version_of_another_seed_hides_no_run(record):
    edit(record("CE", "80%", 1) / "config.json", code_sha256="newer")
    assert "seed 0" in caption(draw("carol-fig1", TINY))


def test_untested_epochs_leave_no_gap(record):
    path = record("CE", "80%") / "metrics.jsonl"
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    rows[1] = {"epoch": 2, "acc": None}
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert list(draw("carol-fig1", TINY).axes[0].lines[0].get_xdata()) == [1, 3, 4]


def test_consistency_is_the_share_of_predictions_equal_to_the_label(record):
    rows = traces(record("CE", "50%")).query("label != true_label").eval("agrees = predicted == label")
    shares = 100 * rows.groupby(["true_label", "label", "sample"])["agrees"].mean()

    _, wrong = draw("carol-fig2", TINY).axes[-1].containers
    np.testing.assert_allclose(wrong.datavalues, 100 * np.histogram(shares, 10, (0, 100))[0] / len(shares))

    expected = np.full((10, 10), np.nan)
    for pair, mean in shares.groupby(["true_label", "label"]).mean().items():
        expected[pair] = mean
    np.testing.assert_allclose(
        draw("carol-fig3", TINY).axes[2].images[0].get_array().filled(np.nan), expected
    )


def test_most_predicted_class_changes_only_when_overtaken():
    predicted = pd.DataFrame({0: [2, 1, 1, 2, 2], 1: [0, 0, 1, 1, 2]})
    assert most_predicted(predicted, 3).to_dict("list") == {0: [2, 2, 1, 1, 2], 1: [0, 0, 0, 0, 0]}


@pytest.mark.parametrize(("name", "selected"), [("carol-fig5", True), ("carol-fig7", False)])
def test_selection_is_the_first_one_after_the_warm_up(name, selected, record):
    folder = record("CARoL", "50%")
    epoch = metrics(folder).query("stage == 'robust'")["epoch"].min()
    rows = traces(folder).query(f"epoch == {epoch} and selected == {selected}")
    clean, wrong = draw(name, TINY).axes[0].containers
    assert list(clean.datavalues) == list(np.bincount(rows.query("label == true_label").label, minlength=10))
    assert list(wrong.datavalues) == list(np.bincount(rows.query("label != true_label").label, minlength=10))


def test_schedules_are_the_ones_that_trained(record):
    rows = metrics(record("CARoL", "80%"))
    rate, ramp = (axes.lines[0].get_ydata() for axes in draw("carol-fig6", TINY).axes)
    robust = rows["stage"] == "robust"
    np.testing.assert_allclose(rate, rows["update_rate"])
    np.testing.assert_allclose(0.95 * ramp[robust], rows["beta"][robust], rtol=1e-6)

    tau = draw("rocl-fig6", TINY).axes[1].lines[0].get_ydata()
    assert (len(tau), tau[0], tau[-1]) == pytest.approx((50, -4, 1))


def test_rocl_splits_losses_by_label_and_consistency_by_pseudo_label(record):
    rows = traces(record("RoCL_Base: no curriculum", "CIFAR10 60%"))
    columns = ("step_loss", "step_consistency", "ema_loss", "ema_consistency")
    for axes, column in zip(draw("rocl-fig1", TINY).axes, columns, strict=True):
        right = rows["label" if "loss" in column else "pseudo_label"] == rows["true_label"]
        for line, members in zip(axes.lines, (right, ~right), strict=True):
            expected = rows[column].where(members).groupby(rows["epoch"]).mean()
            np.testing.assert_allclose(line.get_ydata(), expected, rtol=1e-5)


def test_ablation_shows_each_variant_beside_rocl(record):
    plots = draw("rocl-fig8", TINY).axes
    assert [axes.get_title() for axes in plots] == load_sweep("rocl-figures").rows[1:]
    for axes in plots:
        for line, row in zip(axes.lines, ("RoCL", axes.get_title()), strict=True):
            np.testing.assert_allclose(line.get_ydata(), metrics(record(row, "CIFAR10 80%"))["acc"])


def test_caption_says_what_was_really_run(record):
    facts, departures = caption(draw("rocl-fig10", TINY)).splitlines()
    samples = pd.read_parquet(record("RoCL", "CIFAR100 80%") / "samples.parquet")
    wrong = (samples["label"] != samples["true_label"]).mean()
    assert facts == f"digits, 60 images; symx80 ({wrong:.1%} of labels wrong); tiny_cnn, 4 epochs; seed 0"
    assert (
        departures
        == "Not the paper's set-up: digits in place of cifar100; data.train_size=60; train.epochs=4"
    )


def test_only_a_whole_published_run_goes_unmarked(record):
    config = record("CE", "50%") / "config.json"
    edit(config, dataset="cifar10", recipe={"status": "published", "changes": {"train.trace_every": 1}})
    assert "Not the paper's" not in caption(draw("carol-fig2", {}))
    edit(config, complete_data=False)
    assert "Not the paper's set-up: a partial copy of the data" in caption(draw("carol-fig2", {}))


def test_failed_run_is_named_and_left_out(record):
    folder = record("CE", "80%")
    (folder / "summary.json").rename(folder / "failure.json")
    canvas = draw("carol-fig1", TINY)
    assert [line.get_label() for line in canvas.axes[0].lines] == ["CARoL"]
    assert "Failed, so left out: CE (seed 0)" in caption(canvas)


def test_class_names_stay_text(record, tmp_path):
    names = [r"$\frac$", "<b>a_b&c</b>", "$1 or $2", *"defghij"]
    edit(record("CE", "50%") / "config.json", classes=names)
    assert [label.get_text() for label in draw("carol-fig3", TINY).axes[2].get_yticklabels()] == names
    assert bench.figure("carol-fig3", tmp_path / "names.pdf", **TINY).exists()  # \frac alone is bad mathtext


def test_missing_runs_name_the_command_that_trains_them(record, capsys):
    flags = [*FLAGS, "--seeds", "0", "3", "--set", "train.strong=a b;c", "--set", "method.mixup=false"]
    flags += ["--set", "method.sce_weights=1,2"]
    assert main(["figure", "rocl-fig2", *flags]) == 1
    assert shlex.split(capsys.readouterr().err.splitlines()[-1]) == ["bench", "sweep", "rocl-figures", *flags]


def test_unfinished_and_shrunken_runs_stand_in_for_nothing(record):
    with pytest.raises(bench.BenchError, match=r"bench sweep carol-figures --dataset digits$"):
        bench.figure("carol-fig1", dataset="digits")
    (record("CARoL", "80%") / "summary.json").unlink()
    with pytest.raises(bench.BenchError, match=r"No finished run of CARoL \(seed 0\)"):
        bench.figure("carol-fig1", **TINY)


def test_damaged_trace_is_named_and_the_old_figure_kept(record, tmp_path):
    (record("CE", "50%") / "traces.parquet").write_bytes(b"PAR1")
    (output := tmp_path / "old.pdf").write_text("old")
    with pytest.raises(bench.BenchError, match=r"traces\.parquet is missing or damaged"):
        bench.figure("carol-fig2", output, **TINY)
    assert output.read_text() == "old"


@pytest.mark.parametrize(
    ("name", "output", "message"),
    [
        ("rocl-figure7", "a.pdf", "Did you mean 'rocl-fig7'"),
        ("carol-fig6", "a.docx", "end the name with .pdf or .png"),
        ("carol-fig6", "file/a.pdf", "Name another output"),
    ],
)
def test_bad_input(name, output, message, record, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(bench.BenchError, match=message):
        bench.figure(name, tmp_path / output, **TINY)


def test_command_writes_a_pdf_without_torch_or_pyplot(record, tmp_path):
    script = (
        "import sys; from bench.cli import main; "
        "sys.exit(main() or {'torch', 'matplotlib.pyplot'} & sys.modules.keys() or 0)"
    )
    command = [sys.executable, "-c", script, "figure", "carol-fig5", *FLAGS]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "carol-fig5.pdf\n"), done.stderr
    assert (tmp_path / "carol-fig5.pdf").read_bytes().startswith(b"%PDF")
