"""Newick text, read and written without recursion."""

import dataclasses
import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from phylojax._errors import InputError, check_names, located
from phylojax._trees import levels


class Note(NamedTuple):
    """What is written at a node besides a tip's name and the branch length."""

    label: str = ""  # of an inner node, such as a support value
    comment: str = ""  # with its brackets
    branch_comment: str = ""  # after the colon
    mark: str = ""  # PAML's '#1' or '$1'


@dataclasses.dataclass(frozen=True)
class Notes:
    preamble: str = ""  # comments before the tree
    nodes: tuple[tuple[int, Note], ...] = ()


class Parsed(NamedTuple):
    names: Sequence[str]
    parents: np.ndarray
    lengths: Sequence[float]
    rooted: bool | None  # None unless the text says
    notes: Notes


# A quote opens a name only as its first character, so Côte_d'Ivoire needs none.
_TOKEN = re.compile(
    r"""\s*(?:(?P<sign>[(),:;\[\]])
    |(?P<quoted>'(?:[^']|'')*+'|"(?:[^"]|"")*+")
    |(?P<word>[^(),:;\[\]\n\r]+))""",
    re.VERBOSE,
)
_BRACKET = re.compile(r"[\[\]]")
_NUMBER = re.compile(r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_MARK = re.compile(r"(?:^|(?<=\s))[#$] ?[0-9]{1,9}$")
_BARE_MARK = re.compile(r"[#$] ?[0-9]{1,9}$")
_COUNTS = re.compile(r"\d+(?:\s+\d+)?")
_NEEDS_QUOTES = re.compile(r"""[\s(),:;\[\]'"]|^[#$]""")
_ROOTING = {"[&R]": True, "[&U]": False}


@dataclasses.dataclass(slots=True)
class _Node:
    children: list[int]
    label: str | None = None
    colon: bool = False
    length: float = math.nan
    comment: str = ""
    branch_comment: str = ""
    mark: str = ""


class _Reader:
    """Reads trees one at a time. Nodes are listed as they end, so each follows its children."""

    def __init__(self, text: str) -> None:
        self.text, self.position, self.start = text, 0, 0

    def place(self, position: int) -> str:
        line = self.text.count("\n", 0, position) + 1
        return f"line {line}, column {position - self.text.rfind(chr(10), 0, position)}"

    def fail(self, problem: str) -> NoReturn:
        raise InputError(f"Malformed Newick at {self.place(self.start)}: {problem}.")

    def token(self) -> tuple[str, str]:
        """The kind and text of the next token. A sign is its own kind, and the end is ''."""
        match = _TOKEN.match(self.text, self.position)
        if match is None or match.lastgroup is None or match[0].isspace():
            self.start = self.position
            return "", ""
        kind, text = match.lastgroup, match[match.lastgroup]
        self.start, self.position = match.start(kind), match.end()
        if text == "[":
            return "comment", self.comment()
        if kind == "quoted":
            return kind, text[1:-1].replace(text[0] * 2, text[0])
        if kind == "word" and text[0] in "'\"":
            self.fail("a quote is never closed")
        return (text, text) if kind == "sign" else (kind, text.rstrip())

    def comment(self) -> str:
        depth = 0
        for bracket in _BRACKET.finditer(self.text, self.start):
            depth += 1 if bracket[0] == "[" else -1
            if depth == 0:
                self.position = bracket.end()
                return self.text[self.start : self.position]
        self.fail("a comment's '[' is never closed")

    def tree(self) -> Parsed | None:
        rooted, preamble = None, ""
        while (token := self.token())[0] != "(":
            kind, text = token
            if kind == "":
                return None
            if text.upper() in _ROOTING:
                rooted = _ROOTING[text.upper()]
            elif kind == "comment":
                preamble += text
            elif kind != ";" and not _COUNTS.fullmatch(text):  # PAML counts its taxa and trees
                self.fail(f"a tree starts with '(', not {text[:30]!r}")
        start, nodes = self.start, self.nodes()
        if _has_decimal_commas(nodes):
            self.start = start
            self.fail("the branch lengths have decimal commas. Write them with points")
        try:
            return _number(nodes, rooted, preamble)
        except InputError:
            with located(f"In the tree at {self.place(start)}"):
                raise

    def nodes(self) -> list[_Node]:
        nodes: list[_Node] = []
        unclosed: list[list[int]] = [[]]
        node = _Node([])
        while True:
            kind, text = self.token()
            if kind in ("word", "quoted", "comment", ":"):
                self.describe(node, kind, text)
            elif kind == "(":
                if node.children or node.label is not None or node.colon:
                    self.fail(f"{'a comma' if unclosed else 'a semicolon'} is missing before '('")
                unclosed.append([])
            elif kind == "]":
                self.fail("']' closes no comment")
            elif kind in (",", ")"):
                if not unclosed:
                    self.fail(f"{kind!r} is outside all parentheses")
                unclosed[-1].append(self.finish(node, nodes))
                node = _Node(unclosed.pop() if kind == ")" else [])
            elif unclosed:
                self.fail(f"the tree ends before its parentheses are closed ({len(unclosed)} open)")
            else:
                self.finish(node, nodes)
                return nodes

    def describe(self, node: _Node, kind: str, text: str) -> None:
        # Only in a tip's name, or in a longer label, could '#1' mean anything else.
        pattern = _BARE_MARK if node.colon else _MARK
        quoted_mark = kind == "quoted" and node.children and _MARK.fullmatch(text)
        if (kind == "word" or quoted_mark) and (mark := pattern.search(text)):
            node.mark, text = mark[0], text[: mark.start()].rstrip()
            if not text:
                return
        if kind == "comment":
            if node.colon:
                node.branch_comment += text
            else:
                node.comment += text
        elif kind == ":" and not node.colon:
            node.colon = True
        elif kind == "word" and node.colon and math.isnan(node.length):
            if not _NUMBER.fullmatch(text) or math.isinf(float(text)):
                self.fail(f"the branch length {text[:30]!r} is not a number")
            node.length = float(text)
        elif node.colon or node.label is not None:
            self.fail(
                f"{text[:30]!r} is out of place. Is a comma missing, or does a name need quotes"
            )
        else:
            node.label = text

    def finish(self, node: _Node, nodes: list[_Node]) -> int:
        """Adds the node to the list, and returns its position there."""
        if node.colon and math.isnan(node.length):
            self.fail("a colon has no branch length after it")
        if not node.children and not node.label:
            self.fail("a tip has no name")
        if len(node.children) == 1:
            _absorb(nodes[-1], node)
        else:
            nodes.append(node)
        return len(nodes) - 1


def _has_decimal_commas(nodes: list[_Node]) -> bool:
    """Whether lengths are whole, and mostly followed by a numbered tip without a length."""
    after = [b for a, b in itertools.pairwise(nodes) if a.colon]
    whole = all(node.length.is_integer() for node in nodes if node.colon)
    strays = [not b.colon and not b.children and (b.label or "").isdigit() for b in after]
    return whole and any(strays) and 2 * sum(strays) >= len(strays)


def _absorb(child: _Node, parent: _Node) -> None:
    """Joins the branch of a node that has one child to that child's."""
    if parent.colon:
        child.length = parent.length + (child.length if child.colon else 0)
        child.colon = True
    child.label = child.label or parent.label
    child.mark = child.mark or parent.mark
    child.comment += parent.comment
    child.branch_comment += parent.branch_comment


def _number(nodes: list[_Node], rooted: bool | None, preamble: str) -> Parsed:
    """Numbers the tips first, and then the inner nodes, both in the order in which they end."""
    order = sorted(range(len(nodes)), key=lambda i: bool(nodes[i].children))
    numbers = np.argsort(order).tolist()
    parents, notes = [0] * len(nodes), []
    for number, position in enumerate(order):
        node = nodes[position]
        for child in node.children:
            parents[numbers[child]] = number
        label = node.label if node.children and node.label else ""
        if label or node.comment or node.branch_comment or node.mark:
            notes.append((number, Note(label, node.comment, node.branch_comment, node.mark)))
    names = [node.label or "" for node in nodes if not node.children]
    check_names(names)
    lengths = [nodes[position].length for position in order[:-1]]
    return Parsed(names, np.array(parents[:-1]), lengths, rooted, Notes(preamble, tuple(notes)))


def parse(text: str) -> Iterator[Parsed]:
    return iter(_Reader(text.removeprefix("\ufeff")).tree, None)


def write(tree: Parsed) -> str:
    children = levels.children_in_order(tree.parents)
    notes, lengths = dict(tree.notes.nodes), [*tree.lengths, math.nan]

    def ending(node: int) -> str:
        note = notes.get(node, Note())
        label = note.label if children[node] else tree.names[node]
        if _NEEDS_QUOTES.search(label):
            label = "'" + label.replace("'", "''") + "'"
        length = "" if math.isnan(lengths[node]) else f":{lengths[node]!r}"
        return f"{label}{note.comment}{length}{note.branch_comment}{note.mark and ' ' + note.mark}"

    pieces = [{None: "", True: "[&R] ", False: "[&U] "}[tree.rooted], tree.notes.preamble]
    pending: list[int | str] = [";", len(children) - 1]
    while pending:
        item = pending.pop()
        if isinstance(item, str):
            pieces.append(item)
        elif children[item]:
            pending.append(")" + ending(item))
            for child in reversed(children[item]):
                pending += [child, ","]
            pending[-1] = "("
        else:
            pieces.append(ending(item))
    return "".join(pieces)
