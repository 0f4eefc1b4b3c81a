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
    """One possible attachment of a query to the reference tree.

    Attributes:
        branch: The branch, by the number of the node below it.
        log_likelihood: The log-likelihood of the reference together with this query.
        weight_ratio: The likelihood weight ratio: this branch's share of the sum over all branches.
        distal_length: The length from the lower end of the branch up to the point of attachment.
        pendant_length: The length of the new branch from that point to the query.
    """

    branch: int
    log_likelihood: float
    weight_ratio: float
    distal_length: float
    pendant_length: float


@dataclasses.dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Placements(Tabular):
    """Where queries belong on a reference tree. Each query is in `placements` or in `unplaced`.

    Attributes:
        placements: The placements of each query, with the best first.
        unplaced: For each query that was not placed, the reason.
        reversed: The names of the queries that were placed as their reverse complement.
        queries: The placed queries, aligned to the reference; None if none was placed.
        fit: The fit of the model and branch lengths to the reference.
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
        """The best placement of each query."""
        return {name: places[0] for name, places in self.placements.items()}

    def to_jplace(self) -> dict[str, Any]:
        """The placements as a jplace document (version 3), with edges numbered in postorder."""
        metadata = {"software": "phylojax", "unplaced": self.unplaced, "reversed": self.reversed}
        return jplace.document(self.tree, self.placements, metadata)

    def write_jplace(self, destination: files.Destination, *, overwrite: bool = False) -> None:
        """Write a jplace file. An existing one is an error unless `overwrite` is set."""
        files.write(json.dumps(self.to_jplace(), allow_nan=False) + "\n", destination, overwrite)

    def _columns(self) -> dict[str, Any]:
        rows = [(name, *place) for name, places in self.placements.items() for place in places]
        keys = "query", *Placement._fields
        return {key: [row[k] for row in rows] for k, key in enumerate(keys)}

    def __repr__(self) -> str:
        return (
            f"Placements({len(self.placements)} placed and {len(self.unplaced)} not, on a tree of "
            f"{len(self.tree.names)} tips)"
        )
