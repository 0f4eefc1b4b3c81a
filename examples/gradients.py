"""Fit GTR+G4 to the primates, and then differentiate the same likelihood."""

import jax

import phylojax as pj

alignment = pj.read_alignment(pj.example_path("primates.fasta"))
tree = pj.read_tree(pj.example_path("primates.nwk"))
result = pj.fit(alignment, tree, "GTR+G4")
print(result)

likelihood = pj.Likelihood(alignment, tree)
gradient = jax.jit(jax.grad(pj.Likelihood.__call__, argnums=(1, 2)))
for name, lengths in {"given": tree.lengths, "fitted": result.tree.lengths}.items():
    by_model, by_length = gradient(likelihood, result.model, lengths)
    print(
        f"At the {name} lengths, the derivative is {by_model.rates.shape:.3f} for the gamma shape, "
        f"and at most {abs(by_length).max():.3f} for a branch."
    )
