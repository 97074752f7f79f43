"""The contact sheet: one web page, of bounded size, that needs no other file."""

import base64
import io
from importlib.resources import files
from pathlib import Path

import jinja2
from PIL import Image

from bench.auditing.findings import Findings
from bench.datasets.files import open_image
from bench.errors import BenchError, unwritable
from bench.paths import write_atomically

SIGNATURE = b'<meta name="generator" content="noisybench audit">'
MOST_SUSPECT, BORDERLINE, PAIRS, PER_PAIR, SKIPPED = 240, 24, 15, 6, 1000  # the most shown of each
THUMBNAIL = 144  # pixels


def check_sheet(path: Path) -> None:
    """Before the work starts: the page must be new or an earlier sheet."""
    try:
        with path.open("rb") as file:
            if SIGNATURE not in file.read(1000):
                raise BenchError(f"{path} exists, and is no audit's contact sheet. Name another output.")
    except FileNotFoundError:
        pass
    except OSError as error:
        raise unwritable(path, error) from None


def write_sheet(path: Path, findings: Findings) -> None:
    def picture(row: int) -> str:
        assert findings.images is not None
        image, jpeg = open_image(findings.images, row, THUMBNAIL), io.BytesIO()
        image.thumbnail((THUMBNAIL, THUMBNAIL), Image.Resampling.BICUBIC)
        image.save(jpeg, "JPEG", quality=95 if max(image.size) < THUMBNAIL else 80, comment=b"")
        return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"

    flagged, table = findings.flagged, findings.table
    pairs = [
        (pair, flagged[(flagged.label == pair.label) & (flagged.suggested == pair.suggested)].head(PER_PAIR))
        for pair in findings.confusions.head(PAIRS).itertuples()
    ]
    source = (files(__package__) / "sheet.html").read_text(encoding="utf-8")
    page = jinja2.Template(source, autoescape=True, trim_blocks=True).render(
        findings=findings,
        sizes=table.label.value_counts().to_dict(),
        pairs=pairs,
        suspects=flagged.head(MOST_SUSPECT),
        borderline=table[~table.flagged].head(BORDERLINE),
        skipped=findings.skipped[:SKIPPED],
        picture=None if findings.images is None else picture,
    )
    try:
        write_atomically(path, page.encode())
    except OSError as error:
        raise unwritable(path, error) from None
