"""How many threads a search may keep busy."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from phylojax._util import hardware
from phylojax._util.errors import LIMITS, whole_number

_limit: ContextVar[int | None] = ContextVar("threads", default=None)


def allowed() -> int:
    return _limit.get() or hardware.cores()


@contextlib.contextmanager
def limited(threads: int | None) -> Iterator[None]:
    """Allow at most so many inside. None changes nothing."""
    most = allowed() if threads is None else whole_number(threads, "threads", *LIMITS["threads"])
    token = _limit.set(min(most, allowed()))
    try:
        yield
    finally:
        _limit.reset(token)
