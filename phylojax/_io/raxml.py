"""RAxML's partition files: `MODEL, name = ranges` on each line."""

import re
from collections.abc import Mapping, Sequence

from phylojax._data.partitions import Part, data_type
from phylojax._io import ranges
from phylojax._models.strings.terms import split_outside_braces
from phylojax._util.errors import InputError, located, one_of


def parse(text: str, columns: int, wanted: Sequence[str] = ()) -> dict[str, Part]:
    parts: dict[str, Part] = {}
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line or line.startswith("#"):
            continue
        with located(f"Line {number}"):
            head, equals, sites = line.partition("=")
            *model, name = (piece.strip() for piece in split_outside_braces(head, ","))
            if not equals or not name or len(model) > 1:
                raise InputError(
                    f"Expected 'MODEL, name = 1-300', but found {line[:40]!r}. Partition files "
                    "are RAxML's or NEXUS."
                )
            if name in parts:
                raise InputError(f"There are two partitions named {name!r}.")
            sites = re.split(r"\s#", sites)[0].rstrip().removesuffix(";")
            sites = "1-." if sites.strip().lower() == "all" else sites
            parts[name] = Part(ranges.parse(sites, name, columns), "".join(model) or None)
    for name in wanted:
        one_of(name, parts, "partition")
    return {name: parts[name] for name in wanted or parts}


def write(parts: Mapping[str, Part]) -> str:
    """The file's text. A partition with neither a model nor an alphabet is called DNA."""
    lines = []
    for name, part in parts.items():
        if not re.fullmatch(r"[^\s,={}]+", name):
            raise InputError(f"RAxML's format cannot hold the name {name!r}. Write NEXUS.")
        sites = ", ".join(ranges.write(part.sites))
        lines.append(f"{part.model or data_type(part) or 'DNA'}, {name} = {sites}\n")
    return "".join(lines)
