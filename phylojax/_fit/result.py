"""What a fit returns."""

import dataclasses
import math
from typing import Any

import numpy as np

from phylojax._fit import storage, undetermined
from phylojax._io import archive
from phylojax._models.model import Model
from phylojax._models.named_parameters import by_name, parameters_of
from phylojax._models.partitioned import Partitioned, rate_array, stacked_models
from phylojax._models.strings.naming import name_of
from phylojax._trees.tree import Tree
from phylojax._util import files
from phylojax._util.tables import Tabular, aligned, html_table

_MOST_SHOWN, _MOST_PARTS = 20, 50
_GLUE = "\N{NO-BREAK SPACE}"


@dataclasses.dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class FitResult(Tabular):
    """Maximum-likelihood estimates. Printing it gives a summary.

    Attributes:
        log_likelihood: The log-likelihood of `model` on `tree`.
        model: The fitted model. Its fixed parameters are still fixed.
        tree: The tree with its fitted branch lengths. With separate lengths, each is the mean,
            weighted by sites, over the partitions that have data on that branch.
        trees: With separate branch lengths, the tree of each partition. Otherwise None.
        converged: Whether the convergence test was passed.
        message: Why the fit stopped.
        n_parameters: How many identifiable parameters were estimated, with the branch lengths and
            any observed frequencies.
        n_sites: The number of sites, which is the sample size for BIC and AICc.
        iterations: How many steps the optimiser took.
        engine: The engine that ran.
        standard_errors: If they were asked for, the errors by parameter name and `"lengths"`.
        covariance: With standard errors, the covariance matrix of the same values, one array after
            another. `covariance_labels` names its rows. It has NaN where an error is NaN.
        undetermined: The values that are no estimates, each with the reason, as in
            `{"omega2": "at the upper bound", "branch to Pan": "no data"}`.
    """

    log_likelihood: float
    model: Model | Partitioned
    tree: Tree
    trees: dict[str, Tree] | None = None
    converged: bool
    message: str
    n_parameters: int
    n_sites: int
    iterations: int
    engine: str
    standard_errors: dict[str, np.ndarray] | None = None
    covariance: np.ndarray | None = None
    undetermined: dict[str, str] = dataclasses.field(default_factory=dict)

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """The value of each of the model's parameters, free or fixed."""
        return by_name(self.model, {x.key: np.asarray(x.value) for x in parameters_of(self.model)})

    @property
    def covariance_labels(self) -> list[str]:
        """The name of each row of `covariance`, such as `"kappa"` or `"lengths[3]"`."""
        errors = (self.standard_errors or {}).items()
        return [label for name, x in errors for _, label in undetermined.elements(name, x.shape)]

    @property
    def fixed(self) -> list[str]:
        """The names of the parameters that were held."""
        entries = parameters_of(self.model)
        return list(by_name(self.model, {x.key: np.asarray(x.value) for x in entries if x.fixed}))

    @property
    def lengths(self) -> Any:
        """The branch lengths as a `Likelihood` takes them: the tree's, or a dict by partition."""
        return {name: x.lengths for name, x in (self.trees or {}).items()} or self.tree.lengths

    @property
    def aic(self) -> float:
        """Akaike's information criterion. Lower is better."""
        return 2 * (self.n_parameters - self.log_likelihood)

    @property
    def aicc(self) -> float:
        """AIC, corrected for small samples. It is infinite if there are too few sites."""
        k, spare = self.n_parameters, self.n_sites - self.n_parameters - 1
        return self.aic + 2 * k * (k + 1) / spare if spare > 0 else math.inf

    @property
    def bic(self) -> float:
        """The Bayesian information criterion."""
        return self.n_parameters * math.log(self.n_sites) - 2 * self.log_likelihood

    def save(self, destination: files.Destination, *, overwrite: bool = False) -> None:
        """Write the whole result as JSON.

        Args:
            destination: A path or an open file.
            overwrite: Replace the file if it exists.
        """
        archive.write(storage.encode(vars(self)), destination, overwrite)

    @classmethod
    def load(cls, source: files.Source) -> "FitResult":
        """Read a result that `save` wrote.

        Args:
            source: A path or an open file. If the model has a class of your own, define it first.
        """
        return cls(**archive.read(source, storage.decode, "fit saved by phylojax"))

    def _columns(self) -> dict[str, Any]:
        errors, fixed, rows = self.standard_errors or {}, set(self.fixed), []
        for name, values in self.parameters.items():
            spread = np.asarray(errors.get(name, np.full(values.shape, np.nan)))
            for index, label in undetermined.elements(name, values.shape):
                reason = self.undetermined.get(label, "")
                rows.append(
                    (label, float(values[index]), float(spread[index]), name in fixed, reason)
                )
        headings = ["parameter", "value", "standard_error", "fixed"]
        if any(reason for *_, reason in rows):
            headings.append("undetermined")
        return {heading: [row[k] for row in rows] for k, heading in enumerate(headings)}

    def _title(self) -> str:
        model = self.model
        name = name_of(model) if isinstance(model, Model) else f"{len(model.names)} parts"
        return f"{name} on {len(self.tree.names)} taxa"

    def _rows(self) -> list[tuple[str, str]]:
        errors, fixed = self.standard_errors or {}, set(self.fixed)
        rows = [
            ("log-likelihood", f"{self.log_likelihood:.4f}"),
            ("tree length", f"{np.asarray(self.tree.lengths).sum():.5g}"),
        ]
        shown = {
            name: _held(value) if name in fixed else _numbers(value, errors.get(name))
            for name, value in self.parameters.items()
        }
        if isinstance(self.model, Partitioned):
            rows += _part_rows(self.model, shown, self.trees or {})
        else:
            rows += shown.items()
        return [
            *rows,
            *_undetermined_rows(self.undetermined),
            ("parameters", str(self.n_parameters)),
            ("AIC, AICc, BIC", f"{self.aic:.2f}, {self.aicc:.2f}, {self.bic:.2f}"),
            ("iterations", f"{self.iterations}, on the {self.engine} engine"),
        ]

    def __repr__(self) -> str:
        lines = [f"  {line}" for line in aligned(self._rows(), left=(0, 1), wrap_at=98)]
        return "\n".join([self._title(), *lines, self.message]).replace(_GLUE, " ")

    def _repr_html_(self) -> str:
        return html_table(self._title(), [*self._rows(), ("outcome", self.message)])


def _part_rows(
    model: Partitioned, shown: dict[str, str], trees: dict[str, Tree]
) -> list[tuple[str, str]]:
    """The parameters that the partitions share, and then those of each partition."""
    entries = parameters_of(model)
    rows = [(x.name, shown[x.name]) for x in entries if not x.parts and x.owner is not model]
    for k, member in enumerate(
        stacked_models(model).models(range(min(len(model.names), _MOST_PARTS)))
    ):
        part, title = model.names[k], name_of(member)
        if (rates := rate_array(model)) is not None:
            title += f" at rate {np.asarray(rates)[k]:.5g}"
        if part in trees:
            title += f" with tree length {np.asarray(trees[part].lengths).sum():.5g}"
        rows.append((part, title))
        rows += [(f"  {x.name}", shown[f"{part}.{x.name}"]) for x in entries if part in x.parts]
    if len(model.names) > _MOST_PARTS:
        rows.append(("...", f"and {len(model.names) - _MOST_PARTS} more parts"))
    return rows


def _undetermined_rows(reasons: dict[str, str]) -> list[tuple[str, str]]:
    names: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        names.setdefault(reason, []).append(name.replace(" ", _GLUE))
    return [
        ("undetermined", f"{_shortened(listed[:_MOST_SHOWN], len(listed))} ({reason})")
        for reason, listed in names.items()
    ]


def _held(values: np.ndarray) -> str:
    shown = _numbers(values, None) if values.size <= _MOST_SHOWN else f"{values.size} values"
    return f"{shown} (fixed)"


def _numbers(values: np.ndarray, errors: np.ndarray | None) -> str:
    shown = [f"{value:.5g}" for value in values.ravel()[:_MOST_SHOWN]]
    if errors is not None:
        shown = [
            f"{value}{_GLUE}+/-{_GLUE}{error:.2g}" if np.isfinite(error) else value
            for value, error in zip(shown, errors.ravel(), strict=False)
        ]
    return _shortened(shown, values.size)


def _shortened(shown: list[str], count: int) -> str:
    return ", ".join(shown) + (f" and {count - len(shown)} more" if count > len(shown) else "")


def trees_to_show(result: FitResult) -> list[Tree]:
    """The tree; or with separate lengths, each partition's tree on the taxa that it has."""
    shown, branches = [], undetermined.branch_names(result.tree)
    for part, tree in (result.trees or {}).items():
        reasons = [result.undetermined.get(undetermined.in_part(part, x)) for x in branches]
        kept = [
            x
            for x, reason in zip(tree.names, reasons, strict=False)
            if reason != undetermined.NO_DATA
        ]
        shown.append(tree.select(kept) if 2 <= len(kept) < len(tree.names) else tree)
    return shown or [result.tree]
