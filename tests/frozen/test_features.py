import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from filelock import FileLock
from PIL import Image
from timm.data import create_transform

from bench import BenchError
from bench.datasets.files import find_images
from bench.datasets.views import Views
from bench.frozen import encoding, features
from bench.frozen.encoder import Encoder
from bench.frozen.features import embed
from bench.paths import data_dir
from bench.training.hardware import choose_hardware

CPU = choose_hardware("cpu", "fp32")
IMAGES = np.random.default_rng(0).integers(256, size=(40, 16, 16, 3), dtype=np.uint8)


@pytest.fixture
def encoder(toy_encoder):
    return Encoder(toy_encoder, 32)


@pytest.fixture
def encoded(monkeypatch):
    """The size of each batch that goes through a model."""
    sizes, encode = [], encoding.Encoding._encode

    def counted(self, batch):
        sizes.append(len(batch))
        return encode(self, batch)

    monkeypatch.setattr(encoding.Encoding, "_encode", counted)
    return sizes


def photos(folder):
    folder.mkdir()
    for number, size in enumerate([(150, 90), (70, 200), (20, 30)]):
        Image.fromarray(IMAGES[number]).resize(size).save(folder / f"{number}.png")
    return find_images(folder)[0]


def test_features_are_those_of_plain_timm_with_the_stated_preprocessing(encoder, tmp_path):
    files, transform = (
        photos(tmp_path / "photos"),
        create_transform(**json.loads(json.dumps(encoder.preprocessing))),
    )
    with torch.no_grad():
        expected = encoder.build()(torch.stack([transform(Image.open(path)) for path in files.paths]))
    found = embed(files, encoder, CPU)
    assert found.dtype == np.float16 and found.shape == (3, encoder.width)
    np.testing.assert_allclose(found, expected, atol=2e-3)
    assert embed(IMAGES[:0], encoder, CPU).shape == (0, encoder.width)


def test_only_new_content_is_encoded(encoder, encoded, tmp_path):
    first = embed(IMAGES[:30], encoder, CPU)
    rows = np.array([35, 7, 7, 2, 35])
    assert (embed(IMAGES[rows], encoder, CPU)[1:4] == first[rows[1:4]]).all()
    assert sum(encoded) == 31
    before = embed(photos(tmp_path / "here"), encoder, CPU)
    moved = find_images((tmp_path / "here").rename(tmp_path / "there"))[0]
    assert (embed(moved, encoder, CPU) == before).all()
    assert sum(encoded) == 34
    embed(IMAGES[:1], Encoder(encoder.backbone, 48), CPU)
    assert sum(encoded) == 35


def test_a_full_cache_needs_neither_timm_nor_torch(encoder):
    embed(np.zeros((2, 8, 8, 3), np.uint8), encoder, CPU)
    script = (
        "import sys, numpy; from bench.frozen.features import Encoder, embed;"
        f"assert len(embed(numpy.zeros((2, 8, 8, 3), 'uint8'), {encoder!r}, None)) == 2;"
        "assert not {'timm', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("view", ["weak", "strong"])
@pytest.mark.parametrize("large", [False, True])
def test_a_view_depends_on_the_image_and_the_copy_alone(encoder, monkeypatch, tmp_path, view, large):
    images, views = photos(tmp_path / "photos") if large else IMAGES, Views(2, True, "randaugment")
    together = embed(images, encoder, CPU, view=view, views=views)
    monkeypatch.setenv("BENCH_DATA", str(tmp_path / "another"))
    np.testing.assert_allclose(
        embed(images[1:2], encoder, CPU, view=view, views=views), together[1:2], atol=2e-3
    )
    for other in ({"view": "plain"}, {"copy": 1}, {"views": Views(0, False, "pixel-noise")}):
        changed = embed(images[:3], encoder, CPU, **{"view": view, "views": views} | other)
        assert not np.allclose(changed, together[:3], atol=2e-3)


def test_an_interrupted_job_keeps_its_work(encoder, encoded, monkeypatch):
    monkeypatch.setattr(features, "SHELVES", 1)
    monkeypatch.setattr(features, "SAVE_SECONDS", 0)
    monkeypatch.setitem(encoding.BATCH_PIXELS, "cpu", 8 * 32**2)
    encode = encoding.Encoding._encode

    def interrupted(self, batch):
        if len(encoded) == 3:
            raise KeyboardInterrupt
        return encode(self, batch)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(encoding.Encoding, "_encode", interrupted)
        embed(IMAGES, encoder, CPU)
    resumed = embed(IMAGES, encoder, CPU)
    assert sum(encoded) == len(IMAGES)
    np.testing.assert_allclose(resumed, embed(IMAGES, encoder, CPU), atol=0)


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:-200] + bytes(200), lambda b: b""]
)
def test_a_damaged_shard_is_encoded_again(encoder, encoded, damage):
    expected = embed(IMAGES, encoder, CPU)
    shard = min(data_dir().rglob("*.safetensors"))
    shard.write_bytes(damage(shard.read_bytes()))
    np.testing.assert_allclose(embed(IMAGES, encoder, CPU), expected, atol=2e-3)
    repeated = sum(encoded) - len(IMAGES)
    assert 0 < repeated < 10
    embed(IMAGES, encoder, CPU)
    assert sum(encoded) == len(IMAGES) + repeated


def test_jobs_at_the_same_time_repeat_nothing(encoder, encoded):
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda start: embed(IMAGES[start:], encoder, CPU, quiet=True), (0, 5, 10)))
    assert sum(encoded) == len(IMAGES)
    assert (results[0][10:] == results[2]).all() and (results[1][5:] == results[2]).all()


def test_a_job_encodes_all_else_before_it_waits_for_another(encoder, encoded, monkeypatch):
    locked, encoded_before_waiting = features.cache.locked, []

    def first_shelf_is_taken(path, wait):
        if wait:
            encoded_before_waiting.append(sum(encoded))
            taken[0].release()
        elif not taken:
            taken.append(FileLock(path.with_suffix(".lock")))
            taken[0].acquire()
        return locked(path, wait)

    taken = []
    monkeypatch.setattr(features.cache, "locked", first_shelf_is_taken)
    embed(IMAGES, encoder, CPU)
    assert encoded_before_waiting == [len(IMAGES) - encoded[-1]] and sum(encoded) == len(IMAGES)


def test_unknown_names_are_explained(encoder):
    with pytest.raises(BenchError, match="Did you mean 'strong'"):
        embed(IMAGES, encoder, CPU, view="strog")
    with pytest.raises(BenchError, match="Unknown backbone"):
        embed(IMAGES, Encoder("resnet5o", 32), CPU)
