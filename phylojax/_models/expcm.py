"""Experimentally informed codon models: mutation and selection, with preferences for each site."""

from typing import Any

import numpy as np
from jaxtyping import ArrayLike

from phylojax._models.codon import MutSel
from phylojax._models.fixing import fix
from phylojax._models.mixtures import BySite
from phylojax._models.parameters import shape_of
from phylojax._util.errors import InputError


class ExpCM(BySite):
    """The model of phydms (Hilton et al. 2017): a `MutSel` for each site, all on one scale.

    The preferences are fixed until they are freed. The sites share the other parameters.

    Args:
        preferences: A row for each site, of the preferences for `ARNDCQEGHILKMFPSTWYV`, as from
            `read_preferences`.
        kappa: The ratio of the transition rate to the transversion rate; by default 2.
        omega: A further factor on the nonsynonymous rates; by default 0.5.
        nucleotide_frequencies: The frequencies of A, C, G and T under mutation alone, which phydms
            calls phi. By default they are equal.
        beta: The stringency of selection, to whose power the preferences are raised; by default 1.
        genetic_code: The number of an NCBI translation table; by default 1, the standard code.
    """

    def __init__(
        self,
        preferences: ArrayLike,
        kappa: Any = 2.0,
        omega: Any = 0.5,
        nucleotide_frequencies: Any = (0.25,) * 4,
        beta: Any = 1.0,
        *,
        genetic_code: int = 1,
    ) -> None:
        if len(shape := shape_of(preferences)) != 2 or shape[1] != 20:
            raise InputError(
                f"ExpCM takes a row of 20 preferences for each site, not {preferences!r:.60}. See "
                "read_preferences."
            )
        values = kappa, omega, nucleotide_frequencies, beta
        shared = fix(MutSel(np.ones(20), *values, genetic_code=genetic_code), "preferences")
        super().__init__(shared, preferences=preferences, shared_scale=True)
