"""Sequences from and to Biopython and DendroPy."""

from collections.abc import Mapping, Sequence
from typing import Any

from phylojax._data import polymorphisms
from phylojax._data.alphabets import Alphabet
from phylojax._data.taxa import meanings
from phylojax._util.errors import InputError, check_names
from phylojax._util.tables import optional

_FROM_DENDROPY = {"dna": "dna", "rna": "dna", "nucleotide": "dna", "protein": "protein"}


def from_biopython(given: Any) -> dict[str, str]:
    try:
        if hasattr(given, "coordinates"):  # Bio.Align.Alignment keeps the gaps apart
            pairs = [(record.id, given[k]) for k, record in enumerate(given.sequences)]
        else:
            records = given.values() if isinstance(given, Mapping) else given
            pairs = [(record.id, str(record.seq)) for record in records]
    except (AttributeError, TypeError):
        raise InputError(f"Expected Biopython's alignment or records, not {given!r:.60}.") from None
    check_names([name for name, _ in pairs])
    return dict(pairs)


def to_biopython(rows: Mapping[str, str], alphabet: Alphabet) -> Any:
    if alphabet.is_labelled or any("{" in row for row in rows.values()):
        raise InputError("Biopython cannot hold traits, or cells such as {01}. Use to_dict.")
    record, sequence = (getattr(optional(f"Bio.{x}", "Biopython"), x) for x in ("SeqRecord", "Seq"))
    molecule = {"dna": "DNA", "codon": "DNA", "protein": "protein"}.get(alphabet.name)
    notes = {"molecule_type": molecule} if molecule else {}
    return optional("Bio.Align", "Biopython").MultipleSeqAlignment(
        record(sequence(row), name, name, "", annotations=dict(notes)) for name, row in rows.items()
    )


def from_dendropy(matrix: Any) -> tuple[dict[str, str], str | Alphabet]:
    """The matrix's sequences, and the alphabet of its data type."""

    def cell(state: Any) -> str:
        return state.symbol or "{" + "".join(state.fundamental_symbols) + "}"

    try:
        pairs = [(taxon.label, "".join(map(cell, row))) for taxon, row in matrix.items()]
    except (AttributeError, TypeError):
        raise InputError(
            f"Expected DendroPy's matrix of discrete characters, not {matrix!r:.60}."
        ) from None
    check_names([name for name, _ in pairs])
    if matrix.data_type in _FROM_DENDROPY:
        return dict(pairs), _FROM_DENDROPY[matrix.data_type]
    symbols = [x.symbol for x in matrix.default_state_alphabet.fundamental_state_iter()]
    states = [x for x in symbols if x not in "-?"]
    return dict(pairs), "discrete" if "0" in states else Alphabet(states)


def to_dendropy(rows: Mapping[str, str], alphabet: Alphabet, namespace: Any) -> Any:
    dendropy = optional("dendropy", "DendroPy")
    if alphabet.is_labelled or alphabet.name == "mixed":
        raise InputError("DendroPy cannot hold traits or mixed data. Use split, or to_dict.")
    if namespace is None:
        namespace = dendropy.TaxonNamespace(is_case_sensitive=True)
    if alphabet.name in ("dna", "codon"):
        letters = {base for base in "TU" if any(base in row for row in rows.values())}
        kind = {"U": "Rna", "TU": "Nucleotide"}.get("".join(sorted(letters)), "Dna")
        matrix = getattr(dendropy, f"{kind}CharacterMatrix")(taxon_namespace=namespace)
    elif alphabet.name == "protein":
        matrix = dendropy.ProteinCharacterMatrix(taxon_namespace=namespace)
    else:
        standard = dendropy.new_standard_state_alphabet("".join(alphabet.states))
        matrix = dendropy.StandardCharacterMatrix(
            taxon_namespace=namespace, default_state_alphabet=standard
        )
    states = matrix.default_state_alphabet
    for taxon, (name, row) in zip(taxa_in(namespace, list(rows)), rows.items(), strict=True):
        plain, cells = polymorphisms.extract({name: row})
        try:
            values = [states[symbol] for symbol in plain[name]]
            for _, column, members in cells:
                values[column] = _either(states, members)
        except KeyError as error:
            raise InputError(f"DendroPy has no symbol {error}, which {name!r} has.") from None
        matrix.new_sequence(taxon, values)
    return matrix


def taxa_in(namespace: Any, names: Sequence[str]) -> list[Any]:
    """The namespace's taxon for each name. DendroPy's own search is slow, and ignores case."""
    known = {taxon.label: taxon for taxon in namespace}
    meant = meanings(names, list(known))
    return [known[meant[name]] if name in meant else namespace.new_taxon(name) for name in names]


def _either(states: Any, members: str) -> Any:
    try:
        return states.match_ambiguous_state(members)
    except KeyError:
        return states.new_ambiguous_state(None, member_state_symbols=members)
