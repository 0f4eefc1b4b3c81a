"""Write an irreversible model, and test whether it fits the primates better than GTR."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

import phylojax as pj


class Unrestricted(pj.AbstractSubstitution):
    """Twelve free rates, with the root at equilibrium."""

    rates: jax.Array = pj.parameter("relative", shape=(12,))

    def rate_matrix(self) -> jax.Array:
        matrix = jnp.zeros((4, 4)).at[np.nonzero(1 - np.eye(4))].set(self.rates)
        return matrix - jnp.diag(matrix.sum(axis=1))

    @property
    def frequencies(self) -> jax.Array:
        return jnp.linalg.solve(self.rate_matrix().T + 1, jnp.ones(4))


alignment = pj.read_alignment(pj.example_path("primates.fasta"))
tree = pj.read_tree(pj.example_path("primates.nwk"))
reversible = pj.fit(alignment, tree, "GTR+FO+G4")
general = pj.fit(alignment, tree, pj.Model(Unrestricted(jnp.ones(12)), pj.Gamma()))
print(reversible, general, sep="\n\n")

statistic = 2 * (general.log_likelihood - reversible.log_likelihood)
p = stats.chi2.sf(statistic, general.n_parameters - reversible.n_parameters)
print(f"\nLikelihood-ratio statistic {statistic:.2f}, p = {p:.2g}")
