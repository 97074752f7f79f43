"""`bench list`"""

import argparse
import json

from bench.catalogs import KINDS, catalog
from bench.cli.options import Commands


def add_to(commands: Commands) -> None:
    parser = commands.add_parser("list", help="show what there is to choose from")
    parser.add_argument("kind", metavar="|".join(KINDS), help="what to list")
    parser.add_argument("--json", action="store_true", help="print a JSON list of objects")
    parser.set_defaults(command=main)


def main(arguments: argparse.Namespace) -> None:
    entries = catalog(arguments.kind)
    if arguments.json:
        print(json.dumps(entries))
        return
    width = max(len(entry["name"]) for entry in entries)
    for entry in entries:
        print(f"{entry['name']:{width}}  {entry['description']}")
