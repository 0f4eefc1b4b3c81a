"""A tree as plain data, for callers that do not yet take a `Tree`."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from phylojax._trees.annotations import Note, Notes

__all__ = ["Note", "Notes", "Plain"]


@dataclasses.dataclass(frozen=True)
class Plain:
    names: Any
    parents: Any
    lengths: Any
    rooted: Any
    _notes: Notes

    def __iter__(self) -> Iterator[Any]:
        return iter((self.names, self.parents, self.lengths, self.rooted, self._notes))

    def _arrays(self) -> tuple[Any, Any]:
        return self.parents, self.lengths

    def _replace(self, rooted: Any, notes: Notes) -> "Plain":
        return dataclasses.replace(self, rooted=rooted, _notes=notes)
