"""HyPhy's default model, MG94 with REV nucleotide rates, fitted as the start of each test."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from phylojax._analysis.selection.coordinates import Coordinates
from phylojax._analysis.selection.eigensystems import Mutation
from phylojax._data.alignment import Alignment
from phylojax._fit.fit import fit
from phylojax._fit.result import FitResult
from phylojax._likelihood.likelihood import Likelihood
from phylojax._models.codon import MG94REV, nucleotide_frequencies
from phylojax._models.fixing import fix
from phylojax._models.mixtures import ByBranch
from phylojax._models.substitution import shares
from phylojax._trees.tree import Tree
from phylojax._util.jit import quick_jit

_LEAST_FREQUENCY = 1e-4  # of a nucleotide, since an eigensystem divides by those of codons
_LEAST_EXCHANGEABILITY = 1e-6
# Without synonymous changes omega grows without end, and would leave the branches no time.
_HIGHEST_OMEGA = 20


class Baseline(NamedTuple):
    """A gene under one omega for the tested branches, and one for any others.

    A branch's time is the length that it would have if omega were 1.
    """

    likelihood: Likelihood
    result: FitResult
    codons: MG94REV
    process: Mutation
    is_tested: Bool[np.ndarray, " branch"]
    omegas: Float[np.ndarray, " branch"]
    times: Float[np.ndarray, " branch"]

    def widths(self, x: Coordinates) -> Coordinates:
        """Rough standard errors: of the times' roots, the bias, and anything else of the gene."""
        sites = self.likelihood.n_sites
        unit = (1 + sites * float(self.result.tree.lengths.sum())) ** -0.5
        known = {"times": 0.5 / np.sqrt(sites * (0.3 + 0.7 * self.omegas.clip(0, 3))), "bias": unit}
        return {
            name: known.get(name, min(3 * unit, 0.3)) * np.ones(np.shape(x[name])) for name in x
        }

    @property
    def bias(self) -> Float[np.ndarray, "6"]:
        """The coordinates of the nucleotide rates, for `mutation`."""
        rates = np.asarray(self.codons.exchangeabilities)
        return np.sqrt(rates / rates.mean())


def fit_baseline(
    alignment: Alignment, tree: Tree, is_tested: Bool[np.ndarray, " branch"], options: Any
) -> Baseline:
    frequencies = shares(np.maximum(nucleotide_frequencies(alignment, "CF3x4"), _LEAST_FREQUENCY))
    code = alignment.alphabet.genetic_code
    codons = MG94REV(nucleotide_frequencies=frequencies, genetic_code=code)
    model = codons if is_tested.all() else ByBranch(codons, omega=[0.4, 0.4])
    marked = tree.with_marks(is_tested & ~is_tested.all())
    result = fit(alignment, marked, fix(model, "nucleotide_frequencies"), **options)
    omegas = np.atleast_1d(result.parameters["omega"])[marked.marks].clip(0, _HIGHEST_OMEGA)
    rates = result.parameters["exchangeabilities"]
    codons = eqx.tree_at(lambda x: x.exchangeabilities, codons, rates)
    process = jax.device_get(quick_jit(mutation)(codons))
    times = np.asarray(result.tree.lengths) / process.mean_rate(omegas)
    likelihood = Likelihood(alignment, marked, engine=options["engine"])
    return Baseline(likelihood, result, codons, process, is_tested, omegas, np.asarray(times))


def exchangeabilities(bias: Any) -> Any:
    return bias**2 + _LEAST_EXCHANGEABILITY


def mutation(codons: MG94REV, bias: Float[Array, "6"] | None = None) -> Mutation:
    """The model's neutral process, with other nucleotide rates if their coordinates are given."""
    rates = codons.exchangeabilities if bias is None else exchangeabilities(bias)

    def at(omega: float) -> Array:
        model = eqx.tree_at(lambda x: (x.exchangeabilities, x.omega), codons, (rates, omega))
        return model.rate_matrix()

    frequencies, synonymous, both = codons.frequencies, at(0.0), at(1.0)
    roots = jnp.sqrt(frequencies)
    factors = roots[:, None] / roots[None, :] / -(frequencies * both.diagonal()).sum()
    return Mutation(synonymous * factors, (both - synonymous) * factors, frequencies)
