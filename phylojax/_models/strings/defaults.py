"""Default models, and the ascertainment correction for data that have no constant sites."""

from phylojax._data import characters
from phylojax._data.alignment import Alignment
from phylojax._data.partitioned_data import Parts
from phylojax._util.errors import warn

DNA_MODEL = "GTR+G4"
RATES = "+G4", "+I+G4", "+I", ""  # the options that model selection tries
RATES_OF_VARIABLE_SITES = "+G4", ""
GENOTYPE_MODEL = "GT16+FO+E"
_MODELS = {"protein": "LG+G4", "codon": "M0", "binary": "GTR2+G4", "genotype": GENOTYPE_MODEL}
_LEAST_SITES = 12  # among fewer, constant ones are often absent by chance


def default_model(alignment: Alignment, correction: str, dna_model: str = DNA_MODEL) -> str:
    if is_morphology(alignment):
        return "MKv+G4"
    return {**_MODELS, "dna": dna_model}.get(alignment.alphabet.name, "MK") + correction


def is_morphology(alignment: Alignment) -> bool:
    """Whether this is a morphological matrix. A single character counts as a trait instead."""
    return alignment.alphabet.name == "morphology" and alignment.n_sites > 1


def corrections(parts: Parts) -> list[str]:
    """For each partition, the option that corrects for its lack of constant sites, or else `""`.

    Partitions of one alignment that have the same alphabet are judged together, since the third
    positions of a gene, say, may all vary.
    """
    kinds = [
        part if parts.source is None else alignment.alphabet.name
        for part, alignment in enumerate(parts.alignments)
    ]
    lacks = {}
    for kind in set(kinds):
        alike = [x for x, other in zip(parts.alignments, kinds, strict=True) if other == kind]
        is_long = sum(alignment.n_sites for alignment in alike) >= _LEAST_SITES
        lacks[kind] = is_long and not any(map(characters.has_constant_site, alike))
    return [
        _correction(alignment) if lacks[kind] else ""
        for alignment, kind in zip(parts.alignments, kinds, strict=True)
    ]


def _correction(alignment: Alignment) -> str:
    may_be_constant = characters.may_be_constant(alignment)
    if may_be_constant.all():  # as when there are only gaps
        return ""
    return "+ASC_VAR" if may_be_constant.any() else "+ASC"


def report_correction(correction: str, subject: str) -> None:
    warn(
        f"No site of {subject} is constant over all its taxa, as in SNP data, so the model has "
        f"{correction} to correct for that. To go without the correction, name a model."
    )


def warn_of_no_correction(alignment: Alignment, correction: str, subject: str) -> None:
    """Warns if the data look like SNPs. Saturated sequences have few sites with just two states."""
    if (characters.states_shown(alignment) == 2).mean() > 0.25:
        warn(
            f"No site of {subject} is constant. If only variable sites were kept, as in SNP data, "
            f"branch lengths will be too long: add {correction} to the model."
        )
