"""Trees in NEXUS, as BEAST, MrBayes and FigTree write them."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping

from phylojax._io import nexus, records
from phylojax._trees import newick
from phylojax._trees.annotations import Note, Notes
from phylojax._trees.newick import TreeText
from phylojax._trees.scanner import QUOTED, end_of_comment, unquoted
from phylojax._trees.tree import Tree, notes_of
from phylojax._util.errors import InputError, listing

_HEAD = re.compile(rf"\s*+(?:(?P<sign>[=\[*(])|(?P<title>{QUOTED}|[^\s=\[(]+))")
_ENTRY = re.compile(rf"\s*+({QUOTED}|[^\s,]++)\s*+({QUOTED}|[^,]++)\s*+(?:,|\Z)")
_ANNOTATED = re.compile(rf"({QUOTED}|[^\s\[\]]++)(\[&[^\[\]]*+\])?")
_VALUES = re.compile(r"\[&[^\[\]=]*=[^\[\]]*\]")


def split(pieces: Iterable[str]) -> Iterator[TreeText]:
    taxa, count = nexus.Taxa(), 0
    table: dict[str, str] = {}  # from a tip's number or name to its name
    comments: dict[str, str] = {}  # FigTree keeps the colours of tips with their names
    for command in nexus.commands(pieces):
        taxa.follow(command)
        if command.block not in ("trees", ""):
            continue
        if command.word in ("begin", "link"):
            names, raw = taxa.names, taxa.labels.raw if taxa.labels else ""
            table = {str(k): x for k, x in enumerate(names, 1)} | {x: x for x in names}
            comments = {unquoted(x): text for x, text in _ANNOTATED.findall(raw) if text}
        elif command.word == "translate":
            entries = _translations(command)
            table = {x: x for x in entries.values()} | entries
        elif command.word in ("tree", "utree", "rtree"):
            title, written = _tree(command)
            count += 1
            yield written._replace(translate=functools.partial(_translate, title, table, comments))
    if not count:
        raise InputError("This NEXUS file has no tree: no TREES block has a 'tree' command.")


def _translations(command: nexus.Command) -> dict[str, str]:
    text, position, entries = command.rest.rstrip(), 0, {}
    while position < len(text):
        entry = _ENTRY.match(text, position)
        if not entry or "\n" in entry[2].strip() or unquoted(entry[1]) in entries:
            raise InputError(
                f"The translate table on line {command.line} needs a new key, a name and a comma "
                f"at {text[position : position + 40].strip()!r}."
            )
        entries[unquoted(entry[1])], position = unquoted(entry[2].strip()), entry.end()
    return entries


def _tree(command: nexus.Command) -> tuple[str, TreeText]:
    text, position, words, comments = command.raw, 0, [], []
    while (match := _HEAD.match(text, position)) and match["sign"] not in ("=", "("):
        position = match.end()
        if match["title"]:
            words.append(unquoted(match["title"]))
        elif match["sign"] == "[":
            position = end_of_comment(text, match.start("sign")) or len(text)
            comments.append(text[match.start("sign") : position])
    if not match or match["sign"] != "=":
        raise InputError(f"Line {command.line}: Expected 'tree name = (...);'.")
    start, last = match.end(), text.rfind("\n", 0, match.end())
    return " ".join(words), TreeText(
        nexus.without_end(text[start:]),
        command.line + text.count("\n", 0, start),
        start - last if last >= 0 else command.column + start,
        tuple(comments),
    )


def _translate(
    title: str, table: Mapping[str, str], comments: Mapping[str, str], tips: list[str], notes: Notes
) -> tuple[list[str], Notes]:
    """A tree's names and notes, with the file's translate table, tip comments and title."""
    if table and (lost := [x for x in tips if x not in table and x.isdigit()]):
        raise InputError(
            f"The translate table, or the TAXA block, has no entry for {listing(lost)}."
        )
    names = [table.get(name, name) for name in tips]
    if comments:
        nodes = notes.by_node()
        for tip, name in enumerate(names):
            nodes[tip] = Note(comment=comments.get(name, "")).joined(nodes.get(tip, Note()))
        notes = notes.with_nodes(nodes)
    return names, dataclasses.replace(notes, title=title)


def write(trees: Iterator[Tree]) -> Iterator[str]:
    """The lines of a NEXUS file. It has no TAXA block, which would make MrBayes drop its data."""
    first = next(trees)
    records.check_writable(first.names, "NEXUS")
    numbers = {name: str(k) for k, name in enumerate(first.names, 1)}
    labels = list(map(nexus.taxon, first.names))
    yield "#NEXUS\n\nbegin trees;\n\ttranslate\n"
    yield ",\n".join(f"\t\t{k} {label}" for k, label in enumerate(labels, 1)) + "\n\t;\n"
    for k, tree in enumerate(itertools.chain([first], trees), 1):
        if new := [name for name in tree.names if name not in numbers]:
            raise InputError(
                f"Tree {k} has taxa that the first lacks: {listing(new)}. Write them as Newick."
            )
        # BEAST's tools want the values of the whole tree before the equals sign.
        notes = notes_of(tree)
        values = match[0] if (match := _VALUES.match(notes.preamble)) else ""
        notes = dataclasses.replace(notes, preamble=notes.preamble[len(values) :])
        body = newick.write(tree, rooting=True, names=[numbers[x] for x in tree.names], notes=notes)
        title = nexus.quoted(tree.title or f"tree_{k}")
        yield f"tree {title} {values}{' ' * bool(values)}= {body}\n"
    yield "end;\n"
