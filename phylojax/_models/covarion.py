"""The covarion model, in which a site switches between evolving and standing still."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer

from phylojax._models.emissions import AbstractHidden
from phylojax._models.parameters import parameter
from phylojax._models.substitution import (
    AbstractSubstitution,
    Process,
    mean_rate,
    reciprocal,
    shares,
    with_diagonal,
)
from phylojax._util.errors import InputError


class Covarion(AbstractHidden):
    """The covarion model of Tuffley and Steel (1998): a site changes only while it is switched on.

    Its states are those of `substitution` when on, followed by the same when off. Switches do not
    count towards a branch's length.

    Args:
        substitution: The substitution model of a site that is on, such as `HKY()`.
        on_rate: The rate of switching on, per unit of branch length; by default 1.
        off_rate: The rate of switching off, per unit of branch length; by default 1.
    """

    substitution: AbstractSubstitution
    on_rate: Float[Array, ""] = parameter("positive", default=1.0, shape=())
    off_rate: Float[Array, ""] = parameter("nonnegative", default=1.0, shape=())

    def __post_init__(self) -> None:
        given = self.substitution
        if not isinstance(given, AbstractSubstitution) or isinstance(given, AbstractHidden):
            raise InputError(f"Covarion takes a model such as HKY(), not {given!r:.60}.")

    @staticmethod
    def shown(states: int) -> Integer[np.ndarray, " state"]:
        return np.arange(states) % (states // 2)

    @property
    def frequencies(self) -> Float[Array, " state"]:
        switches = shares(jnp.stack([self.on_rate, self.off_rate]))
        return jnp.kron(switches, shares(jnp.asarray(self.substitution.frequencies)))

    def rate_matrix(self) -> Float[Array, "state state"]:
        changes = jnp.asarray(self.substitution.rate_matrix(), float)
        changes *= reciprocal(mean_rate(self.substitution)[0]) * (1 + self.off_rate / self.on_rate)
        same = jnp.eye(len(changes))
        blocks = [[changes, self.off_rate * same], [self.on_rate * same, 0 * same]]
        return with_diagonal(jnp.block(blocks))

    def _process(self) -> Process:
        return super()._process()._replace(speeds=jnp.ones((1, 1)))
