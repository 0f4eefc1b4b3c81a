"""The model of discrete characters."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from phylojax._errors import whole_number
from phylojax._models.substitution import AbstractReversible, with_diagonal


class Mk(AbstractReversible):
    """Lewis (2001): equal rates and frequencies, on any number of states.

    Args:
        states: How many there are.
        ordered: Allow changes only between neighbouring states.
    """

    states: int = eqx.field(static=True, default=2)
    ordered: bool = eqx.field(static=True, default=False, kw_only=True)

    def __post_init__(self) -> None:
        self.states = whole_number(self.states, "Mk's states", least=2)

    @property
    def frequencies(self) -> Float[Array, " state"]:
        return jnp.full(self.states, 1 / self.states)

    def rate_matrix(self) -> Float[Array, "state state"]:
        steps = abs(np.subtract.outer(*[np.arange(self.states)] * 2))
        return with_diagonal(jnp.asarray(steps == 1 if self.ordered else steps > 0, float))
