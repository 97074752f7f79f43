import os

import numpy as np
import pytest
from PIL import Image

from bench.datasets import decoding, scanning
from bench.datasets.files import find_images
from bench.errors import BenchError
from bench.paths import data_dir


def palette():
    image = Image.new("P", (8, 6), 1)
    image.putpalette([0, 0, 0, 200, 30, 30])
    return image


@pytest.mark.parametrize(
    ("name", "image", "options", "seen"),
    [
        ("grey.png", Image.new("L", (8, 6), 90), {}, (90, 90, 90)),
        ("bits.png", Image.new("1", (8, 6), 1), {}, (255, 255, 255)),
        ("cmyk.jpg", Image.new("CMYK", (8, 6), (0, 255, 255, 0)), {}, (255, 0, 0)),
        ("palette.gif", palette(), {}, (200, 30, 30)),
        ("clear-palette.png", palette(), {"transparency": 1}, (255, 255, 255)),
        ("half-clear.png", Image.new("RGBA", (8, 6), (0, 0, 255, 128)), {}, (127, 127, 255)),
        ("clear-grey.png", Image.new("LA", (8, 6), (0, 0)), {}, (255, 255, 255)),
        ("deep.png", Image.new("I;16", (8, 6), 100 * 257), {}, (100, 100, 100)),
        ("deep.tif", Image.fromarray(np.full((6, 8), 100 * 257, ">u2")), {}, (100, 100, 100)),
        ("float.tif", Image.new("F", (8, 6), 0.5), {}, (127, 127, 127)),
        ("misnamed.php", Image.new("RGB", (8, 6), (1, 2, 3)), {"format": "PNG"}, (1, 2, 3)),
    ],
)
def test_images_load_as_a_person_sees_them(tmp_path, name, image, options, seen):
    image.save(tmp_path / name, **options)
    opened = find_images(tmp_path / name)[0].open(0, 6)
    assert (opened.mode, opened.size) == ("RGB", (8, 6))
    assert opened.getpixel((3, 3)) == pytest.approx(seen, abs=2)


def test_a_rotated_jpeg_is_upright_and_shrinks_no_further_than_asked(tmp_path):
    stored = Image.new("RGB", (160, 80))
    stored.paste("white", (0, 0, 80, 80))
    (exif := Image.Exif())[0x0112] = 6  # its left side is the top
    stored.save(tmp_path / "a.jpg", exif=exif)
    files, _ = find_images(tmp_path / "a.jpg")
    image = files.open(0, 15)
    assert files.sizes.tolist() == [[160, 80]] and image.size == (20, 40)
    assert min(image.getpixel((10, 5))) > 240 and max(image.getpixel((10, 35))) < 15


def test_unusable_files_are_listed_and_system_files_are_not(tree, picture, monkeypatch):
    root = tree("a/good.png", "a/.hidden.png", ".git/b.png", "__MACOSX/a/c.png", "a/@eaDir/d.png")
    for name in ("Thumbs.db", "desktop.ini", "notes.txt", "empty.jpg"):
        (root / "a" / name).touch()
    for name in ("cut.jpg", "cut.png"):
        path = picture(root / name, size=(40, 40))
        path.write_bytes(path.read_bytes()[:-300])
    picture(root / "huge.png", size=(50, 50))
    monkeypatch.setattr(decoding, "MOST_PIXELS", 2000)
    (root / "gone.png").symlink_to("nowhere")
    (root / "a" / "circle").symlink_to(root)
    os.mkfifo(root / "pipe.png")
    files, skipped = find_images(root)
    assert list(files.names) == ["a/good.png"] and list(files.paths) == [str(root / "a/good.png")]
    causes = {
        "a/empty.jpg": "not an image",
        "cut.jpg": "damaged",
        "cut.png": "damaged",
        "gone.png": "missing",
    }
    causes |= {"huge.png": "too large", "pipe.png": "not a file"}
    assert [name for name, _ in skipped] == list(causes)
    assert all(reason.startswith(causes[name]) for name, reason in skipped)


def test_only_new_or_changed_files_are_read_again(tree, picture, monkeypatch):
    root = tree(*(f"{number}.bmp" for number in range(40)))
    first, read, examine = find_images(root)[0], [], scanning._examine
    monkeypatch.setattr(scanning, "_examine", lambda path: read.append(path) or examine(path))
    assert np.array_equal(find_images(root)[0].keys, first.keys) and not read

    picture(root / "0.bmp", seed=99)
    (root / "9.bmp").rename(root / "moved.bmp")
    second = find_images(root)[0]
    assert sorted(read) == [str(root / "0.bmp"), str(root / "moved.bmp")]
    assert np.flatnonzero((second.keys != first.keys).any(axis=1)).tolist() == [0]
    with pytest.raises(BenchError, match=r"0\.bmp was changed"):
        first.open(0, 8)


def test_a_damaged_or_unwritable_memo_costs_only_time(tree, monkeypatch):
    root = tree("a.png", "b.png")
    keys = find_images(root)[0].keys
    next(data_dir().glob("scans/*.safetensors")).write_bytes(b"rubbish")
    assert np.array_equal(find_images(root)[0].keys, keys)
    monkeypatch.setenv("BENCH_DATA", str(root / "a.png" / "cache"))
    assert np.array_equal(find_images(root)[0].keys, keys)


def test_a_name_that_is_not_utf8_can_be_opened_and_printed(tree):
    files, _ = find_images(tree(os.fsdecode(b"caf\xe9.png")))
    assert files.names[0] == r"caf\xe9.png" and files.open(0, 8).size == (12, 10)


def test_a_linked_image_keeps_the_name_that_it_was_given_by(tree):
    root = tree("blob.png")
    (root / "cat.png").symlink_to("blob.png")
    assert list(find_images(root / "cat.png")[0].names) == ["cat.png"]


def test_a_path_that_cannot_be_reached_is_explained(tmp_path):
    (tmp_path / "circle").symlink_to("circle")
    for name in ("absent", "circle", "x" * 300):
        with pytest.raises(BenchError, match="There is no file or folder"):
            find_images(tmp_path / name)


def test_a_nearly_square_portrait_keeps_its_shape(tmp_path):
    Image.new("RGB", (249, 256)).save(tmp_path / "portrait.jpg")
    assert find_images(tmp_path)[0].sizes.tolist() == [[256, 249]]
