"""What placement returns."""

import dataclasses
import json
from typing import Any, NamedTuple

from phylojax._data.alignment import Alignment
from phylojax._fit.result import FitResult
from phylojax._io import jplace
from phylojax._trees.tree import Tree
from phylojax._util import files
from phylojax._util.tables import Tabular


class Placement(NamedTuple):
    """One place for a query.

    Attributes:
        branch: The node below the branch.
        log_likelihood: That of the reference and this query together.
        weight_ratio: This branch's share of the likelihoods of all branches.
        distal_length: From the lower end of the branch up to where the query attaches.
        pendant_length: From there to the query.
    """

    branch: int
    log_likelihood: float
    weight_ratio: float
    distal_length: float
    pendant_length: float


@dataclasses.dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Placements(Tabular):
    """Where queries belong on a reference tree. Each is in `placements` or in `unplaced`.

    Attributes:
        placements: For each query, its places, with the best first.
        unplaced: For each of the others, the reason.
        reversed: The queries whose other strand was placed.
        queries: The placed queries in the reference's columns; None if there are none.
        fit: That of the reference, with its model.
    """

    placements: dict[str, list[Placement]]
    unplaced: dict[str, str]
    reversed: list[str]
    queries: Alignment | None
    fit: FitResult

    @property
    def tree(self) -> Tree:
        """The reference tree with its fitted lengths. Its nodes are numbered as they were given."""
        return self.fit.tree

    @property
    def best(self) -> dict[str, Placement]:
        """The first place of each query."""
        return {name: places[0] for name, places in self.placements.items()}

    def to_jplace(self) -> dict[str, Any]:
        """As a jplace document of version 3, whose edges are numbered in postorder."""
        metadata = {"software": "phylojax", "unplaced": self.unplaced, "reversed": self.reversed}
        return jplace.document(self.tree, self.placements, metadata)

    def write_jplace(self, destination: files.Destination, *, overwrite: bool = False) -> None:
        """Write that document, gzipped if the name ends in `.gz`."""
        files.write(json.dumps(self.to_jplace(), allow_nan=False) + "\n", destination, overwrite)

    def _columns(self) -> dict[str, Any]:
        rows = [(name, *place) for name, places in self.placements.items() for place in places]
        return {
            key: [row[k] for row in rows] for k, key in enumerate(("query", *Placement._fields))
        }

    def __repr__(self) -> str:
        return (
            f"Placements({len(self.placements)} placed and {len(self.unplaced)} not, on a tree of "
            f"{len(self.tree.names)} tips)"
        )
