"""Signals that ask a command to stop. Each raises `KeyboardInterrupt`, as Ctrl-C does."""

import contextlib
import math
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

_STOPPING = [getattr(signal, x) for x in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, x)]
_ECHO = 2.0  # seconds in which further signals are the same request, sent to the whole group


class _Request:
    received: signal.Signals | None = None
    raised_at = -math.inf
    is_deferred = False


_request = _Request()


def received() -> signal.Signals | None:
    return _request.received


def _handle(number: int, _: Any) -> None:
    if time.monotonic() < _request.raised_at + _ECHO:
        return
    is_first, _request.received = _request.received is None, signal.Signals(number)
    _request.raised_at = time.monotonic()
    if not (_request.is_deferred and is_first):
        raise KeyboardInterrupt


@contextlib.contextmanager
def handled() -> Iterator[None]:
    """Install the handlers. A signal that is ignored, as under `nohup`, stays ignored."""
    global _request
    _request, report = _Request(), sys.unraisablehook

    def repeat_if_lost(lost: Any) -> None:
        """Send the signal again if its exception was dropped, as it is in a destructor."""
        if not (isinstance(lost.exc_value, KeyboardInterrupt) and _request.received):
            return report(lost)
        _request.raised_at = -math.inf
        threading.Timer(0.05, os.kill, (os.getpid(), _request.received)).start()

    is_main = threading.current_thread() is threading.main_thread()
    numbers = [x for x in _STOPPING if is_main and signal.getsignal(x) != signal.SIG_IGN]
    before = {number: signal.signal(number, _handle) for number in numbers}
    sys.unraisablehook = repeat_if_lost
    try:
        yield
    finally:
        sys.unraisablehook = report
        for number, handler in before.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Postpone the first signal until the end of the block. A second one acts at once."""
    before, _request.is_deferred = _request.received, True
    try:
        yield
    finally:
        _request.is_deferred = False
    if _request.received and not before:
        raise KeyboardInterrupt
