"""The commands with which NEXUS excludes sites, deletes taxa and orders characters."""

import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from phylojax._data.assumptions import Assumptions
from phylojax._data.taxa import positions_of
from phylojax._io import nexus, ranges
from phylojax._models.strings.terms import split_outside_braces
from phylojax._trees.scanner import unquoted
from phylojax._util.errors import InputError, located

_ANALYSES = "mcmc", "ss", "hsearch", "bandb", "alltrees", "bootstrap", "jackknife", "lscores"
_ABBREVIATED = "exclude", "include", "delete", "restore", "undelete", "ctype", "weights", *_ANALYSES
_SELECTABLE = "exset", "typeset", "wtset"
_ONLY = re.compile(r"/\s*(only\b)?[a-z\s]*$", re.IGNORECASE)  # PAUP's options


def parse(
    commands: Iterable[nexus.Command], columns: int, taxa: Sequence[str], is_discrete: bool
) -> Assumptions:
    """The assumptions in force when each block starts its first analysis, or ends.

    Character types count only if some of the data are discrete: for DNA they are parsimony's costs.
    """
    reader, has_run = _AssumptionsReader(columns, taxa, is_discrete), False
    try:
        for command in commands:
            has_run = _word(command) in _ANALYSES or (has_run and command.word != "begin")
            if applies(command) and not has_run:
                with located(f"Line {command.line}"):
                    reader.follow(command)
        return reader.assumptions()
    except InputError as error:
        return Assumptions(problem=str(error))


def applies(command: nexus.Command) -> bool:
    """Whether a command stands where assumptions are made."""
    return command.block in nexus.SET_BLOCKS or command.word == "eliminate"


def _word(command: nexus.Command) -> str:
    """The command's word in full, since PAUP and MrBayes take any unambiguous start of it."""
    word = {"hs": "hsearch", "wts": "weights"}.get(command.word, command.word)
    return next((x for x in _ABBREVIATED if len(word) >= 3 and x.startswith(word)), word)


class _AssumptionsReader:
    def __init__(self, columns: int, taxa: Sequence[str], is_discrete: bool) -> None:
        self.taxa, self.is_discrete = taxa, is_discrete
        self.excluded, self.deleted = np.zeros(columns, bool), np.zeros(len(taxa), bool)
        self.types, self.default_type = np.full(columns, "", object), "unord"
        self.weights, self.eliminated = np.full(columns, "1", object), np.zeros(columns, bool)
        # Sets are read when they are used, so that a faulty one which is not used does no harm.
        self.definitions: dict[tuple[str, str], str] = {}

    def follow(self, command: nexus.Command) -> None:
        word = _word(command)
        if word in ("charset", "taxset", *_SELECTABLE):
            self.define(word, command.rest.strip())
        elif word in ("exclude", "include"):
            self.set_members(self.excluded, "charset", command.rest, word == "exclude")
        elif word == "eliminate":
            self.eliminated[self.members("charset", command.rest)] = True
        elif word == "weights":
            self.set_by_site(self.weights, command.rest + ("" if ":" in command.rest else ": all"))
        elif word in ("delete", "restore", "undelete"):
            self.set_members(self.deleted, "taxset", command.rest, word == "delete")
        elif word == "ctype" and self.is_discrete:
            self.set_by_site(self.types, command.rest)
        elif word in ("options", "assume"):
            self.default_type = command.settings.get("deftype", self.default_type).lower()
            for kind in set(_SELECTABLE) & set(command.settings):
                self.use(kind, command.settings[kind].lower())

    def define(self, kind: str, text: str) -> None:
        if (match := nexus.DEFINITION.fullmatch(text)) is None:
            return
        name, body = unquoted(match["name"]).lower(), match["body"]
        if "vector" in (match["form"] or "").lower():
            body = _as_list(body, kind)
        self.definitions[kind, name] = body
        if match["star"] and kind in _SELECTABLE:
            self.use(kind, name)

    def use(self, kind: str, name: str) -> None:
        if (kind, name) not in self.definitions:
            raise InputError(f"There is no {kind} {name!r:.40}.")
        if kind == "wtset":
            self.weights[:] = "1"
            self.set_by_site(self.weights, self.definitions[kind, name])
        elif kind == "typeset" and self.is_discrete:
            self.set_by_site(self.types, self.definitions[kind, name])
        elif kind == "exset":
            self.excluded[:] = False
            self.set_members(self.excluded, "charset", self.definitions[kind, name], True)

    def set_members(self, flags: np.ndarray, kind: str, text: str, value: bool) -> None:
        if options := _ONLY.search(text):
            text = text[: options.start()]
            if options[1]:
                flags[:] = not value
        flags[self.members(kind, text)] = value

    def set_by_site(self, values: np.ndarray, text: str) -> None:
        for entry in split_outside_braces(text, ","):
            value, _, listed = entry.partition(":")
            values[self.members("charset", listed)] = value.strip().lower()

    def members(self, kind: str, text: str, within: tuple[str, ...] = ()) -> np.ndarray:
        """The positions of the sites or taxa in a list. `within` are the enclosing sets."""
        count = len(self.taxa if kind == "taxset" else self.excluded)
        if not text.strip():
            return np.zeros(0, int)
        if not count:
            raise InputError("Taxa can be deleted only in the file that has the matrix.")

        def named(name: str) -> np.ndarray:
            key = unquoted(name).lower()
            if (kind, key) in self.definitions and key not in within:
                return self.members(kind, self.definitions[kind, key], (*within, key))
            if key == "all":
                return np.arange(count)
            if kind == "taxset":
                return np.array(positions_of(key, [x.lower() for x in self.taxa], "matrix"))
            raise InputError(f"There is no charset {name!r:.40}.")

        return ranges.parse(text, within[-1] if within else text.strip()[:30], count, named)

    def assumptions(self) -> Assumptions:
        for site, weight in enumerate(self.weights):
            self.excluded[site] |= self.eliminated[site] or not weight.strip("0.")
            if not re.fullmatch(r"1(\.0*)?", weight) and not self.excluded[site]:
                raise InputError(
                    f"Site {site + 1} has the weight {weight:.40}, but only 0 and 1 are supported. "
                    "Weights that are meant for parsimony can be taken out of the file."
                )
        types = np.where(self.types == "", self.default_type, self.types)
        ordered = np.array([self.is_discrete and x.startswith("ord") for x in types], bool)
        for site, name in enumerate(types if self.is_discrete else ()):
            if not name.startswith(("ord", "un")) and not self.excluded[site]:
                raise InputError(
                    f"Site {site + 1} has the type {name!r:.40}, but characters can only be "
                    "ordered or unordered."
                )
        return Assumptions(
            frozenset(np.flatnonzero(self.excluded).tolist()),
            frozenset(np.flatnonzero(ordered).tolist()),
            frozenset(self.taxa[row] for row in np.flatnonzero(self.deleted).tolist()),
        )


def write(assumptions: Assumptions, taxa: Sequence[str]) -> Iterator[str]:
    """The blocks that keep the assumptions, for PAUP and Mesquite and then for MrBayes."""
    excluded, ordered = (
        " ".join(ranges.write(np.array(sorted(sites), int)))
        for sites in (assumptions.excluded, assumptions.ordered)
    )
    deleted = " ".join(str(row) for row, name in enumerate(taxa, 1) if name in assumptions.deleted)
    blocks = {
        "assumptions": {"exset * excluded =": excluded, "typeset * types = ord:": ordered},
        "mrbayes": {"exclude": excluded, "ctype ordered:": ordered, "delete": deleted},
    }
    for block, commands in blocks.items():
        if lines := [f"{command} {listed};\n" for command, listed in commands.items() if listed]:
            yield from [f"\nbegin {block};\n", *lines, "end;\n"]


def _as_list(vector: str, kind: str) -> str:
    """A set in vector form, with a type or a 0 or 1 for each site or taxon, as a plain list."""
    if kind == "wtset" and len(vector.split()) == 1:  # a digit for each site
        vector = " ".join(vector.strip())
    if kind in ("typeset", "wtset"):
        return ",".join(f"{name}: {site}" for site, name in enumerate(vector.split(), 1))
    digits = "".join(vector.split())
    return " ".join(str(site) for site, digit in enumerate(digits, 1) if digit == "1")
