"""The file from which a search or a bootstrap goes on: one JSON object."""

import os
import time
from collections.abc import Callable
from typing import Any, TypeVar

from phylojax import _text as text
from phylojax._analysis import saved
from phylojax._analysis.searching.problem import Problem
from phylojax._errors import InputError

FORMAT, VERSION = "phylojax search", 1
_PAUSE = 10  # seconds

T = TypeVar("T")
Path = str | os.PathLike[str]


class Checkpoint:
    """Without a path, it does nothing. `settings` are all else that the run depends on."""

    def __init__(
        self, path: Path | None, overwrite: bool, problem: Problem, *settings: Any
    ) -> None:
        self.path = path
        self.fingerprint = None if path is None else problem.fingerprint(*settings)
        self.exists = bool(
            path is not None and text.check_destination(path, True).exists() and not overwrite
        )
        self._due = time.monotonic() + _PAUSE

    def load(self, decode: Callable[[dict[str, Any]], T]) -> T | None:
        if self.path is None or not self.exists:
            return None
        return saved.read(self.path, lambda x: decode(self._checked(x)), "checkpoint of phylojax")

    def _checked(self, stored: dict[str, Any]) -> dict[str, Any]:
        saved.check_format(stored, FORMAT, VERSION)
        if stored["fingerprint"] != self.fingerprint:
            raise InputError(
                "It is of a run with other data, or another model, start, effort or seed. Go on "
                "with those, or start anew."
            )
        return stored

    def save(self, encode: Callable[[], dict[str, Any]], if_due: bool = False) -> None:
        if self.path is not None and (not if_due or time.monotonic() >= self._due):
            header = {"format": FORMAT, "version": VERSION, "fingerprint": self.fingerprint}
            saved.write(header | encode(), self.path, overwrite=True)
            self._due = time.monotonic() + _PAUSE
