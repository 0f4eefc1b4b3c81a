"""The file from which a search or a bootstrap goes on: one JSON object."""

import json
import os
import time
from collections.abc import Callable
from typing import Any, TypeVar

from phylojax import _text as text
from phylojax._analysis import saved
from phylojax._errors import InputError, located

FORMAT, VERSION = "phylojax search", 1
_PAUSE = 10  # seconds

T = TypeVar("T")
Path = str | os.PathLike[str]


class Checkpoint:
    """Without a path, it does nothing."""

    def __init__(self, path: Path | None, overwrite: bool, fingerprint: str) -> None:
        self.path, self.fingerprint = path, fingerprint
        self.exists = bool(
            path is not None and text.check_destination(path, True).exists() and not overwrite
        )
        self._due = time.monotonic() + _PAUSE

    def load(self, decode: Callable[[dict[str, Any]], T]) -> T | None:
        if self.path is None or not self.exists:
            return None
        content = text.read(self.path)
        with located(text.name_of(self.path)):
            try:
                return decode(self._checked(json.loads(content)))
            except InputError:
                raise
            except saved.DAMAGE:
                raise InputError("This is no checkpoint of phylojax, or it is damaged.") from None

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
