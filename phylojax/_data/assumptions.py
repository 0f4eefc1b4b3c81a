"""What a NEXUS file asks of analyses: to leave out sites and taxa, and to order characters."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np

from phylojax._util.errors import listing


@dataclasses.dataclass(frozen=True)
class Assumptions:
    """A NEXUS file's requests. Columns count from 0, and count nucleotides even among codons."""

    excluded: frozenset[int] = frozenset()
    ordered: frozenset[int] = frozenset()
    deleted: frozenset[str] = frozenset()
    problem: str = ""  # why the file cannot be followed; it can still be read and converted
    is_applied: bool = False  # the excluded sites and the deleted taxa are gone already
    all_varied: bool = False  # no site was constant until some taxa were taken out

    def __bool__(self) -> bool:
        return bool(self.excluded or self.ordered or self.deleted or self.problem)

    def __or__(self, other: "Assumptions") -> "Assumptions":
        return Assumptions(
            self.excluded | other.excluded,
            self.ordered | other.ordered,
            self.deleted | other.deleted,
            self.problem or other.problem,
            all_varied=self.all_varied or other.all_varied,
        )

    def select(self, columns: Sequence[int] | np.ndarray) -> "Assumptions":
        """The assumptions of the alignment that has these columns, in this order."""

        def positions(listed: frozenset[int]) -> frozenset[int]:
            return listed and frozenset(np.flatnonzero(np.isin(columns, list(listed))).tolist())

        return dataclasses.replace(
            self, excluded=positions(self.excluded), ordered=positions(self.ordered)
        )

    def with_deleted(self, taxa: Iterable[str]) -> "Assumptions":
        return dataclasses.replace(self, deleted=frozenset(taxa))

    def describe(self) -> str:
        """A sentence that tells the user how an analysis follows the assumptions."""
        clauses = []
        if self.excluded:
            clauses.append(f"excludes {_sites(self.excluded)}")
        if self.deleted:
            clauses.append(f"deletes the taxa {listing(sorted(self.deleted))}")
        if self.ordered:
            clauses.append(f"orders the states of {_sites(self.ordered)}")
        return f"As the NEXUS file asks, the analysis {', and '.join(clauses)}."


NO_ASSUMPTIONS = Assumptions()


def _sites(columns: frozenset[int]) -> str:
    numbers = [column + 1 for column in sorted(columns)]
    return f"site {numbers[0]}" if len(numbers) == 1 else f"the sites {listing(numbers, most=8)}"
