"""Reading and writing trees."""

import itertools
import numbers
import re
from collections.abc import Iterable, Iterator, Sequence

from phylojax._io import fasta, formats, nexus, nexus_trees, records
from phylojax._trees import newick_files
from phylojax._trees.newick import Written
from phylojax._trees.tree import NO_TREE, Tree, only, parse_all
from phylojax._util import files
from phylojax._util.errors import InputError, expect, whole_number

_ENDINGS = {"newick": "", "nexus": ".nex .nexus .nxs .t"}


def _split(content: files.Text) -> Iterator[Written]:
    match formats.of_trees(content.head()):
        case "nexus":
            return nexus_trees.split(content)
        case "fasta":
            if not (written := fasta.tree_text(content)):
                raise InputError("This is an alignment in FASTA, where a tree is needed.")
            return newick_files.split([written])
    return newick_files.split(content)


def tree_beside_alignment(source: files.Source, taxa: Sequence[str]) -> Tree | None:
    """The tree of a FASTA or NEXUS file that holds an alignment and one tree, as HyPhy's do.

    HyPhy may write a name in the tree in upper case, with `_` for each sign. Tips get it as it is
    among `taxa`, the names of the alignment.
    """
    with files.opened(source) as content:
        match formats.of_alignment(content.head()):
            case "fasta":
                trees = list(newick_files.split([fasta.tree_text(content)]))
            case "nexus" if any(command.word == "tree" for command in nexus.commands(content)):
                trees = list(itertools.islice(nexus_trees.split(content), 2))
            case _:
                trees = []
        if len(trees) != 1:
            return None
        tree = next(parse_all(trees))
    by_spelling = {_as_hyphy_spells(name): name for name in taxa}
    if len(by_spelling) < len(taxa):
        return tree
    return tree.rename({tip: by_spelling.get(_as_hyphy_spells(tip), tip) for tip in tree.names})


def _as_hyphy_spells(name: str) -> str:
    return re.sub(r"\W", "_", name).upper()


def read_tree(source: files.Source) -> Tree:
    """Read the one tree of a Newick or NEXUS file, gzipped or not, from a path or an open file.

    A FASTA file may end in a tree too, as HyPhy writes it.
    """
    with files.opened(source) as content:
        return only(_split(content))


def read_trees(source: files.Source, *, burn_in: float = 0, thin: int = 1) -> list[Tree]:
    """Read the trees of a Newick or NEXUS file, in order.

    Args:
        source: A path or an open file.
        burn_in: How many of the first trees to pass over; or, below 1, what share of them.
        thin: Of the rest, keep the first and then one in so many.
    """
    return list(iter_trees(source, burn_in=burn_in, thin=thin))


def iter_trees(source: files.Source, *, burn_in: float = 0, thin: int = 1) -> Iterator[Tree]:
    """The trees of `read_trees`, one at a time, so that the file may be larger than memory."""
    thin = whole_number(thin, "thin", least=1)
    is_share = isinstance(burn_in, numbers.Real) and 0 <= burn_in < 1
    if not is_share and not (isinstance(burn_in, numbers.Integral) and burn_in > 0):
        raise InputError(
            f"burn_in is a number of trees, or a share from 0 to below 1, not {burn_in!r:.60}."
        )
    return _kept(source, burn_in, thin)


def _kept(source: files.Source, burn_in: float, thin: int) -> Iterator[Tree]:
    with files.opened(source) as content:
        if 0 < burn_in < 1:
            burn_in = round(burn_in * sum(1 for _ in _split(content)), 6)
        first, counter = int(burn_in), itertools.count()
        numbered = zip(_split(content), counter, strict=False)
        yield from parse_all(x for x, k in numbered if k >= first and (k - first) % thin == 0)
        if (count := next(counter)) <= first:
            raise InputError(
                f"The burn-in is {first} trees, but there are only {count}." if count else NO_TREE
            )


def write_tree(
    tree: Tree,
    destination: files.Destination,
    *,
    format: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write a tree to a path, gzipped if the name ends in `.gz`, or to an open file.

    Args:
        tree: With its labels and annotations.
        destination: A path or an open file.
        format: `"newick"` or `"nexus"`. By default it is NEXUS for `.nex`, `.nexus`, `.nxs`, `.t`.
        overwrite: Replace the file if it exists.
    """
    write_trees([tree], destination, format=format, overwrite=overwrite)


def write_trees(
    trees: Iterable[Tree],
    destination: files.Destination,
    *,
    format: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write trees as `write_tree` does, one at a time, as they come."""
    if isinstance(trees, str) or not isinstance(trees, Iterable):
        raise InputError(f"Expected a list of trees, not {trees!r:.60}.")
    checked = map(_checked, trees)
    if (first := next(checked, None)) is None:
        raise InputError("There are no trees to write.")
    checked_all = itertools.chain([first], checked)
    if formats.to_write(format, destination, _ENDINGS) == "nexus":
        files.write(nexus_trees.write(checked_all), destination, overwrite)
    else:
        files.write((tree.newick() + "\n" for tree in checked_all), destination, overwrite)


def _checked(tree: Tree) -> Tree:
    expect(tree, Tree, "read_tree")
    records.check_writable(tree.names, "A file")
    return tree
