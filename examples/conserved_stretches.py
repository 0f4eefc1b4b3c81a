"""Find the conserved stretches of an alignment, with a phylo-HMM trained by gradient descent."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

import phylojax as pj

STATES, N_SITES, STEPS = ("neutral", "conserved"), 3000, 200
PLANTED = [(300, 450), (1000, 1100), (1700, 1950), (2500, 2620)]

tree = pj.read_tree(pj.example_path("primates.nwk"))
conserved = np.zeros(N_SITES, bool)
for first, last in PLANTED:
    conserved[first:last] = True
truth = pj.Model(pj.HKY(kappa=4.0, frequencies=[0.3, 0.2, 0.2, 0.3]))
fast, slow = (
    pj.simulate(tree, truth, N_SITES, seed=seed, lengths=tree.lengths * rate).alignment.to_dict()
    for seed, rate in enumerate([1.0, 0.25])
)
alignment = pj.Alignment(
    {name: "".join(np.where(conserved, list(slow[name]), list(fast[name]))) for name in fast}
)

likelihood = pj.Likelihood(alignment, tree)
substitution, rebuild = pj.unconstrain(pj.Model(pj.HKY()))
free: dict[str, Any] = {
    "model": substitution,
    "rates": jnp.log(jnp.array([1.5, 0.7])),
    "switch": jnp.array([-2.0, -2.0]),
}
optimiser = optax.adam(0.1)


def phylo_hmm(free: dict[str, Any], likelihood: pj.Likelihood) -> tuple[pj.dp.HMM, jax.Array]:
    """The chain of states, and the log-likelihood of each site in each state."""
    enter, leave = jax.nn.sigmoid(free["switch"])
    hmm = pj.dp.HMM(
        start={"neutral": leave / (enter + leave), "conserved": enter / (enter + leave)},
        transitions=[[1 - enter, enter], [leave, 1 - leave]],
        states=STATES,
    )

    def sites(rate: jax.Array) -> jax.Array:
        return likelihood.sites(rebuild(free["model"]), tree.lengths * rate)

    return hmm, jax.vmap(sites, out_axes=1)(jnp.exp(free["rates"]))


def loss(free: dict[str, Any], likelihood: pj.Likelihood) -> jax.Array:
    hmm, emissions = phylo_hmm(free, likelihood)
    return -hmm.log_likelihood(log_emissions=emissions)


@jax.jit
def step(free: Any, state: Any, likelihood: pj.Likelihood) -> tuple[Any, Any, jax.Array]:
    value, gradient = jax.value_and_grad(loss)(free, likelihood)
    updates, state = optimiser.update(gradient, state)
    return optax.apply_updates(free, updates), state, value


state = optimiser.init(free)
for count in range(STEPS + 1):
    free, state, value = step(free, state, likelihood)
    if count % 50 == 0:
        print(f"step {count:3}: log-likelihood {-value:.2f}")

hmm, emissions = jax.jit(phylo_hmm)(free, likelihood)
print(rebuild(free["model"]).substitution)
for k, name in enumerate(STATES):
    rate, length = np.exp(free["rates"][k]), 1 / (1 - hmm.transitions[k, k])
    print(f"{name}: rate {rate:.2f}, in stretches of {length:.0f} sites on average")

inferred = np.asarray(hmm.viterbi(log_emissions=emissions).states) == STATES.index("conserved")
edges = np.flatnonzero(np.diff(inferred, prepend=False, append=False)).reshape(-1, 2)
print("planted:", *(f"{first + 1}-{last}" for first, last in PLANTED))
print("found:  ", *(f"{first + 1}-{last}" for first, last in edges))
print(f"{(inferred == conserved).mean():.1%} of the sites are in the right state.")
