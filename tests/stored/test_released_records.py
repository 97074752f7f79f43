"""Records as each release wrote them. Never edit one: add a folder for a new release."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import bench
from bench.datasets.store import load
from bench.paths import results_dir
from bench.reports.results import load_metrics

HERE = Path(__file__).parent


def restore(release):
    shutil.copytree(HERE / release, results_dir())
    (folder,) = results_dir().iterdir()
    return folder


@pytest.mark.parametrize("release", sorted({path.parts[-3] for path in HERE.glob("*/*/config.json")}))
def test_a_record_is_listed_and_tabled(release):
    folder = restore(release)
    accuracy = json.loads((folder / "summary.json").read_text())["acc_last"]
    assert [run["state"] for run in bench.status()] == ["done"]
    assert bench.load_results().acc_last.tolist() == [accuracy]
    assert load_metrics(folder).acc.iloc[-1] == pytest.approx(accuracy)
    assert f"**{accuracy:.2f} (n=1)**" in bench.table("leaderboard").partition("Shipped results")[0]


def test_a_records_model_still_predicts_what_it_did(tmp_path):
    folder = restore("0.2.0")
    samples, images = pd.read_parquet(folder / "samples.parquet"), tmp_path / "images"
    images.mkdir()
    for row, image in enumerate(load("digits").train.images[samples["sample"]]):
        Image.fromarray(image).save(images / f"{row:03}.png")
    predicted = bench.predict(folder, images, precision="fp32").sort_values("path")
    assert predicted.label.astype(int).tolist() == samples.suggested.tolist()


def test_a_records_labels_can_still_be_audited():
    folder = restore("0.2.0")
    samples = pd.read_parquet(folder / "samples.parquet")
    assert bench.audit(folder).flagged.sum() == (samples.suggested != samples.label).sum() > 0
