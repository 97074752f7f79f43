"""`results/LEADERBOARD.md`, from the shipped results alone. `make leaderboard` runs this file."""

from bench.paths import shipped, write_atomically
from bench.reports.formats import markdown
from bench.reports.leaderboard import board_table, boards
from bench.reports.measured import load_shipped
from bench.reports.results import Run
from bench.reports.tables import build

PATH = shipped("results") / "LEADERBOARD.md"
ABLATIONS = ("carol-table4", "rocl-table5")
HEAD = """# Leaderboard

`make leaderboard` writes this page from `results/measured/`, which has the config, commit, hardware and
command of each run. [Tables](../docs/tables.md#the-leaderboard) explains the marks.

"""


def text() -> str:
    """The methods' boards, then the ablations on digits, which read better in their papers' layouts."""
    results = load_shipped()
    ranked = results.drop([run.Index for run in results.itertuples() if _only_an_ablation(run)])
    ablations = [table for name in ABLATIONS for table in build(name, results, {"dataset": "digits"})]
    return HEAD + markdown([*map(board_table, boards(ranked)), *ablations])


def _only_an_ablation(run: Run) -> bool:
    """A variant of a method, or a run under the noise that only RoCL's table has."""
    return run.dataset == "digits" and (bool(run.changes) or run.noise.startswith("symx"))


if __name__ == "__main__":
    write_atomically(PATH, text().encode())
