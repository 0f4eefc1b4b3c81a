"""The HMC transition that all samplers use, and Stan's tuning of it for a single chain."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.infer import hmc_util

from phylojax._util.jit import tree_where
from phylojax.bayes._inference.mass_matrix import geometric_mean

Vector = Float[Array, " free"]
ValueAndGradient = Callable[[Vector], tuple[Array, Vector]]
Blocks = dict[str, Array]  # the coordinates, in the blocks of a block-diagonal mass matrix

_MOST_DEPTH = 10
_SHORTEST_LAST_WINDOW = 10  # a restart tries long steps first, and needs draws to come down
_DIVERGENT = 1000.0  # error in the energy


class Phase(NamedTuple):
    """A point in phase space, with the potential and its gradient there."""

    point: Vector
    momentum: Vector
    potential: Array
    gradient: Vector


def differentiable(function: ValueAndGradient) -> Callable[[Vector], Array]:
    """A function's value, with its given gradient as the derivative, so it is traced only once."""
    value = jax.custom_vjp(lambda point: function(point)[0])
    value.defvjp(lambda point: function(point), lambda gradient, weight: (weight * gradient,))
    return value


def transition(
    potential: ValueAndGradient,
    start: Phase,
    step_size: Array,
    key: PRNGKeyArray,
    *,
    depth: Array | None = None,
    length: Array | None = None,
) -> tuple[Phase, dict[str, Array]]:
    """One trajectory in whitened coordinates, where the momentum is standard normal.

    It is NUTS with at most `depth` doublings, or else plain HMC of the given `length`. The result
    is the next point, whose momentum is not to be used, and the trajectory's statistics.
    """
    kinetic, unit = hmc_util.euclidean_kinetic_energy, jnp.ones_like(start.point)
    leapfrog = hmc_util.velocity_verlet(differentiable(potential), kinetic)[1]
    if length is None:
        depths = depth, _MOST_DEPTH
        tree = hmc_util.build_tree(
            leapfrog, kinetic, start, unit, step_size, key, _DIVERGENT, depths
        )
        end = Phase(tree.z_proposal, start.momentum, tree.z_proposal_pe, tree.z_proposal_grad)
        steps, diverging, energy = tree.num_proposals, tree.diverging, tree.z_proposal_energy
        acceptance = tree.sum_accept_probs / steps
    else:
        steps = jnp.ceil(length / step_size).astype(int)
        end = jax.lax.fori_loop(
            0, steps, lambda _, x: Phase(*leapfrog(length / steps, unit, x)), start
        )
        before, after = (x.potential + kinetic(unit, x.momentum) for x in (start, end))
        error = jnp.where(jnp.isnan(after - before), jnp.inf, after - before)
        acceptance, diverging = jnp.minimum(jnp.exp(-error), 1), error > _DIVERGENT
        is_accepted = jax.random.bernoulli(key, acceptance)
        end, energy = tree_where(is_accepted, (end, after), (start, before))
    statistics = {"acceptance_rate": acceptance, "diverging": diverging}
    return end, statistics | {"energy": energy, "n_steps": steps}


class Tuning(NamedTuple):
    """The step size and mass matrix of one chain, adapted inside jit in Stan's windows.

    numpyro does the same, but in a state whose layout it does not promise, and this one is saved.
    A block's covariance is a matrix, or a vector if it is diagonal. With `gradients`, it is
    estimated as in mass_matrix.py, which needs far fewer draws.
    """

    draws: Array  # so far, with those of the warm-up
    step_size: Array
    covariances: Blocks  # the inverse mass matrix
    prior_log_step_size: Array  # this and the next two: dual averaging (Hoffman and Gelman 2014)
    mean_log_step_size: Array
    mean_error: Array  # of the acceptance rate
    means: Blocks  # this and the next: Welford's running moments of the current window
    squares: Blocks
    gradients: tuple[Blocks, Blocks] | None  # the same moments of the potential's gradient

    @classmethod
    def start(cls, step_size: Array, covariances: Blocks, uses_gradients: bool) -> "Tuning":
        means = {name: jnp.zeros(len(x)) for name, x in covariances.items()}
        averages = jnp.log(10 * step_size), jnp.zeros(()), jnp.zeros(())
        squares = jax.tree.map(jnp.zeros_like, covariances)
        gradients = (means, squares) if uses_gradients else None
        return cls(jnp.zeros((), int), step_size, covariances, *averages, means, squares, gradients)

    def _roots(self) -> Blocks:
        return {
            name: jnp.sqrt(x) if x.ndim == 1 else jnp.flip(jnp.linalg.cholesky(jnp.flip(x)))
            for name, x in self.covariances.items()
        }

    def _in_blocks(self, vector: Vector) -> Blocks:
        names = sorted(self.covariances)
        ends = np.cumsum([len(self.covariances[name]) for name in names])[:-1]
        return dict(zip(names, jnp.split(vector, ends), strict=True))

    def whitening(self, origin: Blocks) -> Callable[[Vector], Blocks]:
        """The map from whitened coordinates, with the blocks in order of their names, to blocks."""
        roots = self._roots()
        return lambda point: {
            name: origin[name] + (roots[name] * x if roots[name].ndim == 1 else roots[name] @ x)
            for name, x in self._in_blocks(point).items()
        }

    def updated(self, position: Blocks, gradient: Vector, error: Array, warmup: int) -> "Tuning":
        """The tuning after one more draw, whose acceptance rate was too low by `error`.

        The `gradient` is by the whitened coordinates.
        """
        # The first and last windows tune only the step size. Each other ends with a restart.
        starts = [window.start for window in hmc_util.build_adaptation_schedule(warmup)]
        if self.gradients is not None:  # then even a few draws change the covariances much
            starts[-1] = min(starts[-1], max(warmup - _SHORTEST_LAST_WINDOW, 0))
        first, restarts, draws = starts[:2][-1], np.array([0, *starts[2:]]), self.draws + 1
        age = draws - jnp.where(restarts < draws, restarts, 0).max()
        mean_error = self.mean_error + (error - self.mean_error) / (age + 10)
        log_step = self.prior_log_step_size - age**0.5 / 0.05 * mean_error
        mean_log = self.mean_log_step_size + (log_step - self.mean_log_step_size) * age**-0.75
        limits = jnp.finfo(log_step.dtype)
        step_size = jnp.exp(jnp.where(draws == warmup, mean_log, log_step))
        step_size = jnp.clip(step_size, limits.tiny, limits.max)
        new = self._replace(step_size=step_size, mean_log_step_size=mean_log, mean_error=mean_error)

        count = jnp.minimum(age, draws - first)
        means, squares = _added(self.means, self.squares, position, count)
        moments: dict[str, Any] = {"means": means, "squares": squares}
        if self.gradients is not None:
            slopes = jax.tree.map(_unwhitened, self._roots(), self._in_blocks(gradient))
            moments["gradients"] = _added(*self.gradients, slopes, count)
        new = tree_where(count > 0, new._replace(**moments), new)
        new = jax.lax.cond((restarts == draws).any(), lambda: new._restarted(count), lambda: new)
        return tree_where(draws <= warmup, new, self)._replace(draws=draws)

    def _restarted(self, count: Array) -> "Tuning":
        """The tuning for the next window, with the covariances of the `count` draws of this one."""

        def of_draws(squares: Array) -> Array:
            ridge = 5e-3 * (jnp.eye(len(squares)) if squares.ndim == 2 else 1)
            return (squares * count / (count - 1) + ridge) / (count + 5)

        def of_both(squares: Array, gradients: Array, old: Array) -> Array:  # as one more draw
            return geometric_mean(
                squares + old, gradients + (jnp.linalg.inv(old) if old.ndim == 2 else 1 / old)
            )

        if self.gradients is None:
            return Tuning.start(self.step_size, jax.tree.map(of_draws, self.squares), False)
        covariances = jax.tree.map(of_both, self.squares, self.gradients[1], self.covariances)
        return Tuning.start(self.step_size, covariances, True)


def _unwhitened(root: Array, gradient: Vector) -> Vector:
    return gradient / root if root.ndim == 1 else jnp.linalg.solve(root.T, gradient)


def _added(means: Blocks, squares: Blocks, draw: Blocks, count: Array) -> tuple[Blocks, Blocks]:
    new_means, new_squares = {}, {}
    for name, x in draw.items():
        product, shift = jnp.outer if squares[name].ndim == 2 else jnp.multiply, x - means[name]
        new_means[name] = means[name] + shift / count
        new_squares[name] = squares[name] + product(x - new_means[name], shift)
    return new_means, new_squares
