"""A normal approximation in the unconstrained space, by variational inference."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import optax
from jaxtyping import Array, PRNGKeyArray
from numpyro.distributions import Normal
from numpyro.infer import SVI, Trace_ELBO

from phylojax._util import distributed, jit
from phylojax._util import progress as bars
from phylojax._util.errors import InputError, checked_seed, warn, whole_number, within_limits
from phylojax.bayes._inference import laplace, mass_matrix
from phylojax.bayes._inference.hmc import differentiable
from phylojax.bayes._inference.mass_matrix import MassMatrix
from phylojax.bayes._inference.posterior import Posterior
from phylojax.bayes._inference.target import Target

_ROUND = 1000  # steps
_PROBES = 400
_SETTLED = 0.4  # standard deviations


def svi(
    model: Callable[..., Any],
    *arguments: Any,
    draws: int = 4000,
    max_steps: int = 20_000,
    seed: int = 0,
    init: Mapping[str, Any] | None = None,
    progress: bool | None = None,
) -> Posterior:
    """Approximate a posterior with numpyro's SVI. Its intervals tend to be too narrow.

    Rounds of mean-field SVI alternate with changes of coordinates, which learn the correlations.

    Args:
        model: A function that calls numpyro.
        arguments: The positional arguments of the model.
        draws: The number of draws to take from the approximation.
        max_steps: The number of optimisation steps after which to give up, with a warning.
        seed: The random seed. The same seed gives the same draws.
        init: Values of any sites, from which to look for the mode. By default, the priors' centres.
        progress: Show a progress bar. By default, only on a terminal or in a notebook.
    """
    draws, seed = within_limits(draws, "draws"), checked_seed(seed)
    rounds = whole_number(max_steps, "max_steps", least=_ROUND) // _ROUND
    target, rng = Target(model, arguments, init), np.random.default_rng(seed)
    fit = distributed.jit(lambda *x: _fit(target, *x), compiler_options=jit.options(2))

    def sampled(count: int) -> np.ndarray:
        return mass.position(centre + scales * rng.normal(size=(count, len(centre))))

    with bars.counter(progress, "SVI") as bar:
        mass = laplace.approximate(target)
        for number in range(rounds):
            key = jax.random.fold_in(jax.random.key(seed), number)
            centre, scales = jax.device_get(fit(mass, key))
            bar.update(_ROUND)
            settled = number > 0 and bool(abs(centre).max() < _SETTLED)
            if settled or number == rounds - 1:
                break
            positions = sampled(_PROBES)
            gradients = np.array([target.evaluate(x)[1] for x in positions])
            if (finite := np.isfinite(gradients).all(axis=1)).mean() < 0.5:
                raise InputError("The density is undefined on most of SVI's draws. Use NUTS.")
            middle = mass.position(centre)
            mass = mass_matrix.refined(mass, positions[finite], gradients[finite])
            mass = mass._replace(centre=middle)
    run = {"seed": seed, "steps": (number + 1) * _ROUND, "settled": settled}
    values, statistics = target.report(sampled(draws)[None])
    posterior = Posterior("svi", values, statistics, run, _model=target.model)
    if posterior.problems:
        warn(" ".join(posterior.problems), RuntimeWarning)
    return posterior


def _fit(target: Target, mass: MassMatrix, key: PRNGKeyArray) -> tuple[Array, Array]:
    """One round: the means and scales in whitened coordinates, averaged over its late half."""
    potential, zeros = differentiable(mass.whitened(target)), jnp.zeros_like(mass.centre)

    def model() -> None:
        point = numpyro.sample("point", Normal(zeros).to_event().mask(False))
        numpyro.factor("density", -potential(point))

    def guide() -> None:
        centre, logs = numpyro.param("centre", zeros), numpyro.param("logs", zeros - 0.5)
        numpyro.sample("point", Normal(centre, jnp.exp(logs)).to_event())

    rate = optax.exponential_decay(0.1, _ROUND, decay_rate=0.05)
    fitter = SVI(model, guide, optax.adam(rate, b2=0.98), Trace_ELBO())

    def step(carry: tuple[Any, Any], weight: Array) -> tuple[tuple[Any, Any], None]:
        state, _ = fitter.stable_update(carry[0])
        mean = jax.tree.map(lambda x, y: x + weight * y, carry[1], fitter.get_params(state))
        return (state, mean), None

    late = np.arange(_ROUND) >= _ROUND // 2
    first = fitter.init(key), {"centre": zeros, "logs": zeros}
    (_, mean), _ = jax.lax.scan(step, first, late / late.sum())
    return mean["centre"], jnp.exp(mean["logs"])
