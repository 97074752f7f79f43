"""The papers' datasets, as small trees in their published layouts."""

import io
import shutil
import tarfile
import zipfile

import numpy as np
import pytest
from scipy.io import savemat

from bench.datasets import store
from bench.errors import BenchError
from bench.paths import data_dir, shipped

WNIDS = [f"n{number:08}" for number in range(1, 53)]


def labelled(split):
    return dict(zip(split.images.names, split.labels.tolist(), strict=True))


def write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


def pack(folder, file, kind="tar"):
    made = shutil.make_archive(str(folder), kind, folder.parent, folder.name)
    file.parent.mkdir(exist_ok=True)
    return shutil.move(made, file)


@pytest.fixture
def web_bird(tree):
    names = "train/b/1.jpg", "train/b/2.jpg", "train/a/1.jpg", "val/b/1.jpg"
    return tree(*names, root="web-bird", size=(40, 30))


@pytest.fixture
def webvision(tree):
    names = [f"google/q0001/{name}.jpg" for name in "abcd"] + [f"val_images_256/val{n}.jpg" for n in (1, 2)]
    root = tree(*names, root="webvision")
    write(root / "info/synsets.txt", (f"{wnid} kind {n}, other name" for n, wnid in enumerate(WNIDS)))
    train = [f"google/q0001/{name}.jpg {label}" for name, label in zip("abce", (49, 0, 50, 0), strict=True)]
    write(root / "info/train_filelist_google.txt", train)
    write(root / "info/val_filelist.txt", ["val1.jpg 49", "val2.jpg 51"])
    return root


def test_tiny_imagenet(tree, tmp_path):
    names = "train/n2/images/n2_0.JPEG", "train/n1/images/n1_0.JPEG", "val/images/val_0.JPEG"
    root = tree(*names, "test/images/test_0.JPEG", root="tiny-imagenet-200")
    write(root / "wnids.txt", ["n2", "n1"])
    write(root / "words.txt", ["n0\tentity", "n1\tcrane, bird", "n2\tcrane"])
    write(root / "train/n1/n1_boxes.txt", ["n1_0.JPEG\t0\t0\t1\t1"])
    write(root / "val/val_annotations.txt", ["val_0.JPEG\tn2\t0\t0\t1\t1"])
    hashes = set()
    for copy in (root, pack(root, tmp_path / "got/tiny-imagenet-200.zip", "zip"), tmp_path / "got"):
        store.import_data("tiny-imagenet", copy)
        dataset = store.load("tiny-imagenet")
        assert labelled(dataset.train) == {names[1]: 0, names[0]: 1} and labelled(dataset.test) == {
            names[2]: 1
        }
        hashes.add(dataset.sha256)
    assert len(hashes) == 1 and dataset.card.classes == ("crane (n1)", "crane (n2)") and not dataset.skipped
    assert not dataset.complete and "2 of 100,000 training" in store.remarks(dataset)[0]


def test_the_real_tiny_imagenet_sample(real_data):
    if not (sample := real_data / "tiny-imagenet-sample.tar.gz").exists():
        pytest.skip(f"there is no {sample}")
    store.import_data("tiny-imagenet", sample)
    dataset = store.load("tiny-imagenet")
    assert np.bincount(dataset.train.labels).tolist() == [100] * 20 and not dataset.skipped
    assert np.bincount(dataset.test.labels).tolist() == [50] * 20


def test_a_web_dataset_keeps_cut_jpegs_and_outlives_its_source(web_bird, tmp_path):
    cut = web_bird / "train/b/2.jpg"
    cut.write_bytes(cut.read_bytes()[:-200])
    (web_bird / "train/a/page.jpg").write_text("<html>")
    (web_bird / "train/a/._1.jpg").write_text("a Mac's")
    store.import_data("web-bird", pack(web_bird, tmp_path / "web-bird.tar.gz", "gztar"))
    shutil.rmtree(web_bird)
    dataset = store.load("web-bird")
    assert labelled(dataset.train) == {"train/a/1.jpg": 0, "train/b/1.jpg": 1, "train/b/2.jpg": 1}
    assert dataset.card.classes == ("a", "b") and dataset.test.labels.tolist() == [1]
    assert [name for name, _ in dataset.skipped] == ["train/a/page.jpg"]
    assert dataset.train.images[np.array([2])].open(0, 30).size == (40, 30)


def test_webvision_follows_its_lists(webvision, tmp_path):
    for folder, file in {
        "google": "google_resized_256",
        "val_images_256": "val_images_256",
        "info": "info",
    }.items():
        pack(webvision / folder, tmp_path / f"got/{file}.tar")
    for copy in (webvision, tmp_path / "got"):
        store.import_data("webvision", copy)
        dataset = store.load("webvision")
        assert labelled(dataset.train) == {"google/q0001/a.jpg": 1, "google/q0001/b.jpg": 0}
        assert labelled(dataset.test) == {"val_images_256/val1.jpg": 1}
        assert dataset.card.classes == ("kind 0", "kind 49")
        assert dataset.skipped == [("google/q0001/e.jpg", "missing")]
    assert dataset.ilsvrc is None and "ILSVRC2012_devkit_t12.tar.gz" in store.remarks(dataset)[-1]


@pytest.mark.parametrize("form", ["devkit", "wnids", "numbers", "list"])
def test_ilsvrc_in_each_form(webvision, tree, tmp_path, form):
    numbers, names = (49, 51, 0), [f"ILSVRC2012_val_{row:08}.JPEG" for row in (1, 2, 3)]
    folders = {"wnids": [f"{WNIDS[n]}/" for n in numbers], "numbers": [f"{n}/" for n in numbers]}
    root = tree(*map(str.__add__, folders.get(form, [""] * 3), names), root="imagenet/val").parent
    if form == "list":
        write(root / "imagenet_val.txt", map("{} {}".format, names, numbers))
    if form == "devkit":
        kit = tmp_path / "ILSVRC2012_devkit_t12"
        write(kit / "data/ILSVRC2012_validation_ground_truth.txt", (52 - n for n in numbers))
        synsets = np.array(
            [(52 - n, w) for n, w in enumerate(WNIDS)], [("ILSVRC2012_ID", "O"), ("WNID", "O")]
        )
        savemat(kit / "data/meta.mat", {"synsets": synsets[:, None]})
        pack(kit, root / "ILSVRC2012_devkit_t12.tar.gz", "gztar")
        shutil.make_archive(str(root / "ILSVRC2012_img_val"), "tar", root / "val")
        shutil.rmtree(root / "val")
    with pytest.raises(BenchError, match="WebVision must come before"):
        store.import_data("webvision", root)
    store.import_data("webvision", webvision)
    without = store.load("webvision").sha256
    store.import_data("webvision", root)
    dataset = store.load("webvision")
    assert labelled(dataset.ilsvrc) == {names[0]: 1, names[2]: 0} and dataset.sha256 != without


def test_what_is_missing_is_named(webvision, web_bird, tree):
    with pytest.raises(BenchError, match=r"bench data fetch web-car.*web-car.tar.gz.*train/CLASS/"):
        store.load("web-car")
    with pytest.raises(BenchError, match="no training images of Web-Car"):
        store.import_data("web-car", web_bird)
    with pytest.raises(BenchError, match="name too long"):
        store.import_data("web-bird", web_bird / ("x" * 300))
    with pytest.raises(BenchError, match="class 'c', which training lacks"):
        store.import_data("web-bird", tree("val/c/1.jpg", root="web-bird"))
    (webvision / "info/val_filelist.txt").unlink()
    with pytest.raises(BenchError, match=r"it has no val_filelist.txt. PATH is or holds info.tar"):
        store.import_data("webvision", webvision)
    assert not [path for path in data_dir().iterdir() if path.suffix != ".lock"]


@pytest.mark.parametrize("name", ["../a.jpg", "/tmp/a.jpg", "a/../../a.jpg", "..\\a.jpg", "link", "zip"])
def test_an_archive_that_escapes_its_folder_is_refused(tmp_path, name):
    archive = tmp_path / ("a.zip" if name == "zip" else "a.tar")
    if name == "zip":
        with zipfile.ZipFile(archive, "w") as file:
            file.writestr("../a.jpg", "")
    else:
        member = tarfile.TarInfo(name)
        if name == "link":
            member.type, member.linkname = tarfile.SYMTYPE, "../outside"
        with tarfile.open(archive, "w") as file:
            file.addfile(member, io.BytesIO())
    with pytest.raises(BenchError, match="points outside"):
        store.import_data("web-bird", archive)


@pytest.mark.parametrize("garbled", [b"\xff\xff", b"\0\0"])
def test_a_zip_with_a_garbled_name_is_called_damaged(tmp_path, garbled):
    with zipfile.ZipFile(archive := tmp_path / "a.zip", "w") as file:
        file.writestr("é/train/a/1.jpg", "")
    archive.write_bytes(archive.read_bytes().replace("é/".encode(), garbled + b"/"))
    with pytest.raises(BenchError, match="Cannot import"):
        store.import_data("web-bird", archive)


def test_a_damaged_pack_names_its_cure(web_bird):
    path = store.import_data("web-bird", web_bird)
    content = path.read_bytes()
    path.write_bytes(content[:500] + bytes(20) + content[520:])
    with pytest.raises(BenchError, match=r"damaged.*bench data import web-bird"):
        store.load("web-bird").train.images.open(0, 8)
    path.write_bytes(content[:-10])
    with pytest.raises(BenchError, match=r"damaged.*bench data import web-bird"):
        store.load("web-bird")


def test_fetch_streams_to_disk_and_a_part_never_replaces_the_whole(tiny, serve, web_bird, tmp_path):
    def use_mirror(behaviour):
        requests = serve(behaviour)
        mirror = store.load_card("tiny").archive.mirrors[0]
        card = (
            (shipped("datasets") / "web-bird.toml").read_text().replace("18_388", "3").replace("5_794", "1")
        )
        tiny.write("cards/web-bird.toml", f"{card[: card.index('mirrors')]}mirrors = [{mirror!r}]".encode())
        return requests

    tiny.files["web-bird.tar.gz"] = pack(web_bird, tmp_path / "a.tar.gz", "gztar").read_bytes()
    for fault, cause in (("truncated", "Could not download"), ("error-page", "is not Web-Bird")):
        use_mirror(fault)
        with pytest.raises(BenchError, match=cause):
            store.fetch("web-bird")
    requests = use_mirror("good")
    assert store.fetch("web-bird") == store.fetch("web-bird") and len(requests) == 3
    assert sorted(path.name for path in data_dir().iterdir() if path.suffix != ".lock") == ["web-bird.pack"]
    (web_bird / "train/b/2.jpg").unlink()
    with pytest.raises(BenchError, match="only part of Web-Bird"):
        store.import_data("web-bird", web_bird)
    assert store.load("web-bird").complete
