"""Models of codons, and their observed frequencies."""

import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Integer

from phylojax._data import alphabets
from phylojax._data.alignment import Alignment
from phylojax._data.genetic_codes import translation
from phylojax._models.parameters import components, parameter, shape_of
from phylojax._models.substitution import AbstractReversible, shares, with_diagonal
from phylojax._util.errors import InputError, expect

SCHEMES = "F1x4", "F3x4", "F61"
_FITTING_ROUNDS = 30  # of iterative proportional fitting, each of which gains about a digit


class _Changes(NamedTuple):
    bases: Integer[np.ndarray, "codon 3"]
    single: Bool[np.ndarray, "codon codon"]  # whether they differ in one nucleotide
    transition: Bool[np.ndarray, "codon codon"]
    synonymous: Bool[np.ndarray, "codon codon"]
    target: Integer[np.ndarray, "codon codon"]  # 4 * position + the new nucleotide
    pair: Integer[np.ndarray, "codon codon"]  # of the two nucleotides, among AC, AG, AT, CG, CT, GT


@functools.cache
def _changes(genetic_code: int) -> _Changes:
    codons = alphabets.codons(genetic_code).states
    bases = np.array([["ACGT".index(base) for base in codon] for codon in codons])
    acids = np.array(list(map(translation(genetic_code).get, codons)))
    steps = abs(bases[:, None] - bases[None, :])
    position = (steps > 0).argmax(axis=-1)
    target = 4 * position + bases[np.arange(len(bases)), position]
    single, transition = (steps > 0).sum(axis=-1) == 1, steps.sum(axis=-1) == 2
    pairs = np.array([[0, 0, 1, 2], [0, 0, 3, 4], [1, 3, 0, 5], [2, 4, 5, 0]])
    pair = pairs[target.T % 4, target % 4]
    return _Changes(bases, single, transition, acids[:, None] == acids[None, :], target, pair)


def _exchangeabilities(
    kappa: Array, omega: Array, genetic_code: int
) -> Float[Array, "codon codon"]:
    changes = _changes(genetic_code)
    mutation = jnp.where(changes.single, jnp.where(changes.transition, kappa, 1), 0)
    return mutation * jnp.where(changes.synonymous, 1, omega)


def from_positions(nucleotides: Any, genetic_code: int) -> Any:
    """The frequencies of sense codons whose nucleotides are independent; in NumPy or JAX."""
    by_position = nucleotides if nucleotides.ndim == 2 else nucleotides[None][np.zeros(3, int)]
    first, second, third = (by_position[k, _changes(genetic_code).bases[:, k]] for k in range(3))
    return shares(first * second * third)


def _check_count(frequencies: Any, genetic_code: int, name: str) -> None:
    count = len(_changes(genetic_code).bases)
    if shape_of(frequencies) != (count,):
        raise InputError(
            f"Genetic code {genetic_code} has {count} sense codons, but {name} has shape "
            f"{shape_of(frequencies)}. Give the alignment's genetic_code; see codon_frequencies."
        )


class GY94(AbstractReversible):
    """Goldman and Yang (1994), as in codeml: rates are proportional to the new codon's frequency.

    Args:
        kappa: The ratio of the transition rate to the transversion rate; by default 2.
        omega: The ratio of the nonsynonymous rate to the synonymous rate, dN/dS; by default 0.4.
        frequencies: The sense codons' frequencies, as from `codon_frequencies`; by default equal.
        genetic_code: The number of an NCBI translation table; by default 1, the standard code.
    """

    kappa: Float[Array, ""] = parameter("nonnegative", default=2.0, shape=())
    omega: Float[Array, ""] = parameter("nonnegative", default=0.4, shape=())
    frequencies: Float[Array, " codon"] = parameter("simplex", default=None)
    genetic_code: int = eqx.field(static=True, default=1, kw_only=True)

    def __post_init__(self) -> None:
        if self.frequencies is None:
            self.frequencies = from_positions(np.ones(4), self.genetic_code)
        _check_count(self.frequencies, self.genetic_code, "GY94's frequencies")

    def rate_matrix(self) -> Float[Array, "codon codon"]:
        exchangeabilities = _exchangeabilities(self.kappa, self.omega, self.genetic_code)
        return with_diagonal(exchangeabilities * self.frequencies[None, :])


class MG94(AbstractReversible):
    """Muse and Gaut (1994), with `kappa`: rates are proportional to the new base's frequency.

    Args:
        kappa: The ratio of the transition rate to the transversion rate; by default 2.
        omega: The ratio of the nonsynonymous rate to the synonymous rate, dN/dS; by default 0.4.
        nucleotide_frequencies: The frequencies of A, C, G and T (F1x4), or a row of them for each
            codon position (F3x4). By default they are equal.
        codon_frequencies: Stationary frequencies that selection among codons brings about, as in
            FMutSel (Yang and Nielsen 2008). By default there is no such selection.
        genetic_code: The number of an NCBI translation table; by default 1, the standard code.
    """

    kappa: Float[Array, ""] = parameter("nonnegative", default=2.0, shape=())
    omega: Float[Array, ""] = parameter("nonnegative", default=0.4, shape=())
    nucleotide_frequencies: Float[Array, "*position 4"] = parameter("simplex", default=(0.25,) * 4)
    codon_frequencies: Float[Array, " codon"] | None = parameter("simplex", default=None)
    genetic_code: int = eqx.field(static=True, default=1, kw_only=True)

    def __post_init__(self) -> None:
        _check_nucleotides(self)
        if self.codon_frequencies is not None:
            _check_count(self.codon_frequencies, self.genetic_code, "MG94's codon_frequencies")

    @property
    def frequencies(self) -> Float[Array, " codon"]:
        if self.codon_frequencies is not None:
            return self.codon_frequencies
        return from_positions(self.nucleotide_frequencies, self.genetic_code)

    def rate_matrix(self) -> Float[Array, "codon codon"]:
        return _muse_gaut(self, _with_kappa(self.kappa), self.codon_frequencies)


class MG94REV(AbstractReversible):
    """Muse and Gaut (1994) with a rate for each pair of nucleotides, which is HyPhy's default.

    Args:
        exchangeabilities: The relative rates of AC, AG, AT, CG, CT and GT. By default those of the
            transitions, AG and CT, are twice the others.
        omega: The ratio of the nonsynonymous rate to the synonymous rate, dN/dS; by default 0.4.
        nucleotide_frequencies: The frequencies of A, C, G and T, or a row of them for each codon
            position. By default they are equal. HyPhy's are `nucleotide_frequencies(x, "CF3x4")`.
        genetic_code: The number of an NCBI translation table; by default 1, the standard code.
    """

    exchangeabilities: Float[Array, "6"] = parameter(
        "relative", default=(1.0, 2.0, 1.0, 1.0, 2.0, 1.0), shape=(6,)
    )
    omega: Float[Array, ""] = parameter("nonnegative", default=0.4, shape=())
    nucleotide_frequencies: Float[Array, "*position 4"] = parameter("simplex", default=(0.25,) * 4)
    genetic_code: int = eqx.field(static=True, default=1, kw_only=True)

    def __post_init__(self) -> None:
        _check_nucleotides(self)

    @property
    def frequencies(self) -> Float[Array, " codon"]:
        return from_positions(self.nucleotide_frequencies, self.genetic_code)

    def rate_matrix(self) -> Float[Array, "codon codon"]:
        return _muse_gaut(self, self.exchangeabilities)


class MutSel(AbstractReversible):
    """Mutation and selection (Halpern and Bruno 1998), with a preference for each amino acid.

    Mutations are those of `MG94`. One is fixed by the ratio of the two preferences.

    Args:
        preferences: How well each amino acid is tolerated, in the order `ARNDCQEGHILKMFPSTWYV`. By
            default they are equal.
        kappa: The ratio of the transition rate to the transversion rate; by default 2.
        omega: A further factor on the nonsynonymous rates; by default 1.
        nucleotide_frequencies: The frequencies of A, C, G and T under mutation alone, or a row of
            them for each codon position. By default they are equal.
        beta: The stringency of selection, to whose power the preferences are raised; by default 1.
        genetic_code: The number of an NCBI translation table; by default 1, the standard code.
    """

    preferences: Float[Array, "20"] = parameter("simplex", default=(0.05,) * 20, shape=(20,))
    kappa: Float[Array, ""] = parameter("nonnegative", default=2.0, shape=())
    omega: Float[Array, ""] = parameter("nonnegative", default=1.0, shape=())
    nucleotide_frequencies: Float[Array, "*position 4"] = parameter("simplex", default=(0.25,) * 4)
    beta: Float[Array, ""] = parameter("positive", default=1.0, shape=())
    genetic_code: int = eqx.field(static=True, default=1, kw_only=True)

    def __post_init__(self) -> None:
        _check_nucleotides(self)

    @property
    def frequencies(self) -> Float[Array, " codon"]:
        preferences = self.preferences[_acids(self.genetic_code)] / self.preferences.max()
        fitness = jnp.where(preferences > 0, preferences, 1) ** self.beta * (preferences > 0)
        return shares(from_positions(self.nucleotide_frequencies, self.genetic_code) * fitness)

    def rate_matrix(self) -> Float[Array, "codon codon"]:
        return _muse_gaut(self, _with_kappa(self.kappa), self.frequencies)


@functools.cache
def _acids(genetic_code: int) -> Integer[np.ndarray, " codon"]:
    """The position of each codon's amino acid in the alphabet of proteins."""
    acids = map(translation(genetic_code).__getitem__, alphabets.codons(genetic_code).states)
    return np.array([alphabets.PROTEIN.states.index(acid) for acid in acids])


def _check_nucleotides(model: MG94 | MG94REV | MutSel) -> None:
    translation(model.genetic_code)
    if (shape := shape_of(model.nucleotide_frequencies)) not in ((4,), (3, 4)):
        raise InputError(
            f"{type(model).__name__}'s nucleotide_frequencies must have shape (4,) or (3, 4), not "
            f"{shape}. See the function nucleotide_frequencies."
        )


def _with_kappa(kappa: Array) -> Float[Array, "6"]:
    return jnp.where(np.array([0, 1, 0, 0, 1, 0], bool), kappa, 1)


def _muse_gaut(
    model: MG94 | MG94REV | MutSel,
    exchangeabilities: Float[Array, "6"],
    stationary: Float[Array, " codon"] | None = None,
) -> Float[Array, "codon codon"]:
    """The rate matrix, with the selection that brings about any `stationary` frequencies."""
    nucleotides = jnp.broadcast_to(shares(model.nucleotide_frequencies), (3, 4))
    changes = _changes(model.genetic_code)
    # Only one in seven pairs differs at a single base, and a model for each site has many.
    pairs = np.nonzero(changes.single)
    rates = exchangeabilities[changes.pair[pairs]] * nucleotides.ravel()[changes.target[pairs]]
    rates *= jnp.where(changes.synonymous[pairs], 1, model.omega)
    if stationary is not None:
        neutral = from_positions(nucleotides, model.genetic_code)
        rates *= _fixation(shares(stationary), neutral, *pairs)
    matrix = jnp.zeros(changes.single.shape, rates.dtype)
    return with_diagonal(matrix.at[pairs].set(rates, unique_indices=True))


def _fixation(
    wanted: Float[Array, " codon"],
    neutral: Float[Array, " codon"],
    sources: np.ndarray,
    targets: np.ndarray,
) -> Float[Array, " pair"]:
    """S / (1 - exp(-S)), where S is the gain in fitness. Unseen codons are never entered."""
    seen = (wanted > 0) & (neutral > 0)
    fitness = jnp.log(jnp.where(seen, wanted, 1) / jnp.where(seen, neutral, 1))
    gain = fitness[targets] - fitness[sources]
    small = abs(gain) < 0.01
    safe = jnp.where(small, 1, gain)
    series = 1 + gain / 2 + gain**2 / 12 - gain**4 / 720 + gain**6 / 30240
    return jnp.where(seen[targets], jnp.where(small, series, safe / -jnp.expm1(-safe)), 0)


def scheme_of(frequencies: Float[np.ndarray, " codon"], genetic_code: int) -> str:
    """The simplest scheme that can give these frequencies, as a model string names it."""
    has = _changes(genetic_code).bases[:, :, None] == np.arange(4)
    seen = frequencies > 0
    logs = np.log(frequencies[seen])
    for scheme, counts in (("F1X4", has.sum(axis=1)), ("F3X4", has.reshape(-1, 12))):
        # Such a product is zero just where one of its nucleotides is never seen.
        has_unseen_base = counts[:, ~counts[seen].any(axis=0)].any(axis=1)
        design = counts[seen].astype(float)
        is_product = np.allclose(design @ np.linalg.lstsq(design, logs)[0], logs)
        if is_product and np.array_equal(has_unseen_base, ~seen):
            return scheme
    return "F"


def genetic_codes_of(model: Any) -> set[int]:
    return {codons.genetic_code for codons in components(model, GY94 | MG94 | MG94REV | MutSel)}


def _scheme(alignment: Alignment, scheme: str, known: tuple[str, ...]) -> tuple[str, int]:
    expect(alignment, Alignment, "read_alignment")
    if alignment.alphabet.genetic_code is None:
        raise InputError(
            f"The alignment is {alignment.alphabet.name}. Read it with the alphabet 'codon'."
        )
    if str(scheme).upper() not in map(str.upper, known):
        raise InputError(f"There is no scheme {scheme!r} here. Choose from {', '.join(known)}.")
    return scheme.upper(), alignment.alphabet.genetic_code


def nucleotide_frequencies(
    alignment: Alignment, scheme: str = "F3x4"
) -> Float[np.ndarray, "*position 4"]:
    """The observed frequencies of A, C, G and T in the sense codons, for `MG94`.

    Args:
        alignment: An alignment with the alphabet `"codon"`.
        scheme: `"F3x4"` (the default) for a row for each codon position; `"F1x4"` for their mean.
            `"CF3x4"` (Kosakovsky Pond et al. 2010) corrects the rows for the lack of stop codons,
            so that the model's sense codons have the observed nucleotides.
    """
    scheme, code = _scheme(alignment, scheme, (*SCHEMES[:2], "CF3x4"))
    has = _changes(code).bases[:, :, None] == np.arange(4)
    by_position = np.tensordot(alignment.observed_frequencies(), has, 1)
    if scheme != "CF3X4":
        return by_position if scheme == "F3X4" else by_position.mean(axis=0)
    corrected = by_position.copy()
    for position in list(range(3)) * _FITTING_ROUNDS:
        implied = from_positions(corrected, code) @ has[:, position]
        factors = by_position[position] / np.where(implied > 0, implied, 1)
        corrected[position] = shares(corrected[position] * factors)
    return corrected


def codon_frequencies(alignment: Alignment, scheme: str = "F3x4") -> Float[np.ndarray, " codon"]:
    """The frequencies of the sense codons in dictionary order, for `GY94`.

    Args:
        alignment: An alignment with the alphabet `"codon"`.
        scheme: `"F61"` for the observed codon frequencies, or `"F3x4"` (the default) or `"F1x4"`
            for normalised products of the observed `nucleotide_frequencies`.
    """
    scheme, code = _scheme(alignment, scheme, SCHEMES)
    if scheme == "F61":
        return alignment.observed_frequencies()
    return from_positions(nucleotide_frequencies(alignment, scheme), code)
