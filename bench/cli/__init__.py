"""The `bench` command. Each file here is one command: it parses, calls the library and prints."""

import argparse
import io
import pkgutil
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from bench.errors import BenchError, Interrupted


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # tables hold ± and ✓, whatever the locale
        sys.stdout.reconfigure(encoding="utf-8")
    parser = argparse.ArgumentParser(prog="bench", description="Benchmarks for learning with noisy labels.")
    parser.add_argument("--version", action="store_true", help="show the installed version and exit")
    commands = parser.add_subparsers(metavar="COMMAND")
    for module in pkgutil.iter_modules(__path__):
        if module.name != "options":
            import_module(f"{__name__}.{module.name}").add_to(commands)
    arguments = parser.parse_args(argv)
    if arguments.version:
        from importlib.metadata import version

        print("noisybench", version("noisybench"))
        return 0
    if "command" not in arguments:
        parser.print_help(sys.stderr)
        return 2
    try:
        return arguments.command(arguments) or 0
    except BenchError as error:
        print(f"bench: {error}", file=sys.stderr)
        return 1
    except Interrupted as stop:
        print(stop, file=sys.stderr)
        return 128 + stop.signal_number
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return 128 + signal.SIGINT
