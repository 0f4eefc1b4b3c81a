"""Reading and writing trees."""

import itertools
import numbers
import re
from collections.abc import Iterable, Iterator, Sequence

from phylojax._io import fasta, formats, nexus, nexus_trees, records
from phylojax._trees import newick
from phylojax._trees.newick import TreeText
from phylojax._trees.tree import NO_TREE, Tree, parse_all, parse_one
from phylojax._util import files
from phylojax._util.errors import InputError, expect, whole_number

_ENDINGS = {"newick": "", "nexus": ".nex .nexus .nxs .t"}


def _split(content: files.Text) -> Iterator[TreeText]:
    match formats.of_trees(content.head()):
        case "nexus":
            return nexus_trees.split(content)
        case "fasta":
            if not (written := fasta.tree_text(content)):
                raise InputError("This is an alignment in FASTA, where a tree is needed.")
            return newick.split([written])
    return newick.split(content)


def tree_beside_alignment(source: files.Source, taxa: Sequence[str]) -> Tree | None:
    """The tree of a FASTA or NEXUS file that holds an alignment and one tree, as HyPhy's do.

    HyPhy may write the tree's names in upper case, with `_` for punctuation. Such tips are renamed
    to match `taxa`, the names in the alignment.
    """
    with files.opened(source) as content:
        match formats.of_alignment(content.head()):
            case "fasta":
                trees = list(newick.split([fasta.tree_text(content)]))
            case "nexus" if any(command.word == "tree" for command in nexus.commands(content)):
                trees = list(itertools.islice(nexus_trees.split(content), 2))
            case _:
                trees = []
        if len(trees) != 1:
            return None
        tree = next(parse_all(trees))
    by_hyphy_name = {_hyphy_name(name): name for name in taxa}
    if len(by_hyphy_name) < len(taxa):
        return tree
    return tree.rename({tip: by_hyphy_name.get(_hyphy_name(tip), tip) for tip in tree.names})


def _hyphy_name(name: str) -> str:
    return re.sub(r"\W", "_", name).upper()


def read_tree(source: files.Source) -> Tree:
    """Read the one tree of a Newick or NEXUS file, compressed or not. It may be open already.

    A FASTA file may end in a tree too, as HyPhy writes it.
    """
    with files.opened(source) as content:
        return parse_one(_split(content))


def read_trees(source: files.Source, *, burn_in: float = 0, thin: int = 1) -> list[Tree]:
    """Read the trees of a Newick or NEXUS file, in order.

    Args:
        source: A path or an open file.
        burn_in: The number of trees to skip at the start or, if below 1, the fraction. The default
            is none.
        thin: Keep every `thin`-th of the remaining trees, from the first. The default is 1.
    """
    return list(iter_trees(source, burn_in=burn_in, thin=thin))


def iter_trees(source: files.Source, *, burn_in: float = 0, thin: int = 1) -> Iterator[Tree]:
    """Read the trees of a Newick or NEXUS file one at a time, so it may be larger than memory.

    Args:
        source: A path or an open file.
        burn_in: The number of trees to skip at the start or, if below 1, the fraction. The default
            is none.
        thin: Keep every `thin`-th of the remaining trees, from the first. The default is 1.
    """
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
    """Write a tree to a path or an open file. An ending such as `.gz` compresses it.

    Args:
        tree: The tree. Its labels and annotations are written too.
        destination: A path or an open file.
        format: `"newick"` or `"nexus"`. By default it is NEXUS if the name ends in `.nex`,
            `.nexus`, `.nxs` or `.t`, and otherwise Newick.
        overwrite: Whether to replace an existing file. By default that is an error.
    """
    write_trees([tree], destination, format=format, overwrite=overwrite)


def write_trees(
    trees: Iterable[Tree],
    destination: files.Destination,
    *,
    format: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write trees to a path or an open file. An ending such as `.gz` compresses it.

    Args:
        trees: A list or any iterable of trees, which are written one at a time.
        destination: A path or an open file.
        format: `"newick"` or `"nexus"`. By default it is NEXUS if the name ends in `.nex`,
            `.nexus`, `.nxs` or `.t`, and otherwise Newick.
        overwrite: Whether to replace an existing file. By default that is an error.
    """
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
