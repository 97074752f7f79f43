"""An image file's bytes as the picture that a person sees."""

import hashlib
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

MOST_PIXELS = 150_000_000
KEY_BYTES = 16

Image.init()
# Pillow knows more formats, but hands some of them to other programs.
FORMATS: list[str] = [
    f for f in ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000") if f in Image.OPEN
]
warnings.filterwarnings("ignore", module=r"PIL\.")  # of odd metadata, and of sizes that are checked here

_MALFORMED = (OSError, SyntaxError, ValueError, TypeError, EOFError, LookupError, RuntimeError, struct.error)
_TOO_LARGE = f"too large: over {MOST_PIXELS // 10**6} megapixels"


class Unreadable(Exception):
    """Why a file gives no picture."""


class Facts(NamedTuple):
    key: bytes  # a digest of the file's content
    size: tuple[int, int]  # height and width, when upright


def decode(file: BinaryIO, shorter_side: int) -> Image.Image:
    """Upright RGB, on white where it is transparent. A JPEG may shrink, but not below `shorter_side`."""
    with _explained():
        return _picture(_open(file), shorter_side)


def examine(file: BinaryIO) -> Facts:
    """Decode to the end, as nothing less shows that a file is whole."""
    with _explained():
        image = _open(file)
        short, long = sorted(image.size)
        picture = _picture(image, short if 0 < long - short < 8 else 1)  # an eighth of that would look square
        return Facts(content_key(file), (long, short) if picture.height > picture.width else (short, long))


def content_key(file: BinaryIO) -> bytes:
    file.seek(0)
    return hashlib.file_digest(file, "sha256").digest()[:KEY_BYTES]  # type: ignore[call-overload]


def _open(file: BinaryIO) -> Image.Image:
    image = Image.open(file, formats=FORMATS)
    if image.width * image.height > MOST_PIXELS:
        raise Unreadable(_TOO_LARGE)
    return image


def _picture(image: Image.Image, shorter_side: int) -> Image.Image:
    image.draft(None, (shorter_side, shorter_side))
    image.load()
    with suppress(*_MALFORMED):  # damaged metadata does not spoil the picture
        ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey at 255
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "F" and np.nanmax(values := np.asarray(image)) <= 1:
        image = Image.fromarray(values * 255)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError:
        raise Unreadable("not an image, or in a format that can't be read") from None
    except Image.DecompressionBombError:
        raise Unreadable(_TOO_LARGE) from None
    except _MALFORMED as error:
        raise Unreadable("damaged or cut short") from error
