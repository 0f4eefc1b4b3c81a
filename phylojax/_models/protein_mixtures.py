"""Mixtures of amino-acid models: of profiles, as C60 is, and of whole matrices, as LG4X is.

A profile is a set of frequencies. The components of a profile mixture share their
exchangeabilities, and each is scaled to mean rate 1.
"""

import dataclasses
import functools
from typing import Any

import numpy as np
from jaxtyping import Array, ArrayLike, Float

from phylojax._models import protein, stacked
from phylojax._models.fixing import fix, fix_fields
from phylojax._models.gamma import Gamma
from phylojax._models.gtr import GTR
from phylojax._models.mixtures import BySite, Mixture
from phylojax._models.mk import Mk
from phylojax._models.model import Model, as_model
from phylojax._models.named_parameters import parameters_of
from phylojax._models.parameters import fixed_names
from phylojax._models.rates import FreeRates
from phylojax._util.errors import InputError

Profiles = Float[np.ndarray, "profile state"]

CAT = "C10", "C20", "C30", "C40", "C50", "C60"
PROFILES = *CAT, "CF4"
MOST_ESTIMATED = 60
_LEAST_WEIGHT = 0.001  # IQ-TREE raises the rarest of C60 to this
# The published rate of each matrix.
RATES = {
    "EX2": (0.672020808818762, 1.6413466609931),
    "EX3": (0.427672756793791, 0.837595938019774, 1.51863631431518),
    "EHO": (0.720274356, 0.976798797, 0.783109376),
    "UL2": (0.581348617, 1.465482789),
    "UL3": (0.484340397, 0.492780514, 1.15597274),
    "EX_EHO": (
        *(0.761816796788931, 0.744425646802117, 0.532457759429489),
        *(1.5639387472863, 2.06403411829438, 1.43336795177594),
    ),
}
OWN_RATES = {"LG4M": "G4", "LG4X": "R4"}  # these have one matrix for each category of rates
MATRICES = *RATES, *OWN_RATES


@functools.cache
def published_profiles(name: str) -> tuple[Profiles, Float[np.ndarray, " profile"] | None]:
    """The profiles, and their weights if any were published."""
    rows = np.loadtxt(protein.FOLDER / "profiles" / f"{name}.txt")
    if name not in CAT:
        return rows, None
    weights = np.maximum(rows[:, 0], _LEAST_WEIGHT)
    return rows[:, 1:], weights / weights.sum()


@functools.cache
def published_matrices(name: str) -> tuple[Float[np.ndarray, "matrix pair"], Profiles]:
    """The exchangeabilities and the frequencies of each component."""
    paths = sorted((protein.FOLDER / "components").glob(f"{name}-?.dat"))
    exchangeabilities, frequencies = zip(*map(protein.read_matrix, paths), strict=True)
    return np.array(exchangeabilities), np.array(frequencies)


def starting_profiles(count: int) -> Profiles:
    """The most common profiles of the smallest published set that has enough."""
    profiles, weights = next(x for x in map(published_profiles, CAT) if len(x[0]) >= count)
    assert weights is not None
    return profiles[np.argsort(-weights)[:count]]


def of_matrices(name: str, rates: Any = None, frequencies: ArrayLike | None = None) -> Mixture:
    """A published mixture of matrices. LG4M needs a `Gamma`, and LG4X its `FreeRates`.

    Any given `frequencies` replace those of each matrix.
    """
    exchangeabilities, own = published_matrices(name)
    first = fix(GTR(exchangeabilities[0], own[0]))
    each = own if frequencies is None else np.broadcast_to(frequencies, own.shape)
    mixture = functools.partial(
        Mixture, first, exchangeabilities=exchangeabilities, frequencies=each
    )
    if isinstance(rates, FreeRates):
        return fix_fields(mixture(rates.weights, rates=rates.rates), fixed_names(rates))
    if isinstance(rates, Gamma):
        return fix_fields(mixture(rates=rates), ["weights"])
    return fix_fields(mixture(rates=RATES[name]), ["rates"])


def is_large_mixture(model: Any) -> bool:
    """Whether this is one mixture for all sites, of at least four amino-acid models."""
    mixture = model.substitution if isinstance(model, Model) else None
    if not isinstance(mixture, Mixture) or mixture.weights.shape[-1] < 4:
        return False
    frequencies = (x.value for x in parameters_of(mixture) if x.field.name == "frequencies")
    return any(x.shape[-1] == protein.STATES for x in frequencies)


def profiles_of(model: Any) -> Float[Array, "profile state"]:
    """The frequencies of each component of a mixture, or of each site of a `BySite` model."""
    substitution = as_model(model).substitution
    if not isinstance(substitution, Mixture | BySite):
        raise InputError("This model has no profiles. Give a mixture, such as LG+C20+F+G4.")
    frequencies = substitution._process().frequencies
    if isinstance(substitution, BySite) and frequencies.shape[1] > 1:
        raise InputError("This model has several profiles at each site.")
    return frequencies.reshape(-1, frequencies.shape[-1])


def common_matrix(model: Any) -> protein.Empirical | GTR:
    """The model's one set of exchangeabilities, with the frequencies of its first component."""
    matrix: Any = as_model(model).substitution
    if isinstance(matrix, Mixture | BySite):
        each = matrix._models.map(lambda x: getattr(x, "exchangeabilities", None))
        if all(x is not None for _, x in each) and not np.ptp(stacked.in_order(each), axis=0).any():
            (matrix,) = matrix._models.models([0])
    if isinstance(matrix, Mk) and not matrix.ordered:
        return fix(GTR(frequencies=np.asarray(matrix.frequencies)))
    if not isinstance(matrix, protein.Empirical | GTR):
        raise InputError(
            "This needs a model with one set of exchangeabilities, such as LG+G4, GTR20+G4 or "
            "LG+C20+F+G4."
        )
    return matrix


def by_site(model: Any, frequencies: ArrayLike) -> Model:
    """The model with fixed frequencies for each site, in place of its own or of its profiles."""
    matrix = fix(common_matrix(model), "frequencies")
    return dataclasses.replace(
        as_model(model), substitution=BySite(matrix, frequencies=frequencies)
    )
