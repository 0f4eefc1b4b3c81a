"""Reads the command line, and turns errors, warnings and signals into plain messages."""

import argparse
import contextlib
import dataclasses
import gc
import importlib
import io
import os
import shlex
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from phylojax._cli import signals
from phylojax._cli.flags import parse


@dataclasses.dataclass
class RunRecord:
    """What a report tells of a run, besides its result."""

    command: str
    warnings: list[str] = dataclasses.field(default_factory=list)
    tables: list[str] = dataclasses.field(default_factory=list)  # of the choice of models
    chooses_model: bool = False


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    options.record = RunRecord(
        shlex.join(["phylojax", *(sys.argv[1:] if arguments is None else arguments)])
    )
    log: Any = _Log(sys.stderr)
    with signals.handled(), warnings.catch_warnings(), contextlib.redirect_stderr(log):
        advice = ""
        try:
            status = _run(options, log)
            if not signals.received():
                return status
        except KeyboardInterrupt as interrupt:
            advice = f" {interrupt}".rstrip()
        except Exception:
            if not signals.received():  # compiled libraries turn an interrupt into other errors
                raise
        cause = signals.received() or signal.SIGINT
        log.say(f"interrupted by {cause.name}.{advice}")
        if arguments is None:  # Python's own exit aborts if XLA still compiles or runs on a thread
            os._exit(128 + cause)
        return 128 + cause


def _run(options: argparse.Namespace, log: "_Log") -> int:
    gc.disable()  # scanning JAX's modules for garbage would take a tenth of a short run
    with signals.deferred():  # these import JAX, which --help does not wait for
        from phylojax._cli import cache
        from phylojax._search.search import INTERRUPTED
        from phylojax._util.errors import LIMITS, InputError, whole_number

        command = importlib.import_module(f"phylojax._cli.{options.command}")

    shown = {INTERRUPTED}  # each warning is shown once, and an interrupt has its own message

    def show_warning(message: Any, *_: Any, **__: Any) -> None:
        if not cache.remove_if_damaged(message) and str(message) not in shown:
            shown.add(str(message))
            options.record.warnings.append(str(message))
            log.say(f"warning: {message}")

    warnings.showwarning = show_warning
    cache.keep_compiled_code()
    gc.freeze()
    gc.enable()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as in the files that it writes
    try:
        for name, limits in LIMITS.items():
            if (count := getattr(options, name, None)) is not None:
                whole_number(count, f"--{name.replace('_', '-')}", *limits)
        command.run(options)
    except InputError as error:
        log.say(f"error: {error}")
        return 2
    except BrokenPipeError:  # as from `| head`
        return 141
    return 0


class _Log:
    """Standard error, wrapped so that a full disk or a closed terminal does not end the run."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._is_within_line = stream or io.StringIO(), False

    def say(self, message: str) -> None:
        """Write a message on a line of its own, even if a progress bar is showing."""
        start = "\n" if self._is_within_line else ""
        self.write(f"{start}phylojax: {message}\n")

    def write(self, text: str) -> None:
        if text:
            self._is_within_line = not text.endswith("\n")
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
