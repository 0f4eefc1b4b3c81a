"""Write a model in which the two DNA strands evolve alike, and test it against GTR."""

import jax
import jax.numpy as jnp
import numpy as np

import phylojax as pj

# A pair and its complement, such as AC and TG, have one exchangeability.
PAIRS = np.array([[0, 0, 1, 2], [0, 0, 3, 1], [1, 3, 0, 0], [2, 1, 0, 0]])


class StrandSymmetric(pj.AbstractSubstitution):
    exchangeabilities: jax.Array = pj.parameter("relative", default=(1, 1, 1, 1))
    gc: jax.Array = pj.parameter("proportion", default=0.5)

    @property
    def frequencies(self) -> jax.Array:
        return jnp.array([1 - self.gc, self.gc, self.gc, 1 - self.gc])

    def rate_matrix(self) -> jax.Array:
        return self.exchangeabilities[PAIRS] * self.frequencies


alignment = pj.read_alignment(pj.example_path("primates.fasta"))
tree = pj.read_tree(pj.example_path("primates.nwk"))
symmetric = pj.fit(alignment, tree, pj.Model(StrandSymmetric(), pj.Gamma()))
general = pj.fit(alignment, tree, "GTR+FO+G4")
print(symmetric, general, pj.likelihood_ratio_test(symmetric, general), sep="\n\n")
