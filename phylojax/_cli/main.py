"""Reads the command line, and turns errors and warnings into plain messages."""

import contextlib
import gc
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path

from phylojax._cli.flags import parser


def keep_compiled_code() -> None:
    """Between runs, unless JAX has been told where already, or PHYLOJAX_CACHE is empty."""
    import jax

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
    from phylojax._errors import InputError  # it imports JAX, which --help does not wait for

    command = importlib.import_module(f"phylojax._cli.{options.command}")
    keep_compiled_code()
    gc.freeze()  # or searching JAX's modules for garbage takes a tenth of a short run
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as in the files that it writes
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: print(
            f"phylojax: warning: {message}", file=sys.stderr
        )
        try:
            command.run(options)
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
