"""Partitions in NEXUS: the character sets of a SETS, ASSUMPTIONS, PAUP or MrBayes block."""

import dataclasses
import itertools
import re
from collections.abc import Mapping, Sequence

import numpy as np

from phylojax._data.partitions import Part, PartWithAssumptions, data_type, parts_by_kind
from phylojax._io import nexus, nexus_assumptions, nexus_matrix, ranges, records
from phylojax._models.strings.families import alphabet_of, is_known
from phylojax._models.strings.terms import split_outside_braces
from phylojax._trees.scanner import QUOTED, unquoted
from phylojax._util.errors import InputError, listing, located, suggestion

_PARTITION = re.compile("par(t(i(t(i(on?)?)?)?)?)?")
_DATA_TYPE = re.compile(r"\s*(DNA|NT|AA|PROT|CODON\d*|BIN|MORPH)\s*,", re.IGNORECASE)


def parse(text: str, columns: int, wanted: Sequence[str] = ()) -> dict[str, Part]:
    """The partitions, which also carry what the file says to exclude, delete and order."""
    commands = list(nexus.commands([text]))
    parts = _parts(commands, columns, wanted)
    assumptions = nexus_assumptions.parse(commands, columns, (), is_discrete=True)
    if assumptions and any(command.word == "matrix" for command in commands):
        assumptions = nexus_matrix.parse([text])[0].assumptions  # which knows the taxa
    if not assumptions:
        return parts
    return {
        name: PartWithAssumptions(part.sites, part.model, part.alphabet, assumptions)
        for name, part in parts.items()
    }


def _parts(commands: list[nexus.Command], columns: int, wanted: Sequence[str]) -> dict[str, Part]:
    """The partitions of the scheme that is wanted, set, starred or first; or else the charsets."""
    sets = _Charsets(columns)
    schemes: dict[str, tuple[int, str]] = {}
    chosen = starred = None
    mixed = {}
    for command in commands:
        line, word = command.line, command.word
        if word == "format":
            mixed = parts_by_kind(nexus_matrix.Format(command.settings).kinds(columns))
        if command.block not in nexus.SET_BLOCKS:
            continue
        rest = command.rest.strip()
        if word == "set":  # MrBayes takes abbreviations
            given = command.settings.items()
            chosen = next((x.lower() for key, x in given if _PARTITION.fullmatch(key)), chosen)
        elif word in ("charset", "charpartition", "partition"):
            with located(f"Line {line}"):
                match = nexus.DEFINITION.fullmatch(rest)
                if not match or "vector" in (match["form"] or "").lower():
                    raise InputError(f"Expected '{word} name = ...' with a list of sites.")
                name = unquoted(match["name"])
                if word == "charset":
                    sets.define(name, match["body"])
                    continue
                counted = word == "partition"  # MrBayes starts with the number of partitions
                schemes[name.lower()] = line, match["body"].split(":", counted)[-1]
                starred = name.lower() if match["star"] else starred
    if chosen and chosen.isdigit() and 2 <= int(chosen) < len(schemes) + 2:
        chosen = list(schemes)[int(chosen) - 2]  # MrBayes numbers them after its default
    if chosen not in (None, "default", "1", *schemes):
        raise InputError(f"The partition {chosen!r} is set, but never defined.")
    if len(wanted) == 1 and wanted[0].lower() in schemes:
        chosen = wanted[0].lower()
    elif wanted:
        return sets.chosen(wanted, list(schemes))
    if not schemes:
        return sets.all() or mixed
    line, body = schemes[chosen if chosen in schemes else starred or next(iter(schemes))]
    with located(f"Line {line}"):
        return sets.scheme(body)


class _Charsets:
    def __init__(self, columns: int) -> None:
        self.columns = columns
        self.defined: dict[str, tuple[str, Part]] = {}  # by name in lower case

    def define(self, name: str, body: str) -> None:
        if ":" in re.sub(QUOTED, "", body):
            raise InputError(
                f"The charset {name!r} lies in another file. Join the alignments first, or give "
                "them as a dict."
            )
        kind = _DATA_TYPE.match(body)
        sites = ranges.parse(body[kind.end() if kind else 0 :], name, self.columns, self.sites)
        part = Part(sites, alphabet=alphabet_of(kind[1]) if kind else None)
        if not np.array_equal(
            self.defined.setdefault(name.lower(), (name, part))[1].sites, part.sites
        ):
            raise InputError(f"The charset {name!r} is defined twice, with different sites.")

    def sites(self, name: str) -> np.ndarray:
        key = unquoted(name).lower()
        if key in self.defined:
            return self.defined[key][1].sites
        if key in ("all", "*"):
            return np.arange(self.columns)
        known = [known for known, _ in self.defined.values()]
        advice = suggestion(key, known) if known else "Sites look like 1-300\\3."
        raise InputError(f"There is no charset {name!r:.40}. {advice}")

    def all(self) -> dict[str, Part]:
        parts = dict(self.defined.values())
        sites = [part.sites for part in parts.values()]
        if sites and np.bincount(np.concatenate(sites)).max() > 1:
            first, second = next(
                (a, b)
                for a, b in itertools.combinations(parts, 2)
                if np.intersect1d(parts[a].sites, parts[b].sites).size
            )
            raise InputError(
                f"The charsets {first!r} and {second!r} overlap, so they cannot all be "
                f"partitions. Choose among {listing(list(parts), most=30)}, with `charsets` "
                "(--charsets a,b in a shell)."
            )
        return parts

    def chosen(self, names: Sequence[str], schemes: Sequence[str]) -> dict[str, Part]:
        known = [*(name for name, _ in self.defined.values()), *schemes]
        for name in names:
            if name.lower() not in self.defined:
                advice = suggestion(name, known) if known else "The file defines none."
                raise InputError(f"There is no charset {name!r:.40}. {advice}")
        return dict(self.defined[name.lower()] for name in names)

    def scheme(self, body: str) -> dict[str, Part]:
        parts: dict[str, Part] = {}
        for number, entry in enumerate(filter(str.strip, split_outside_braces(body, ",")), 1):
            *labels, listed = (piece.strip() for piece in split_outside_braces(entry, ":"))
            label = unquoted(":".join(labels))
            listed = re.sub(r"\s*\{[^{}]*\}$", "", listed)  # IQ-TREE's rate, or tree length
            name = label or f"part{number}"
            if (key := unquoted(listed).lower()) in self.defined:
                name, part = self.defined[key]
                part = dataclasses.replace(part, model=label or None)
            elif key == "remainder":
                taken = [site for part in parts.values() for site in part.sites]
                part = Part(np.setdiff1d(np.arange(self.columns), taken))
            else:
                model = label if is_known(label) else None
                name = f"{name}_{number}" if model and name in parts else name
                part = Part(ranges.parse(listed, name, self.columns, self.sites), model)
            if parts.setdefault(name, part) is not part:
                raise InputError(f"There are two partitions named {name!r}.")
        return parts


def write(parts: Mapping[str, Part]) -> str:
    records.check_writable(parts, "NEXUS")
    if len({name.lower() for name in parts}) < len(parts):
        raise InputError("NEXUS cannot hold names of partitions that differ only in case.")
    lines, names = ["#NEXUS", "", "begin sets;"], list(map(nexus.quoted, parts))
    # Only IQ-TREE reads data types here, so they are left out if they can be detected.
    types = [data_type(part) for part in parts.values()]
    is_plain = len(set(types)) == 1 and not str(types[0]).startswith("CODON")
    for name, part, kind in zip(names, parts.values(), types, strict=True):
        prefix = f"{kind}, " if kind and not is_plain else ""
        lines.append(f"\tcharset {name} = {prefix}{' '.join(ranges.write(part.sites))};")
    if any(models := [part.model for part in parts.values()]):
        entries = (f"{x}: {name}" if x else name for x, name in zip(models, names, strict=True))
        lines.append(f"\tcharpartition models = {', '.join(entries)};")
    return "\n".join([*lines, "end;", ""])
