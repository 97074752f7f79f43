"""`bench ship`"""

import argparse
from pathlib import Path

from bench.cli.options import Commands
from bench.cli.sweep import add_shrink_options, shrink_options


def add_to(commands: Commands) -> None:
    parser = commands.add_parser(
        "ship",
        help="add your runs to the results that ship with noisybench",
        description="Write the records in BENCH_RESULTS as compact text, for a checkout of noisybench. "
        "The flags choose among the runs, as they do for the leaderboard.",
    )
    parser.add_argument(
        "--output", default="results/measured", type=Path, metavar="FOLDER", help="default: results/measured"
    )
    add_shrink_options(parser)
    parser.set_defaults(command=main)


def main(arguments: argparse.Namespace) -> None:
    from bench.reports.measured import can_ship, ship
    from bench.reports.results import load_results
    from bench.reports.tables import select

    chosen = list(select(load_results(), shrink_options(arguments)).itertuples())
    runs = [run for run in chosen if can_ship(run)]
    written = ship(runs, arguments.output.expanduser())
    print(f"Runs written to {arguments.output}: {written}. `make leaderboard` updates its page.")
    if left := len(chosen) - len(runs):
        print(f"Left out, as unfinished or of a plug-in, own data or a partial copy: {left}.")
    if vague := sum(not run.commit or run.commit.endswith("-dirty") for run in runs):
        print(f"Trained on code that no commit holds exactly: {vague}.")
