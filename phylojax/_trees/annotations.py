"""What a tree file says besides names and lengths: labels, marks and comments.

Comments hold annotations: `[&rate=0.1,range={1,2}]` in BEAST and MrBayes, or `[&&NHX:S=human]`.
"""

import dataclasses
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from phylojax._trees.scanner import NUMBER, unquoted
from phylojax._util.errors import InputError

_COMMENT = re.compile(r"\[&([^\[\]]*)\]")
_TOKEN = re.compile(r""" *+(?:"[^"]*"|'[^']*'|[{},]|[^{},]+)""")
_KEY = re.compile(r"""[^\s=,{}\[\]"'&][^=,{}\[\]"'\n\r]*""")
_BARE_SUPPORT = re.compile(rf"\[({NUMBER.pattern})\]")
_SUPPORT_KEYS = "posterior", "prob", "support", "bootstrap", "B", "label"
MOST_NESTED = 100


class Note(NamedTuple):
    """What is written at a node besides a tip's name and the branch length."""

    label: str = ""  # of an inner node, such as a support value
    comment: str = ""  # with its brackets
    branch_comment: str = ""  # after the colon
    mark: str = ""  # PAML's '#1' or '$1'

    def joined(self, other: "Note") -> "Note":
        """The note of the branch that two branches merge into."""
        comments = self.comment + other.comment, self.branch_comment + other.branch_comment
        return Note(self.label or other.label, *comments, self.mark or other.mark)


@dataclasses.dataclass(frozen=True)
class Notes:
    """The notes of a whole tree.

    A node's note may be a bare tuple. The garbage collector stops tracking those, unlike a `Note`,
    which would make reading a large annotated tree 40% slower.
    """

    preamble: str = ""  # the comments before the tree
    nodes: tuple[tuple[int, Any], ...] = ()  # those that have a note, in order
    title: str = ""  # the tree's name in a NEXUS file

    def by_node(self) -> dict[int, Note]:
        return {node: Note._make(note) for node, note in self.nodes}

    def with_nodes(self, nodes: Mapping[int, Note]) -> "Notes":
        return dataclasses.replace(self, nodes=tuple(sorted(x for x in nodes.items() if any(x[1]))))


NO_NOTES = Notes()


def _items(body: str) -> Iterator[tuple[str, str]]:
    """The keys of one comment, each with its value as it is written."""
    if body.startswith("&NHX"):
        yield from (item.partition("=")[::2] for item in body.split(":")[1:])
        return
    start, depth = 0, 0
    for sign in re.finditer(r""""[^"]*"|(?<=[={,])'[^']*'|[{},]|\Z""", body):
        depth += {"{": 1, "}": -1}.get(sign[0], 0)
        if not sign[0] or (sign[0] == "," and depth <= 0):
            key, _, value = body[start : sign.start()].partition("=")
            start = sign.end()
            if key.strip():
                yield key.strip().strip('"'), value.strip()


def _value(text: str) -> Any:
    lists: list[list[Any]] = [[]]
    for token in map(str.strip, _TOKEN.findall(text)):
        if token == "{" and len(lists) <= MOST_NESTED:
            lists[-1].append(inner := list[Any]())
            lists.append(inner)
        elif token == "}" and len(lists) > 1:
            lists.pop()
        elif token in "{}" and token:
            return text
        elif NUMBER.fullmatch(token) or token in ("nan", "NaN", "inf", "-inf"):
            is_whole = len(token) < 19 and token.lstrip("+-").isdigit()
            lists[-1].append(int(token) if is_whole else float(token))
        elif token not in ("", ","):
            lists[-1].append(unquoted(token))
    return lists[0][0] if len(lists[0]) == 1 else text or True


def parse(comments: str) -> dict[str, Any]:
    return {key: _value(x) for body in _COMMENT.findall(comments) for key, x in _items(body)}


def support(note: Note) -> float:
    """A branch's support: the last number of a label like `87.5/100`, or else from a comment."""
    if NUMBER.fullmatch(last := note.label.rpartition("/")[2]):
        return float(last)
    comments = note.comment + note.branch_comment
    if bare := _BARE_SUPPORT.search(comments):
        return float(bare[1])
    values = parse(comments)
    numbers = (values[key] for key in _SUPPORT_KEYS if type(values.get(key)) in (int, float))
    return next(numbers, math.nan)


def _written(value: Any) -> str:
    if isinstance(value, str):
        if re.search(r'["\[\]]', value):
            raise InputError(f"An annotation cannot hold quotes or brackets, as in {value!r:.60}.")
        return f'"{value}"'
    if isinstance(value, list | tuple) or np.ndim(value):
        return "{" + ",".join(map(_written, value)) + "}"
    if np.asarray(value).dtype.kind not in "biuf":
        raise InputError(f"An annotation is a number, a text or a list, not {value!r:.60}.")
    return repr(np.asarray(value).item() * 1)


def _comment(items: list[str]) -> str:
    return f"[&{','.join(items)}]" if items else ""


def updated(note: Note, values: Mapping[str, Any]) -> Note:
    """The note with these annotations added or replaced. A value of None removes its key."""
    for key in values:
        if not isinstance(key, str) or not _KEY.fullmatch(key):
            raise InputError(f"{key!r} cannot be the name of an annotation.")

    def without(comment: re.Match[str]) -> str:
        items = list(_items(comment[1]))
        kept = [f"{key}={x}" if x else key for key, x in items if key not in values]
        return comment[0] if len(kept) == len(items) else _comment(kept)

    comment, new = _COMMENT.sub(without, note.comment), []
    if (old := _COMMENT.fullmatch(comment)) and not old[1].startswith("&"):
        comment, new = "", [old[1]]  # other programs read one comment at a node
    new += [f"{key}={_written(value)}" for key, value in values.items() if value is not None]
    comment += _comment(new)
    return note._replace(comment=comment, branch_comment=_COMMENT.sub(without, note.branch_comment))
