import json
import shlex
import subprocess
import sys
from importlib.metadata import version

import pytest

from bench.cli import main

DIGITS = "run --method carol --dataset digits"


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("run --method carl", "Did you mean 'carol'"),
        ("run --method ce --dataset cifar-10", "Did you mean 'cifar10'"),
        ("run --method ce --noise smy80", "'sym80'"),
        ("run --method ce --noise sym180", "100"),
        ("run --method ce --protocol smal", "Did you mean 'small'"),
        ("run --method ce --backbone resnet_34", "Did you mean 'resnet34'"),
        ("run --method ce --backbone small_cnn --set train.pretrained=true", "no pretrained weights"),
        ("run --method ce --device gpu", "Unknown device"),
        ("run --method ce --device cuda:99", "--device cpu"),
        (f"{DIGITS} --set method.camm=false", "Did you mean 'method.cam'"),
        (f"{DIGITS} --set lr=0.1", "Did you mean 'train.lr'"),
        (f"{DIGITS} --set method.cam", "KEY=VALUE"),
        (f"{DIGITS} --set method.cam=maybe", "boolean"),
        (f"{DIGITS} --set method.tau=1.5", "at least 0 and at most 1"),
        (f"{DIGITS} --set train.lr=nan", "finite"),
        (f"{DIGITS} --set method.warmup=100", "below 100"),
        (f"{DIGITS} --epochs 0", "at least 1"),
        (f"{DIGITS} --seed -1", "from 0 to"),
        (f"{DIGITS} --train-size 5000", "from 2 to 1400"),
        ("list method", "Did you mean 'methods'"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_nothing(command, words, capsys, tmp_path):
    assert main(shlex.split(command)) == 1
    out, err = capsys.readouterr()
    assert words in err and err.count("\n") == 1 and not out
    assert not list(tmp_path.iterdir())


def test_json_goes_to_stdout_and_progress_to_stderr(capsys):
    assert main(shlex.split(f"{DIGITS} --epochs 2 --train-size 100 --json")) == 0
    out, err = capsys.readouterr()
    assert out.count("\n") == 1 and json.loads(out)["noise_realised"] == 0
    assert "epoch 2/2" in err and "\r" not in err


def test_a_dry_run_downloads_nothing(capsys, tmp_path):
    assert main(shlex.split("run --method rocl --set method.sce_weights=[1,2] --dry-run")) == 0
    assert json.loads(capsys.readouterr().out)["settings"]["method.sce_weights"] == [1, 2]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("methods", "rocl"),
        ("datasets", "digits"),
        ("noise", "symN"),
        ("backbones", "preact_resnet18"),
        ("sweeps", "quick"),
    ],
)
def test_list(kind, name, capsys):
    assert main(["list", kind, "--json"]) == 0
    assert name in [entry["name"] for entry in json.loads(capsys.readouterr().out)]


def test_list_without_a_kind_names_the_kinds(capsys):
    with pytest.raises(SystemExit):
        main(["list"])
    assert "methods|datasets" in capsys.readouterr().err


def test_no_command_lists_the_commands(capsys):
    assert main([]) == 2
    assert "find the labels to fix" in capsys.readouterr().err


def test_version(capsys):
    assert main(["--version"]) == 0
    assert capsys.readouterr().out == f"noisybench {version('noisybench')}\n"


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "bench", "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "bench.cli" in imported and "torch" not in imported


def test_output_is_utf8_in_any_locale(monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert "✓" in subprocess.check_output([sys.executable, "-m", "bench", "table", "carol-table4"]).decode()
