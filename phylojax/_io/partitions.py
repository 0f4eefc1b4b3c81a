"""Reading and writing partitions."""

import dataclasses
from collections.abc import Iterable

from phylojax._data.alphabets import GENOTYPES
from phylojax._data.partitions import Part, Partitions, checked, warn_of_unassigned
from phylojax._io import formats, nexus, nexus_sets, raxml
from phylojax._models.strings.defaults import GENOTYPE_MODEL
from phylojax._models.strings.families import alphabet_of
from phylojax._util import files
from phylojax._util.errors import InputError, whole_number


def read_partitions(
    source: files.Source, n_sites: int, *, charsets: str | Iterable[str] = ()
) -> dict[str, Part]:
    """Read the partitions in a RAxML or NEXUS file, by name.

    Args:
        source: A path or an open file.
        n_sites: The length of the alignment. For codons, give the number of nucleotides.
        charsets: The names of the sets of sites to take as partitions, or the name of one NEXUS
            partitioning scheme. By default, the scheme that the file chooses, or else all its sets.
    """
    wanted = [charsets] if isinstance(charsets, str) else list(map(str, charsets))
    n_sites = whole_number(n_sites, "n_sites", least=1)
    with files.opened(source) as content:
        whole = content.whole()
        parts = (nexus_sets if nexus.is_nexus(whole) else raxml).parse(whole, n_sites, wanted)
        if not parts:
            raise InputError("It defines no partitions.")
        checked(parts, n_sites)
        for name, part in parts.items():
            if part.model and not part.alphabet:
                parts[name] = dataclasses.replace(part, alphabet=alphabet_of(part.model))
    warn_of_unassigned(parts, n_sites)
    return parts


def write_partitions(
    partitions: Partitions,
    destination: files.Destination,
    *,
    format: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write partitions, with their models or kinds of data.

    Args:
        partitions: For each name a `Part` or a list of sites, counted from 0.
        destination: A path or an open file.
        format: `"raxml"` or `"nexus"`. By default it is NEXUS if the name ends in `.nex`,
            `.nexus` or `.nxs`, and otherwise RAxML's.
        overwrite: Whether to replace an existing file. By default that is an error.
    """
    form = formats.to_write(format, destination, {"raxml": "", "nexus": ".nex .nexus .nxs"})
    parts = checked(partitions, None)
    for name, part in parts.items():
        if part.alphabet in ("genotype", GENOTYPES) and not part.model:  # only a model can say so
            parts[name] = dataclasses.replace(part, model=GENOTYPE_MODEL)
    files.write((raxml if form == "raxml" else nexus_sets).write(parts), destination, overwrite)
