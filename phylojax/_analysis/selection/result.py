"""The result of a test of selection, on one gene or on several."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool

from phylojax._analysis.selection import statistics
from phylojax._trees.tree import Tree
from phylojax._util.tables import Tabular, aligned, html_table

LEVEL, STRONG_EVIDENCE = 0.05, 10
_LISTED_P_VALUE, _LISTED_PROBABILITY, _MOST_LISTED = 0.1, 0.5, 40
_SELECTED = "positive selection at some sites"
_ON_BRANCHES = "positive selection at some sites of the tested branches"
_HYPOTHESES = {
    "FEL": "positive or negative selection at a particular site",
    "MEME": "episodic positive selection at a particular site",
    "BUSTED": _ON_BRANCHES,
    "aBSREL": "positive selection on a particular branch",
    "RELAX": "a change in the strength of selection on the tested branches",
    "branch-site": _ON_BRANCHES,
}

Columns = dict[str, Any]


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SelectionTest(Tabular):
    """A test of selection on one gene. Printing it gives a summary.

    As a table, it has a row for each site, or under aBSREL for each branch.

    Attributes:
        test: The name of the test.
        log_likelihood: That of the alternative. Under FEL and MEME, that of one omega for the gene.
        null_log_likelihood: That of the null. It is None if each site or branch has its own.
        p_value: That of the whole gene. Under FEL and MEME it is the least of the sites' q-values,
            and under aBSREL the least of the branches' corrected p-values.
        parameters: The estimates of the model that has `log_likelihood`, by name.
        tree: The tree, with that model's branch lengths in substitutions per codon.
        is_tested: Whether each branch of `tree` was among those tested.
        sites: The columns of a table with a row for each site, by heading.
        branches: Under aBSREL, the columns of a table with a row for each branch. Otherwise None.
        converged: Whether all the fits converged.
    """

    test: str
    log_likelihood: float
    null_log_likelihood: float | None
    p_value: float
    parameters: dict[str, np.ndarray]
    tree: Tree
    is_tested: Bool[np.ndarray, " branch"]
    sites: Columns
    branches: Columns | None
    converged: bool

    @property
    def statistic(self) -> float | None:
        """Twice the alternative's gain in log-likelihood over the null, if the gene has one."""
        null = self.null_log_likelihood
        return None if null is None else 2 * (self.log_likelihood - null)

    def _columns(self) -> Columns:
        return self.branches or self.sites

    def _title(self) -> str:
        size = f"{len(self.tree.names)} taxa and {len(self.sites['site'])} codons"
        some = f", testing {self.is_tested.sum()} of {self.is_tested.size} branches"
        return f"{self.test} on {size}{'' if self.is_tested.all() else some}"

    def _rows(self) -> list[tuple[str, str]]:
        rows = [("log-likelihood", f"{self.log_likelihood:.4f}")]
        if self.statistic is not None:
            rows += [("under the null", f"{self.null_log_likelihood:.4f}")]
            rows += [("statistic", f"{self.statistic:.4f}")]
        rows += [
            (
                "p-value" if self.statistic is not None else "least corrected p-value",
                _text(self.p_value),
            )
        ]
        return rows + [(name, _text(x.tolist())) for name, x in self.parameters.items()]

    def _conclusion(self) -> str:
        hypothesis = _HYPOTHESES.get(self.test, _SELECTED)
        if self.p_value > LEVEL:
            sentence = f"At the level {LEVEL}, there is no evidence of {hypothesis}."
        else:
            if self.test == "RELAX":
                change = "relaxed" if self.parameters["k"] < 1 else "intensified"
                hypothesis = f"{change} selection on the tested branches"
            sentence = f"At the level {LEVEL}, there is evidence of {hypothesis}."
        return sentence if self.converged else f"{sentence} But a fit did not converge."

    def _notable(self) -> tuple[str, list[list[str]]]:
        """A caption, and the rows of the table that stand out."""
        columns, kind = self._columns(), "branches" if self.branches else "sites"
        if "p_value" in columns:
            rule, scores = f"a p-value of at most {_LISTED_P_VALUE}", columns["p_value"]
            rows = np.flatnonzero(scores <= _LISTED_P_VALUE)
        elif "evidence_ratio" in columns:
            rule, scores = (
                f"an evidence ratio of at least {STRONG_EVIDENCE}",
                -columns["evidence_ratio"],
            )
            rows = np.flatnonzero(-scores >= STRONG_EVIDENCE)
        else:
            rule = f"a probability of omega > 1 above {_LISTED_PROBABILITY}"
            scores = -columns["probability"]
            rows = np.flatnonzero(-scores > _LISTED_PROBABILITY)
        caption = f"{len(rows)} of the {len(scores)} {kind} have {rule}."
        if len(rows) > _MOST_LISTED:
            rows = np.sort(rows[np.argsort(scores[rows], kind="stable")[:_MOST_LISTED]])
            caption += f" The strongest {_MOST_LISTED} are:"
        cells = [[_text(column[row]) for column in columns.values()] for row in rows]
        return caption, [list(columns), *cells] if cells else []

    def __repr__(self) -> str:
        caption, table = self._notable()
        lines = [f"  {line}" for line in aligned(self._rows(), left=(0, 1), wrap_at=98)]
        listed = [f"  {line}" for line in aligned(table, left=(1,) if self.branches else ())]
        return "\n".join([self._title(), *lines, caption, *listed, self._conclusion()])

    def _repr_html_(self) -> str:
        summary = html_table(self._title(), [*self._rows(), ("outcome", self._conclusion())])
        return summary + html_table(*self._notable(), headings=True)


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class SelectionTests(Tabular, Mapping[str, SelectionTest]):
    """One test on several genes: a dict of `SelectionTest`, and a table with a row for each gene.

    Attributes:
        results: The result of each gene that could be tested, by its name.
        failures: The reason for each gene that could not.
    """

    results: dict[str, SelectionTest]
    failures: dict[str, str]

    def __getitem__(self, gene: str) -> SelectionTest:
        return self.results[gene]

    def __iter__(self) -> Iterator[str]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    @property
    def q_values(self) -> dict[str, float]:
        """The genes' p-values, corrected to false discovery rates (Benjamini and Hochberg 1995)."""
        p_values = np.array([result.p_value for result in self.values()])
        return dict(zip(self, statistics.benjamini_hochberg(p_values).tolist(), strict=True))

    def _columns(self) -> Columns:
        results = list(self.values())
        columns: Columns = {"gene": list(self), "taxa": [len(x.tree.names) for x in results]}
        columns["codons"] = [len(x.sites["site"]) for x in results]
        columns["tested_branches"] = [int(x.is_tested.sum()) for x in results]
        for name in "log_likelihood", "statistic", "p_value":
            if None not in (values := [getattr(result, name) for result in results]):
                columns[name] = values
        columns["q_value"] = list(self.q_values.values())
        if any(result.test == "RELAX" for result in results):
            columns["k"] = [float(result.parameters["k"]) for result in results]
        return columns | {"converged": [result.converged for result in results]}

    def _table(self) -> list[list[str]]:
        columns = self._columns()
        columns["log_likelihood"] = [f"{x:.4f}" for x in columns["log_likelihood"]]
        return [list(columns), *(list(map(_text, x)) for x in zip(*columns.values(), strict=True))]

    def _outcome(self) -> list[str]:
        count = sum(q_value <= LEVEL for q_value in self.q_values.values())
        lines = [f"{count} of the {len(self)} tested genes have a q-value of at most {LEVEL}."]
        return lines + [f"{gene} was not tested: {why}" for gene, why in self.failures.items()]

    def __repr__(self) -> str:
        return "\n".join([*aligned(self._table()), *self._outcome()])

    def _repr_html_(self) -> str:
        return html_table(" ".join(self._outcome()), self._table(), headings=True)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, np.round(value, 8).tolist()))  # so that a bound shows as 0
    return f"{value:.4g}" if isinstance(value, float) else str(value)
