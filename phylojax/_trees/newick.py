"""Newick text, read and written without recursion, in the dialects of PAML and HyPhy too."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, NoReturn

import numpy as np

from phylojax._trees import levels
from phylojax._trees.annotations import Note, Notes
from phylojax._trees.scanner import NUMBER, QUOTED, Scanner, end_of_comment, unquoted
from phylojax._util.errors import InputError

if TYPE_CHECKING:
    from phylojax._trees.tree import Tree

_TOKEN = re.compile(
    rf"\s*+(?:(?P<sign>[(),:;\[\]])|(?P<quoted>{QUOTED})|(?P<word>[^(),:;\[\]\n\r]+))"
)
_COMMENT = r"((?:\[[^\[\]]*+\])?)"
# Most nodes are this simple, and take one match in place of several tokens.
_SIMPLE_NODE = re.compile(
    rf"""\s*+(\(*+)([^\s(),:;\[\]'"#${{]*+|'[^'#${{]++'){_COMMENT}"""
    rf"(?::{_COMMENT} ?({NUMBER.pattern}){_COMMENT})?([,)])"
)
_MARK = r"[#$] ?[0-9]{1,9}(?:\.[0-9]+)?"
_LAST_MARK, _SPACED_MARK = re.compile(rf"{_MARK}$"), re.compile(rf"(?<!\S){_MARK}$|^{_MARK}(?=\s)")
_BRANCH_SET = re.compile(r"\{[^\W\d][^{}]*+\}$")  # as HyPhy labels a branch: {Foreground}
_BACKGROUND = "{background}", "{reference}", "{bg}", "{ref}", "{r}"
_NEEDS_QUOTES = re.compile(rf"""[\s(),:;\[\]'"{{}}=\\]|^[#$]|{_MARK}$""")
_ROOTING = {"[&R]": True, "[&U]": False}
# Between the trees of a file:
_COUNTS = re.compile(r"(?:\d{1,9}[ \t]+)?(\d{1,9})(?=[ \t]*[\n\[/])")
_REMARK = re.compile(r"[ \t]*+(?:/[^\n]*|\[[^&\[\]\n]*\][ \t]*(?=\n))")  # after a tree, on its line
_NUMBERING = re.compile(r"\d[\d \t]{0,20}(?=\()")
_LINE = re.compile(r"[^\n]{0,4000}")
_SEPARATOR = re.compile("[;\ufeff]")
_END = re.compile(r"(?i)//\s*end\b")


class TreeText(NamedTuple):
    """A tree's text without its semicolon, and where that starts in its file."""

    text: str
    line: int = 1
    column: int = 1
    comments: tuple[str, ...] = ()  # that came before it
    promised: int | None = None  # the number of trees, if the file starts with PAML's counts
    # Applies the rest of a NEXUS file, such as its translate table, to the names and notes.
    translate: Callable[[list[str], Notes], tuple[list[str], Notes]] | None = None


def split(pieces: Iterable[str]) -> Iterator[TreeText]:
    """The text of each tree of a Newick file, without PAML's counts and remarks."""
    scanner, count, promised = Scanner(pieces), 0, None
    comments: list[str] = []
    while sign := scanner.next_character():
        line, column = scanner.line, scanner.column
        if sign == "(":
            yield TreeText(scanner.statement(), line, column, tuple(comments), promised)
            scanner.match(_REMARK)
            count, comments = count + 1, []
        elif sign == "[":
            comments.append(scanner.comment())
        elif counts := scanner.match(_COUNTS):
            count, promised = 0, int(counts[1])
        elif not (scanner.match(_SEPARATOR) or scanner.match(_NUMBERING)):
            rest = match[0].strip() if (match := scanner.match(_LINE)) else ""
            if _END.match(rest) or (promised and (count >= promised or rest == "//")):
                return  # the rest is notes
            if not rest.startswith("//"):
                raise InputError(
                    f"Malformed Newick at line {line}, column {column}: a tree starts with '(', "
                    f"not {rest[:30]!r}."
                )


# A node's opening parentheses, label, comment, branch comment, length, mark and final delimiter.
_Node = tuple[int, str, str, str, str | None, str, str]
_BareNotes = dict[int, tuple[str, ...]]  # the fields of each node's `Note`


class _NewickParser:
    """Parses one tree. Nodes are listed as they end in the text, so each follows its children."""

    def __init__(self, written: TreeText) -> None:
        self.written, self.text, self.position, self.start = written, written.text, 0, 0
        # Elsewhere the '#1' of 'a#1' is part of the name.
        self.has_marks = written.promised is not None or (
            "#" in self.text and bool(re.search(r"\) ?[#$] ?[0-9]", self.text))
        )

    def fail(self, problem: str) -> NoReturn:
        line = self.written.line + self.text.count("\n", 0, self.start)
        last = self.text.rfind("\n", 0, self.start)
        column = self.start - last if last >= 0 else self.start + self.written.column
        raise InputError(f"Malformed Newick at line {line}, column {column}: {problem}.")

    def token(self) -> tuple[str, str]:
        """The kind and text of the next token. Punctuation is its own kind; the end is ''."""
        match = _TOKEN.match(self.text, self.position)
        if match is None or match.lastgroup is None:
            self.start = self.position
            return "", ""
        kind, text = match.lastgroup, match[match.lastgroup]
        self.start, self.position = match.start(kind), match.end()
        if text == "[":
            if (end := end_of_comment(self.text, self.start)) is None:
                self.fail("a comment's '[' is never closed")
            self.position = end
            return "comment", self.text[self.start : end]
        if kind == "quoted":
            return kind, unquoted(text)
        if kind == "word" and text[0] in "'\"":
            self.fail("a quote is never closed")
        return (text, text) if kind == "sign" else (kind, text.rstrip())

    def preamble(self) -> Iterator[str]:
        while (token := self.token())[0] == "comment":
            yield token[1]
        if token[0] != "(":
            self.fail(f"a tree starts with '(', not {token[1][:30]!r}")
        self.position = self.start

    def any_node(self, is_inner: bool, depth: int) -> _Node:
        opens, label, comments, colon, length, mark = 0, None, ["", ""], False, None, ""
        while (token := self.token())[0] not in (",", ")", ";", ""):
            kind, text = token
            is_bare = kind == "word" or (kind == "quoted" and is_inner and text.startswith("{"))
            if is_bare and (match := _BRANCH_SET.search(text)):
                text, mark = text[: match.start()].rstrip(), match[0]
                if not text:
                    continue
            if kind == "word" or (kind == "quoted" and is_inner and re.fullmatch(_MARK, text)):
                match = (_LAST_MARK if colon or self.has_marks else _SPACED_MARK).search(text)
                if match := match or _SPACED_MARK.search(text):
                    text = (text[: match.start()] + text[match.end() :]).strip()
                    if "." in match[0]:  # codeml shows each branch's omega so
                        comments[1] += f"[&omega={match[0][1:].strip()}]"
                    else:
                        mark = match[0]
                    if not text:
                        continue
            if kind == "comment":
                comments[colon] += text
            elif kind == "(":
                if is_inner or label is not None or colon:
                    self.fail(f"{'a comma' if depth else 'a semicolon'} is missing before '('")
                opens += 1
            elif kind == "]":
                self.fail("']' closes no comment")
            elif kind == ":" and not colon:
                colon = True
            elif kind == "word" and colon and length is None:
                if not NUMBER.fullmatch(length := text):
                    self.fail(f"the branch length {text[:30]!r} is not a number")
            elif colon or label is not None:
                self.fail(
                    f"{text[:30]!r} is out of place. Is a comma missing, or does a name need quotes"
                )
            else:
                label = text
        if token[0] in (";", "") and depth + opens:
            self.fail(f"the tree ends before its parentheses are closed ({depth + opens} open)")
        if colon and length is None:
            self.fail("a colon has no branch length after it")
        return opens, label or "", comments[0], comments[1], length, mark, token[0].strip(";")

    def nodes(self) -> tuple[list[str], list[int], list[float], list[bool], _BareNotes]:
        """The names of the tips; each node's parent, length and whether it is inner; the notes."""
        names: list[str] = []
        parents: list[int] = []
        lengths: list[float] = []
        inner: list[bool] = []
        notes: _BareNotes = {}
        waiting: list[int] = []  # the nodes whose parents have not ended
        unclosed: list[int] = []  # for each open parenthesis, where its children start in `waiting`
        end, text, simple = ",", self.text, _SIMPLE_NODE.match
        while end:
            is_inner = end == ")"
            first = unclosed.pop() if is_inner else 0
            if (match := simple(text, self.position)) and not (is_inner and match[1]):
                opened, label, comment, before, written, after, end = match.groups()
                opens, mark, branch_comment = len(opened), "", before + after if written else ""
                label, self.position = label.strip("'"), match.end()
                self.start = self.position - 1
            else:
                node = self.any_node(is_inner, len(unclosed))
                opens, label, comment, branch_comment, written, mark, end = node
            if math.isinf(length := float(written) if written else math.nan):
                self.fail(f"the branch length {written!r:.30} is not a number")
            if opens:
                unclosed += [len(waiting)] * opens
            if end and not unclosed:
                self.fail(f"{end!r} is outside all parentheses")
            if not is_inner:
                if not label:
                    self.fail("a tip has no name")
                names.append(label)
                label = ""
            number = len(parents)
            if is_inner and len(waiting) == first + 1:  # its one child takes its branch
                number -= 1
                if written:
                    lengths[-1] = length + (0 if math.isnan(lengths[-1]) else lengths[-1])
                label = label if inner[-1] else ""
            else:
                if is_inner:
                    for child in waiting[first:]:
                        parents[child] = number
                    del waiting[first:]
                waiting.append(number)
                parents.append(0)
                lengths.append(length)
                inner.append(is_inner)
            if label or comment or branch_comment or mark:
                note = label, comment, branch_comment, mark
                notes[number] = (
                    Note(*notes[number]).joined(Note(*note)) if number in notes else note
                )
        return names, parents, lengths, inner, notes


def parse(written: TreeText) -> tuple[list[str], np.ndarray, np.ndarray, bool | None, Notes]:
    """A tree's names, parents, lengths, rooting (None unless the text states it) and notes.

    Tips are numbered first and then inner nodes, both in the order in which they end in the text.
    """
    parser = _NewickParser(written)
    comments = [*written.comments, *parser.preamble()]
    start = parser.start
    names, parents, listed, kinds, notes = parser.nodes()
    lengths, inner = np.array(listed), np.array(kinds)
    if _has_decimal_commas(names, lengths, inner):
        parser.start = start
        parser.fail("the branch lengths have decimal commas. Write them with points")
    if "{" in written.text:
        notes = _with_sets_numbered(notes)
    order = np.argsort(inner, kind="stable")
    numbers = np.empty_like(order)
    numbers[order] = np.arange(len(order))
    noted = sorted(zip(numbers[list(notes)].tolist(), map(Note._make, notes.values()), strict=True))
    rooted = next((_ROOTING[x.upper()] for x in comments[::-1] if x.upper() in _ROOTING), None)
    preamble = "".join(x for x in comments if x.upper() not in _ROOTING)
    above = numbers[np.array(parents)[order[:-1]]]
    return names, above, lengths[order[:-1]], rooted, Notes(preamble, tuple(noted))


def _with_sets_numbered(notes: _BareNotes) -> _BareNotes:
    """Turns HyPhy's branch sets into marks: 0 for the background, then 1, 2... alphabetically."""
    marks = {mark for *_, mark in notes.values() if mark}
    if not (sets := {mark for mark in marks if mark.startswith("{")}):
        return notes
    if sets != marks:
        raise InputError(
            f"The tree has both HyPhy's labels, as {min(sets)!r:.60}, and PAML's marks, as "
            f"{min(marks - sets)!r}. Use one kind."
        )
    foreground = sorted({mark.lower() for mark in sets}.difference(_BACKGROUND))
    numbers = {mark: f"#{k}" for k, mark in enumerate(foreground, 1)}
    notes = {k: (*rest, numbers.get(mark.lower(), "")) for k, (*rest, mark) in notes.items()}
    return {node: note for node, note in notes.items() if any(note)}


def _has_decimal_commas(names: list[str], lengths: np.ndarray, inner: np.ndarray) -> bool:
    """Whether lengths are whole, and mostly followed by a numbered tip without a length."""
    given = ~np.isnan(lengths)
    if not given.any() or (lengths[given] % 1).any():
        return False
    is_numbered = np.zeros(len(inner), bool)
    is_numbered[~inner] = [name.isdigit() for name in names]
    strays = (is_numbered & ~given)[1:][given[:-1]]
    return bool(strays.any() and 2 * strays.sum() >= len(strays))


def quoted(name: str) -> str:
    return "'" + name.replace("'", "''") + "'" if _NEEDS_QUOTES.search(name) else name


def write(
    tree: "Tree",
    *,
    rooting: bool = False,
    names: Sequence[str] | None = None,
    notes: Notes | None = None,
) -> str:
    """Newick, led by `[&R]` or `[&U]` if `rooting`. Any names or notes replace the tree's own."""
    parents, branch_lengths = tree._arrays()
    if np.isinf(branch_lengths).any():
        raise InputError("Newick cannot hold a branch of infinite length.")
    names, notes = names or tree.names, notes or tree._notes
    children = levels.children_in_order(parents)
    at_node, lengths, blank = notes.by_node(), [*branch_lengths.tolist(), math.nan], Note()

    def ending(node: int) -> str:
        note = at_node.get(node, blank)
        label = quoted(note.label if children[node] else names[node])
        length = "" if math.isnan(lengths[node]) else f":{lengths[node]!r}"
        return f"{label}{note.comment}{length}{note.branch_comment}{note.mark and ' ' + note.mark}"

    prefix = "[&R] " if tree.rooted else "[&U] "
    pieces = [prefix if rooting else "", notes.preamble]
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
