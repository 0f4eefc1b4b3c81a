"""The weights of a mixture of many given components, such as the profiles of C60.

Given each component's likelihood at each site, the log-likelihood is concave in the weights. So
they are solved for at each point that the optimiser visits, and it sees only the other parameters.
At the best weights, the gradient by those others is the same as if the weights were held.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float

from phylojax._fit.objective import Objective, Point, Vector, WholeModel, with_coordinates
from phylojax._likelihood.components import by_component, is_linear_in_weights
from phylojax._likelihood.likelihood import Likelihood
from phylojax._models.fixing import fix_fields
from phylojax._models.mixtures import stacks_of
from phylojax._models.named_parameters import Parameter, parameters_of, with_fixed
from phylojax._models.parameters import fixed_names

_LEAST_COMPONENTS = 4  # fewer weights cost less as coordinates than it costs to compile for them
_GAP = 1e-12  # for each site, in log units: how far below their optimum the weights may be left
_MOST_STEPS = 200
_REMEMBERED = 8  # points


class Solution(NamedTuple):
    weights: Float[np.ndarray, " component"]
    log_likelihood: float


def can_solve_weights(likelihood: Likelihood, model: Any) -> bool:
    """Components that are still to be learnt do not qualify: at a weight of 0, one never would."""
    if likelihood.part_names or not is_linear_in_weights(model):
        return False
    mixture = model.substitution
    return (
        "weights" not in fixed_names(mixture)
        and len(mixture.weights) >= _LEAST_COMPONENTS
        and stacks_of(mixture).count_with_own_parameters() <= 1
    )


class AtBestWeights(Objective):
    """The log-likelihood at the best weights, as a function of all else. It works on the host."""

    def __init__(self, likelihood: Likelihood, model: Any, *others: Any) -> None:
        held = fix_fields(model.substitution, ["weights"])
        super().__init__(likelihood, eqx.tree_at(lambda x: x.substitution, model, held), *others)
        self.solved = len(held.weights) - 1
        self._solutions: dict[bytes, Solution] = {}
        self._results: dict[bytes, Any] = {}

    def _solution(self, x: Vector) -> Solution:
        if (key := x.tobytes()) not in self._solutions:
            arrays = self._jit(_components)(self._spread(x, self._all), self.likelihood, self.model)
            self._solutions[key] = best_weights(*jax.device_get(arrays))
        return self._solutions[key]

    def _on_host(self, x: Vector) -> Any:
        if (key := x.tobytes()) not in self._results:
            weights = jax.device_put(self._solution(x).weights)
            model = eqx.tree_at(lambda x: x.substitution.weights, self.model, weights)
            self._results = dict([*self._results.items()][-_REMEMBERED:])
            self._results[key] = self._scored(x, model)
        return self._results[key]

    def highest(self, candidates: Iterable[Vector]) -> Point:
        """The weights come with the log-likelihood, so only the best point needs a gradient."""
        return self(max(candidates, key=lambda x: self._solution(x).log_likelihood))

    def unpack(self, x: Vector) -> tuple[WholeModel, Float[np.ndarray, " branch"]]:
        model, lengths = super().unpack(x)
        return with_fixed(model, [weights_of(model)], fixed=False), lengths

    def in_full(self, x: Vector) -> tuple[Objective, Vector]:
        is_free = np.isin(np.arange(self.shape[0]), self.free)
        full = Objective(self.likelihood, *self.unpack(x), is_free, self.ties)
        return full, full.given


def weights_of(model: Any) -> Parameter:
    return next(x for x in parameters_of(model) if x.value is model.substitution.weights)


def _components(at: Any, likelihood: Likelihood, model: WholeModel) -> tuple[Array, Array]:
    return by_component(likelihood, with_coordinates(model, at[1]), at[0])


def best_weights(
    logs: Float[np.ndarray, "component pattern"], counts: Float[np.ndarray, " pattern"]
) -> Solution:
    """The most likely weights, by a primal-dual interior-point method. It takes some 15 steps.

    It maximises the mean log-likelihood less the sum of the weights, which makes that sum 1. Each
    weight has a slack, by which its slope falls short, and their products are led to zero.
    """
    logs, shares = np.asarray(logs[:, counts > 0], float), counts[counts > 0] / counts.sum()
    weights, slacks = np.full(len(logs), 1 / len(logs)), np.ones(len(logs))
    if not np.isfinite(top := logs.max(axis=0)).all():  # no weights make these data possible
        return Solution(weights, -np.inf)
    likelihoods, roots = np.exp(logs - top), np.sqrt(shares)
    for _ in range(_MOST_STEPS):
        ratios = likelihoods * (roots / (weights @ likelihoods))
        slopes = ratios @ roots
        if slopes.max() * weights.sum() - 1 < _GAP and weights @ slacks < _GAP:
            break
        # The barrier stays up while the slopes are far from their balance with the slacks.
        barrier = 0.1 * max(weights @ slacks, abs(slopes - 1 + slacks) @ weights) / len(weights)
        curvature = ratios @ ratios.T + np.diag(slacks / weights + _GAP)
        step = np.linalg.solve(curvature, slopes - 1 + barrier / weights)
        slack_step = (barrier - slacks * step) / weights - slacks
        weights, slacks = _inside(weights, step), _inside(slacks, slack_step)
    weights /= weights.sum()
    return Solution(weights, counts.sum() * (shares @ (np.log(weights @ likelihoods) + top)))


def _inside(values: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Takes as much of the step as leaves each value a twentieth of itself."""
    return values + step / max(1, (-step / values).max() / 0.95)
