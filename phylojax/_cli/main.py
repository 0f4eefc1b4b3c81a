"""Reads the command line, and turns errors and warnings into plain messages."""

import argparse
import contextlib
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

import jax

import phylojax
from phylojax._cli import compare, date, devices, fit, place, sample, search
from phylojax._errors import InputError


def parser() -> argparse.ArgumentParser:
    root = argparse.ArgumentParser(
        prog="phylojax", description=phylojax.__doc__, allow_abbrev=False
    )
    root.add_argument("--version", action="version", version=f"phylojax {phylojax.__version__}")
    commands = root.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in fit, search, compare, sample, date, place, devices:
        command = commands.add_parser(
            module.__name__.rpartition(".")[2],
            help=module.__doc__,
            description=module.__doc__,
            allow_abbrev=False,
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return root


def keep_compiled_code() -> None:
    """Between runs, unless JAX has been told where already, or PHYLOJAX_CACHE is empty."""
    with contextlib.suppress(OSError, RuntimeError):  # there may be no home, or no right to write
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder = os.environ.get("PHYLOJAX_CACHE", str(home / "phylojax"))
        if folder and "JAX_COMPILATION_CACHE_DIR" not in os.environ:
            Path(folder).mkdir(mode=0o700, parents=True, exist_ok=True)
            if os.access(folder, os.W_OK):
                jax.config.update("jax_compilation_cache_dir", folder)
                jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.05)


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
    keep_compiled_code()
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
