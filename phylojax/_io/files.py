"""Reading and writing partitions, and reading traits and dates."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from phylojax import _text as text
from phylojax._data import partitions
from phylojax._data.alignment import Alignment
from phylojax._data.dates import Date
from phylojax._data.partitions import Part, Partitions
from phylojax._errors import InputError, check_names, listing, suggestion, whole_number
from phylojax._io import dates, formats, nexus, nexus_sets, raxml, table
from phylojax._models.spelling.families import alphabet_of


def read_partitions(source: text.Source, n_sites: int) -> dict[str, Part]:
    """Read the parts of a RAxML or NEXUS partition file, by name.

    Args:
        source: A path or an open file.
        n_sites: The length of the alignment. For codons, give the number of nucleotides.
    """
    n_sites = whole_number(n_sites, "n_sites", least=1)
    with text.opened(source) as content:
        whole = content.whole()
        parts = (nexus_sets if nexus.is_nexus(whole) else raxml).parse(whole, n_sites)
        if not parts:
            raise InputError("It defines no parts.")
        partitions.checked(parts, n_sites)
        for name, part in parts.items():
            if part.model and not part.alphabet:
                parts[name] = dataclasses.replace(part, alphabet=alphabet_of(part.model))
    partitions.warn_of_unassigned(parts, n_sites)
    return parts


def read_traits(
    source: text.Source, column: str | None = None, *, states: Sequence[str] | None = None
) -> Alignment:
    """Read a discrete trait from a CSV or TSV table with a header, and taxa in its first column.

    Args:
        source: A path or an open file.
        column: The trait's heading. It can be left out if there is one trait.
        states: As for `Alignment.from_traits`. A cell such as `forest|sea` allows either.
    """
    with text.opened(source) as content, text.without_collection():
        (_, (_, *headings)), *rows = table.parse(content.whole())
        if not headings or not rows:
            raise InputError("It needs a header, a column of taxa and a column for a trait.")
        if column is None and len(headings) > 1:
            raise InputError(f"It has several traits. Give one as the column: {listing(headings)}.")
        if column not in headings:
            column = next((x for x in headings if x.lower() == str(column).lower()), column)
        if column is not None and headings.count(column) != 1:
            raise InputError(f"No one column is headed {column!r}. {suggestion(column, headings)}")
        position = 1 + headings.index(column or headings[0])
        if any(row.cells[position] == headings[position - 1] for row in rows):
            raise InputError(f"It needs a header, but {headings[position - 1]!r} is a state too.")
        check_names([row.cells[0] for row in rows])
        cells = {row.cells[0]: row.cells[position].split("|") for row in rows}
        return Alignment.from_traits(cells, states)


def read_dates(source: text.Source, column: str | None = None) -> dict[str, Date]:
    """Read a table of sampling dates: for each name a year, `(earliest, latest)`, or None.

    Args:
        source: A path or an open file.
        column: The heading of the dates, if there are several or it does not say "date".
    """
    with text.opened(source) as content, text.without_collection():
        return dates.parse(content.whole(), column)


def write_partitions(
    parts: Partitions,
    destination: text.Destination,
    *,
    format: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write parts, with their models or kinds of data.

    Args:
        parts: As from `read_partitions` or `concatenate`.
        destination: A path or an open file.
        format: `"raxml"` or `"nexus"`. By default it is NEXUS for `.nex`, `.nexus` and `.nxs`.
        overwrite: Replace the file if it exists.
    """
    form = formats.to_write(format, destination, {"raxml": "", "nexus": ".nex .nexus .nxs"})
    checked = partitions.checked(parts, None)
    text.write((raxml if form == "raxml" else nexus_sets).write(checked), destination, overwrite)


def example_path(name: str) -> Path:
    """The path of a file that ships with phylojax: primates or lysozyme, `.fasta` or `.nwk`."""
    folder = Path(__file__).with_name("examples")
    known = sorted(path.name for path in folder.iterdir() if path.suffix != ".md")
    if name not in known:
        raise InputError(f"There is no example file {name!r}. {suggestion(name, known)}")
    return folder / name
