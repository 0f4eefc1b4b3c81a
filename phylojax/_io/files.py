"""Reading and writing alignments and trees."""

from pathlib import Path

from phylojax._data.alignment import Alignment
from phylojax._data.alphabets import Alphabet
from phylojax._errors import InputError, TaxonError, expect, located, suggestion
from phylojax._io import fasta, text
from phylojax._trees.tree import Tree, only, parse_trees


def read_alignment(
    source: text.Source, alphabet: str | Alphabet | None = None, *, genetic_code: int | None = None
) -> Alignment:
    """Read FASTA, gzipped or not, from a path or an open file. `Alignment` explains the options."""
    content = text.read(source)
    with located(text.name_of(source)):
        records = fasta.parse(content)
    try:
        sequences = {record.name: record.sequence for record in records}
        return Alignment(sequences, alphabet, genetic_code=genetic_code)
    except InputError as error:
        taxon = error.taxon if isinstance(error, TaxonError) else None
        line = "".join(f", line {record.line}" for record in records if record.name == taxon)
        raise InputError(f"{text.name_of(source)}{line}: {error}") from None


def read_trees(source: text.Source) -> list[Tree]:
    """Read all the Newick trees of a path or an open file, in order."""
    content = text.read(source)
    with located(text.name_of(source)):
        return parse_trees(content)


def read_tree(source: text.Source) -> Tree:
    """Read the one Newick tree of a path or an open file."""
    trees = read_trees(source)
    with located(text.name_of(source)):
        return only(trees)


def write_alignment(
    alignment: Alignment, destination: text.Destination, *, overwrite: bool = False
) -> None:
    """Write FASTA to a path, gzipped if the name ends in `.gz`, or to an open file."""
    expect(alignment, Alignment, "read_alignment")
    text.write(fasta.write(alignment.to_dict()), destination, overwrite)


def write_tree(tree: Tree, destination: text.Destination, *, overwrite: bool = False) -> None:
    """Write Newick to a path, gzipped if the name ends in `.gz`, or to an open file."""
    expect(tree, Tree, "read_tree")
    text.write(tree.newick() + "\n", destination, overwrite)


def example_path(name: str) -> Path:
    """The path of a file that ships with phylojax: `"primates.fasta"` or `"primates.nwk"`."""
    folder = Path(__file__).with_name("examples")
    known = sorted(path.name for path in folder.iterdir() if path.suffix != ".md")
    if name not in known:
        raise InputError(f"There is no example file {name!r}. {suggestion(name, known)}")
    return folder / name
