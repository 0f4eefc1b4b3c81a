"""Leave-one-out placement: does a sequence, without its gaps, go back to where it was?

python benchmarks/placement.py FOLDER [--every N], where FOLDER has alignment.fasta and tree.nwk.
"""

import argparse
import time
from pathlib import Path

import numpy as np

import phylojax as pj

ZERO = 2e-6  # the programs that made the trees stop at 1e-6


def steps_from_home(tree: pj.Tree, name: str, reference: pj.Tree, branch: int) -> int:
    """0 on the taxon's own branch, 1 on a neighbour, and 2 beyond. A zero branch is a point."""
    parents, tip = np.asarray(tree.parents), tree.names.index(name)
    others = frozenset(reference.names)

    def split(tree: pj.Tree, node: int) -> frozenset[frozenset[str]]:
        side = frozenset(tree.clade(node)) & others
        return frozenset([side, others - side])

    joint = int(parents[tip])
    beside = [x for x in [joint, *np.flatnonzero(parents == joint)] if x not in (tip, len(parents))]
    home = {split(tree, int(node)) for node in beside}
    own = [x for x in range(len(reference.parents)) if split(reference, x) in home]
    points = np.arange(len(reference.parents) + 1)
    for node in np.flatnonzero(np.asarray(reference.lengths) <= ZERO):
        points[points == points[node]] = points[reference.parents[node]]

    def ends(node: int) -> set[int]:
        return {points[node], points[reference.parents[node]]}

    return 0 if branch in own else 1 if any(ends(branch) & ends(node) for node in own) else 2


def leave_one_out(folder: Path, every: int) -> list[int]:
    """The model and the lengths are fitted once, with all the sequences."""
    alignment = pj.read_alignment(next(folder.glob("alignment.fasta*")))
    whole = pj.fit(alignment, pj.read_tree(folder / "tree.nwk"), "GTR+G4", progress=False)
    model, sequences, steps = pj.fix(whole.model), alignment.to_dict(), []
    for name in alignment.names[::every]:
        rest = [other for other in alignment.names if other != name]
        query = {name: sequences[name].replace("-", "").replace("?", "")}
        reference = alignment.select(rest), whole.tree.select(rest)
        found = pj.place(*reference, query, model, fix_lengths=True, progress=False)
        steps.append(steps_from_home(whole.tree, name, found.tree, found.best[name].branch))
    return steps


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--every", type=int, default=1, help="leave out only every Nth sequence")
    options, started = parser.parse_args(), time.perf_counter()
    counts = np.bincount(leave_one_out(options.folder, options.every), minlength=3)
    print(
        f"{options.folder.name}: of {counts.sum()}, {counts[0]} on their own branch, {counts[1]} "
        f"on a neighbour, and {counts[2]} farther off; {time.perf_counter() - started:.0f} s"
    )


if __name__ == "__main__":
    main()
