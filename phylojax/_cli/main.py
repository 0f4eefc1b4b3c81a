"""Reads the command line, and turns errors and warnings into plain messages."""

import argparse
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence

import phylojax
from phylojax._cli import date, fit
from phylojax._errors import InputError


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="phylojax", description=phylojax.__doc__, allow_abbrev=False
    )
    root.add_argument("--version", action="version", version=f"phylojax {phylojax.__version__}")
    commands = root.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in {"fit": fit, "date": date}.items():
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return root


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    gc.freeze()  # or searching JAX's modules for garbage takes a tenth of a short run
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as in the files that it writes
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: print(
            f"phylojax: warning: {message}", file=sys.stderr
        )
        try:
            options.run(options)
            sys.stdout.flush()
        except InputError as error:
            print(f"phylojax: error: {error}", file=sys.stderr)
            return 2
        except KeyboardInterrupt:
            print("phylojax: interrupted", file=sys.stderr)
            return 130
        except BrokenPipeError:  # as from `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
    return 0
