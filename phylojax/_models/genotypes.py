"""Diploid genotypes of single cells, and their errors, as in CellPhy (Kozlov et al. 2022)."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer

from phylojax._models.emissions import AbstractEmission, AbstractHidden
from phylojax._models.parameters import parameter
from phylojax._models.substitution import AbstractReversible, with_diagonal
from phylojax._util.errors import InputError

# The two alleles of each genotype, in CellPhy's order. The last six repeat others in reverse phase.
_PAIRS = "AA CC GG TT AC AG AT CG CT GT CA GA TA GC TC TG"
_ALLELES = np.array([["ACGT".index(base) for base in pair] for pair in _PAIRS.split()])
_UNPHASED = np.r_[:10, 4:10]
_WITHOUT_PHASE = np.eye(10)[_UNPHASED]


def _mutations() -> Float[np.ndarray, "16 16 6"]:
    """Whether two phased genotypes differ in one allele only, by AC, AG, AT, CG, CT or GT."""
    kinds = np.zeros((4, 4, 6))
    kinds[(*np.triu_indices(4, 1), range(6))] = 1
    first, second = ((kinds + kinds.swapaxes(0, 1))[np.ix_(x, x)] for x in _ALLELES.T)
    is_same = _ALLELES[:, None] == _ALLELES[None]
    return first * is_same[..., 1:] + second * is_same[..., :1]


class AbstractDiploid(AbstractReversible):
    """Genotypes whose alleles change one at a time."""

    _kinds: ClassVar[np.ndarray]

    exchangeabilities: Float[Array, "6"] = parameter("relative", default=(1.0,) * 6, shape=(6,))

    def rate_matrix(self) -> Float[Array, "state state"]:
        pairs = jnp.matmul(self._kinds, self.exchangeabilities, precision="highest")
        return with_diagonal(pairs * self.frequencies[None, :])


class GT10(AbstractDiploid):
    """The ten unphased genotypes: `AA CC GG TT AC AG AT CG CT GT`.

    Args:
        exchangeabilities: Those of the alleles: `AC AG AT CG CT GT`. By default they are equal.
        frequencies: The frequencies of the genotypes, divided by their sum; by default equal.
    """

    _kinds: ClassVar[np.ndarray] = np.einsum("ijk,jl->ilk", _mutations()[:10], _WITHOUT_PHASE) > 0

    frequencies: Float[Array, "10"] = parameter("simplex", default=(0.1,) * 10, shape=(10,))


class GT16(AbstractDiploid, AbstractHidden):
    """The sixteen phased genotypes: those of `GT10`, and then `CA GA TA GC TC TG`.

    The data are unphased, so each heterozygote in them may have either phase.

    Args:
        exchangeabilities: Those of the alleles: `AC AG AT CG CT GT`. By default they are equal.
        frequencies: The frequencies of the genotypes, divided by their sum; by default equal.
    """

    _kinds: ClassVar[np.ndarray] = _mutations()

    frequencies: Float[Array, "16"] = parameter("simplex", default=(1 / 16,) * 16, shape=(16,))

    @staticmethod
    def shown(states: int) -> Integer[np.ndarray, " state"]:
        return _UNPHASED


class GenotypeError(AbstractEmission):
    """CellPhy's errors in genotypes: one allele may be misread, and then one may drop out.

    Args:
        dropout: The probability that an allele drops out, so that the other is seen twice; by
            default 0.1.
        error: The probability that one of the two alleles is misread; by default 0.01.
    """

    dropout: Float[Array, ""] = parameter("proportion", default=0.1, shape=())
    error: Float[Array, ""] = parameter("proportion", default=0.01, shape=())

    def matrix(self, states: int) -> Float[Array, "10 10"]:
        if states != 10:
            raise InputError(f"GenotypeError needs GT10 or GT16, not a model of {states} states.")
        same, misread = np.eye(10), _mutations().sum(axis=2)[:10] @ _WITHOUT_PHASE / 6
        dropped = same[_ALLELES[:10]].mean(axis=1)
        return jnp.matmul(
            (1 - self.error) * same + self.error * misread,
            (1 - self.dropout) * same + self.dropout * dropped,
            precision="highest",
        )
