"""From a folder of images to a frozen or pixel run, its predictions and its export."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image

import bench
from bench.cli import main
from bench.frozen.encoding import Encoding

COLOURS = {"=red": (220, 30, 30), "007": (30, 220, 30), "Café": (30, 30, 220)}
TWO_NETWORKS = """
from bench.methods.parts.pair import Pair
from torch.nn.functional import cross_entropy

class Both(Pair):
    def loss(self, batch):
        return sum(cross_entropy(net(batch.views[0]), batch.labels) for net in self.pair)
"""


@pytest.fixture
def photos(tmp_path):
    rng = np.random.default_rng(0)
    for label, colour in COLOURS.items():
        (tmp_path / "photos" / label).mkdir(parents=True)
        for number in range(8):
            pixels = rng.normal(colour, 25, (80, 90, 3)).clip(0, 255).astype(np.uint8)
            Image.fromarray(pixels).save(tmp_path / "photos" / label / f"{number}.png")
    return tmp_path / "photos"


@pytest.fixture
def frozen(photos, toy_encoder):
    def train(method="carol", **settings):
        settings = {"frozen.size": 32, **settings}
        return bench.run(method, dataset=str(photos), backbone=toy_encoder, epochs=20, settings=settings)

    return train


def test_a_frozen_run_classifies_its_images(frozen, photos, tmp_path, caplog):
    summary = frozen()
    (photos / "broken.jpg").write_bytes(b"no image")
    frame = bench.predict(summary["run_id"], photos)
    assert frame["label"].tolist() == [Path(path).parent.name for path in frame["path"]]
    assert len(frame) == 24 and "broken.jpg" in caplog.text

    output = tmp_path / "predictions.csv"
    assert [main(["predict", summary["run_dir"], str(photos), "--output", str(output)]) for _ in "12"] == [
        0,
        0,
    ]
    assert set(pd.read_csv(output, dtype=str)["label"]) == {"'=red", "007", "Café"}
    output.write_text("path,label\n")
    assert main(["predict", summary["run_dir"], str(photos), "--output", str(output)]) == 1
    assert output.read_text() == "path,label\n"


def test_features_are_computed_once_and_only_for_views_in_use(frozen, monkeypatch):
    views, batches = [], Encoding.batches
    monkeypatch.setattr(Encoding, "batches", lambda self, *a: views.append(self.view) or batches(self, *a))
    frozen("ce")
    assert set(views) == {"plain", "weak"}
    views.clear()
    frozen("carol")
    assert set(views) == {"strong"}


def test_the_documented_loader_needs_timm_alone_and_agrees_with_predict(frozen, photos, tmp_path):
    (tmp_path / "both.py").write_text(TWO_NETWORKS)
    summary = frozen(str(tmp_path / "both.py"), **{"train.lr": 1e-3})
    bench.export(summary["run_id"], tmp_path / "model")
    (photos / "Café" / "0.png").rename(tmp_path / "photo.png")
    expected = bench.predict(summary["run_id"], tmp_path / "photo.png").iloc[0]

    code = re.search(
        r"```python\n(.*?)```", Path(__file__).parents[2].joinpath("docs/models.md").read_text(), re.S
    )
    script = f"import sys; sys.modules['bench'] = None\n{code[1]}print(logits.softmax(1).max().item())"
    done = subprocess.run([sys.executable, "-X", "utf8", "-c", script], cwd=tmp_path, capture_output=True)
    label, confidence = done.stdout.decode().split()
    assert label == expected["label"] and expected["confidence"] < 0.99
    assert float(confidence) == pytest.approx(expected["confidence"], abs=1e-3)
    with pytest.raises(bench.BenchError, match="exists already"):
        bench.export(summary["run_id"], tmp_path / "model")


def test_a_pixel_run_predicts_as_it_did_in_training_and_exports(photos, tmp_path):
    settings = {"train.pretrained": False}
    job = {"dataset": str(photos), "protocol": "paper", "backbone": "test_resnet", "epochs": 3}
    summary = bench.run("ce", **job, settings=settings)
    samples = pd.read_parquet(Path(summary["run_dir"], "samples.parquet")).set_index("path")
    frame = bench.predict(summary["run_id"], photos).set_index("path").loc[samples.index]
    classes = json.loads(Path(summary["run_dir"], "config.json").read_text())["classes"]
    assert frame["label"].tolist() == [classes[index] for index in samples["suggested"]]

    model = timm.create_model(f"local-dir:{bench.export(summary['run_id'], tmp_path / 'm')}", pretrained=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        confidence = model.eval()(transform(Image.open(photos / frame.index[0]))[None]).softmax(1).max()
    assert confidence.item() == pytest.approx(frame["confidence"].iloc[0], abs=1e-4)
    assert model.pretrained_cfg["label_names"] == classes


def test_a_pretrained_pixel_run_predicts_and_exports_without_the_hub(photos, toy_encoder, monkeypatch):
    job = {"dataset": str(photos), "protocol": "paper", "backbone": "test_resnet", "epochs": 1}
    run = bench.run("ce", **job, settings={"train.pretrained": True})["run_id"]
    create = timm.create_model

    def offline(name, pretrained=False, **options):
        if pretrained:
            raise OSError("no network")
        return create(name, **options)

    monkeypatch.setattr(timm, "create_model", offline)
    assert len(bench.predict(run, photos)) == 24
    assert (bench.export(run, photos.with_name("model")) / "model.safetensors").exists()
    with pytest.raises(bench.BenchError, match="Can't write"):
        bench.export(run, photos / ("x" * 300))


def test_what_has_no_usable_model_is_refused(photos, tmp_path):
    with pytest.raises(bench.BenchError, match="is no run"):
        bench.predict("nothing", photos)
    summary = bench.run("ce", dataset="digits", epochs=1, train_size=50)
    folder = Path(summary["run_dir"])
    assert len(bench.predict(folder, photos)) == 24
    with pytest.raises(bench.BenchError, match="timm alone can't"):
        bench.export(folder, tmp_path / "model")
    assert not (tmp_path / "model").exists()

    (folder / "model.safetensors").write_bytes(b"half")
    with pytest.raises(bench.BenchError, match="damaged"):
        bench.predict(folder, photos)
    (folder / "summary.json").write_text(json.dumps(summary | {"pulled_from": "project"}))
    with pytest.raises(bench.BenchError, match="pulled from project"):
        bench.predict(folder, photos)
    (folder / "summary.json").unlink()
    with pytest.raises(bench.BenchError, match="not finished"):
        bench.predict(folder, photos)
