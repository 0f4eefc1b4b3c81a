"""What a fit returns."""

import dataclasses
import textwrap

import numpy as np

from phylojax._models.model import Model
from phylojax._models.parameters import parameters_of
from phylojax._models.spelling import name_of
from phylojax._trees.tree import Tree

_MOST_SHOWN = 20


@dataclasses.dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class FitResult:
    """Maximum-likelihood estimates. Printing it gives a summary.

    Attributes:
        log_likelihood: That of `model` on `tree`.
        model: The fitted model. What was fixed is still marked so.
        tree: The tree with its fitted branch lengths.
        converged: Whether the convergence test was passed.
        message: Why the fit stopped.
        n_parameters: How many identifiable parameters were estimated, branch lengths included.
        iterations: How many steps the optimiser took.
        engine: The engine that ran.
        standard_errors: If asked for, by the name of each free parameter, and `"lengths"`.
    """

    log_likelihood: float
    model: Model
    tree: Tree
    converged: bool
    message: str
    n_parameters: int
    iterations: int
    engine: str
    standard_errors: dict[str, np.ndarray] | None = None

    @property
    def parameters(self) -> dict[str, np.ndarray]:
        """The value of each of the model's parameters, free or fixed."""
        return {entry.name: np.asarray(entry.value) for entry in parameters_of(self.model)}

    def __repr__(self) -> str:
        rows = {
            "log-likelihood": f"{self.log_likelihood:.4f}",
            "tree length": f"{np.asarray(self.tree.lengths).sum():.5g}",
        }
        for entry in parameters_of(self.model):
            numbers = _numbers(
                np.asarray(entry.value), (self.standard_errors or {}).get(entry.name)
            )
            rows[entry.name] = numbers + " (fixed)" * entry.fixed
        rows["free parameters"] = str(self.n_parameters)
        rows["iterations"] = f"{self.iterations}, on the {self.engine} engine"
        width = max(map(len, rows)) + 2
        lines = [f"{name_of(self.model)} on {len(self.tree.names)} taxa"]
        for name, text in rows.items():
            lines += textwrap.wrap(
                text, 100, initial_indent=f"  {name:{width}}", subsequent_indent=" " * (width + 2)
            )
        return "\n".join([*lines, self.message]).replace("~", " ")


def _numbers(values: np.ndarray, errors: np.ndarray | None) -> str:
    """A tilde stands for a space at which no line may break."""
    shown = [f"{value:.5g}" for value in values.ravel()[:_MOST_SHOWN]]
    if errors is not None:
        shown = [
            f"{value}~+/-~{error:.2g}" if np.isfinite(error) else value
            for value, error in zip(shown, errors.ravel(), strict=False)
        ]
    return ", ".join(shown) + (f" and {values.size - len(shown)} more" * (values.size > len(shown)))
