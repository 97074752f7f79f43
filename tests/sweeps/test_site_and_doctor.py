import pytest

import bench
from bench.cli import main
from bench.datasets import cache
from bench.sweeps.site import load_site

pytestmark = pytest.mark.usefixtures("no_slurm")


def test_flags_go_over_the_site_file(tmp_path):
    file = tmp_path / "site.toml"
    file.write_text('qos = "low"\ngpus = 2\nsetup = ["a"]\nsbatch = { mem_per_cpu = "2G", constraint = "x" }')
    site = load_site(file, {"gpus": "a100:1", "qos": None, "setup": ["b"], "sbatch": {"constraint": "y"}})
    assert site.setup == ["a", "b"] and site.has_gpu
    assert site.options() == {
        "qos": "low",
        "cpus-per-task": "4",
        "gres": "gpu:a100:1",
        "mem-per-cpu": "2G",
        "constraint": "y",
    }
    assert not load_site(file, {"gpus": 0}).has_gpu


def test_one_and_zero_stay_values(tmp_path):
    (file := tmp_path / "site.toml").write_text("sbatch = { gpus-per-node = 1, nice = 0, exclusive = true }")
    assert load_site(file).options().items() >= {"gpus-per-node": "1", "nice": "0", "exclusive": True}.items()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"partion": "gpu"}, "Did you mean 'partition'"),
        ({"cpus": "many"}, "cpus can't be 'many'"),
        ({"account": "a\nb"}, "account can't be"),
        ({"sbatch": {"job_name": "x"}}, "sets sbatch's --job-name itself"),
        ({"sbatch": {"-C": "x"}}, "long name"),
        ({"setup": ["export WANDB_API_KEY='abc'"]}, "W&B key"),
        ({"setup": ["wandb login --relogin abc"]}, "W&B key"),
        ({"sbatch": {"export": "ALL,WANDB_API_KEY=abc"}}, "W&B key"),
    ],
)
def test_bad_options_are_refused(flags, message):
    with pytest.raises(bench.BenchError, match=message):
        load_site(None, flags)


def test_a_key_may_be_read_from_a_file_by_the_job():
    line = "export WANDB_API_KEY=$(cat ~/.key)"
    assert load_site(None, {"setup": [line]}).setup == [line]


def test_the_doctor_passes_a_fresh_machine_and_never_shows_a_key(monkeypatch, capsys):
    monkeypatch.setenv("WANDB_API_KEY", "secret" * 7)
    assert main(["doctor"]) == 0
    printed = capsys.readouterr().out
    assert "bench data fetch cifar10" in printed and "has a key" in printed and "secret" not in printed


def test_the_doctor_promises_only_the_downloads_that_a_sweep_makes():
    promised = {finding["name"] for finding in bench.doctor() if "a sweep does it" in finding["message"]}
    assert promised == {"cifar10", "cifar100", "tiny-imagenet"}


def test_the_doctor_names_every_problem(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("BENCH_RESULTS", str(tmp_path / "file/runs"))
    cache.location("cifar10").parent.mkdir()
    cache.location("cifar10").write_bytes(b"cut short")
    findings = bench.doctor(site=tmp_path / "absent.toml")
    assert [f["name"] for f in findings if f["state"] == "problem"] == ["records", "cifar10", "SLURM"]
