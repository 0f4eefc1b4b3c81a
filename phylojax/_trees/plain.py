"""A tree as plain data, with all that a file says of it."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Note(NamedTuple):
    """What is written at a node besides a tip's name and the branch length."""

    label: str = ""  # of an inner node, such as a support value
    comment: str = ""  # with its brackets
    branch_comment: str = ""  # after the colon
    mark: str = ""  # PAML's '#1' or '$1'

    def joined(self, other: "Note") -> "Note":
        """For two branches that become one."""
        comments = self.comment + other.comment, self.branch_comment + other.branch_comment
        return Note(self.label or other.label, *comments, self.mark or other.mark)


@dataclasses.dataclass(frozen=True)
class Notes:
    preamble: str = ""  # comments before the tree
    nodes: tuple[tuple[int, Note], ...] = ()
    title: str = ""


class Plain(NamedTuple):
    names: Sequence[str]
    parents: np.ndarray
    lengths: np.ndarray
    rooted: bool | None  # None unless the text says
    notes: Notes
