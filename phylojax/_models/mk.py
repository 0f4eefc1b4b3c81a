"""The Mk models of discrete characters."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from phylojax._models.substitution import AbstractReversible, with_diagonal
from phylojax._util.errors import whole_number


class Mk(AbstractReversible):
    """The Mk model of Lewis (2001): equal rates and frequencies, on any number of states.

    Args:
        states: The number of states; by default 2.
        ordered: Whether only neighbouring states interchange. By default all states do.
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


class MkByCharacter(AbstractReversible):
    """`Mk` in which each morphological character has its own number of states, as in MrBayes.

    A character has the states up to the highest that any taxon has, and at least two. Each changes
    at mean rate 1. With `ascertainment="variable"` this is the model `MKv`.

    Args:
        states: The number of states in the alignment's alphabet; by default 2.
    """

    states: int = eqx.field(static=True, default=2)

    def __post_init__(self) -> None:
        self.states = whole_number(self.states, "MkByCharacter's states", least=2)

    @property
    def frequencies(self) -> Float[Array, " state"]:
        return Mk(self.states).frequencies

    def rate_matrix(self) -> Float[Array, "state state"]:
        """The rate matrix on all the states. The likelihood restricts it for each character."""
        return Mk(self.states).rate_matrix()
