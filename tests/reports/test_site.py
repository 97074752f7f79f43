import html
import json
import os
import re
import shutil
import subprocess

import pytest

import bench
from bench.cli import main

NAME = "<b>a_b&c</b>"
PROBE = """<script>addEventListener("load", () => {
  const table = document.querySelector("table");
  const sorted = (column) => {
    table.tHead.rows[0].cells[column].querySelector("button").click();
    return [...table.tBodies[0].rows].map((row) => row.cells[0].textContent);
  };
  const orders = [sorted(1), sorted(1), sorted(0)];
  const summary = table.querySelector("summary");
  summary.click();
  const command = summary.nextElementSibling.innerText;
  const drawn = [...document.images].map((image) => image.naturalWidth > 0);
  document.title = JSON.stringify({orders, command, drawn, bold: document.querySelectorAll("b").length});
});</script>"""


def test_the_site_has_every_page_it_links_to(made_up, tmp_path, capsys, caplog):
    made_up(changes={"train.epochs": 10})
    (made_up(seed=1) / "summary.json").write_text("{")
    (made_up("ce") / "metrics.jsonl").write_text("damaged\n")
    mine = tmp_path / "mine.toml"
    mine.write_text('title = "My grid"\nmethod = "ce"\nnoise = "sym50"')
    site = tmp_path / "site"
    assert main(["report", str(mine), "--output", str(site)]) == 0
    assert capsys.readouterr().out == f"{site / 'index.html'}\n"
    index = (site / "index.html").read_text()
    files = re.findall(r'(?:<a href|src)="([^"]+)"', index)
    assert {"figures.html", "rocl-table7.html", "images/curves-1-1.svg"} <= set(files)
    assert all((site / file).is_file() for file in files)
    assert "Skipped the damaged record run2" in index
    assert [sum(name in message for message in caplog.messages) for name in ("run2", "run3")] == [1, 1]
    assert "90.00 (n=1)" in (site / "sweep-1.html").read_text()
    assert "(shrunken: --epochs 10)" in (site / "carol-table4.html").read_text()
    assert "bench sweep rocl-figures" in (site / "figures.html").read_text()


def test_another_site_is_not_overwritten(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(bench.BenchError, match="Choose another --output"):
        bench.report(tmp_path)
    assert (tmp_path / "index.html").read_text() == "mine"


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_in_a_browser(made_up, tmp_path):
    made_up(NAME, 9), made_up("mid$^$", 10), made_up("top", 100), made_up("broken", failure="diverged")
    index = bench.report(tmp_path / "site")
    probe = index.with_name("probe.html")
    probe.write_bytes(index.read_bytes().replace(b"</body>", PROBE.encode() + b"</body>"))
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --dump-dom"
    )
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", probe.as_uri()]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--no-sandbox")
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert json.loads(html.unescape(re.search("<title>(.*)</title>", dom)[1])) == {
        "orders": [
            ["top", "mid$^$", NAME, "broken"],
            [NAME, "mid$^$", "top", "broken"],
            [NAME, "broken", "mid$^$", "top"],
        ],
        "command": f"bench run --method '{NAME}' --noise sym50 --protocol paper --seed 0",
        "drawn": [True],
        "bold": 0,
    }
