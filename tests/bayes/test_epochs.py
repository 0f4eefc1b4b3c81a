"""Priors whose rates jump between epochs are sampled exactly."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpy.testing import assert_allclose
from numpyro.distributions import LogNormal
from numpyro.distributions.transforms import biject_to
from numpyro.infer import MCMC, NUTS, init_to_value
from scipy import stats

import phylojax as pj
from phylojax import bayes

TREE = pj.parse_newick("(((a,b),c),(d,e));")
DATES = {"a": 0, "b": -0.5, "c": (-1.5, -1), "d": -0.8, "e": -2.3}
DATED = bayes.TimeTree(TREE, DATES, [bayes.Calibration(["a", "c"], age=(1.1, 3.7))])
CHANGES = np.array([1.2, 2.4, 3.6])
PRIORS = {
    "skygrid": lambda: bayes.Skygrid(DATED, np.array([20, 0.2, 3, 1]), CHANGES),
    "skyline": lambda: bayes.BirthDeath(DATED, np.array([0.3, 4, 1, 2]), 0.7, 0.2, changes=CHANGES),
}


@pytest.mark.parametrize("kind", PRIORS)
@pytest.mark.quick("skygrid")
def test_the_warp_is_a_change_of_variables_under_which_nothing_jumps(kind):
    prior = PRIORS[kind]()
    transform = biject_to(prior.support)

    @jax.jit
    @jax.vmap
    def at(heights):
        free = transform.inv(heights)
        jacobian = jnp.linalg.slogdet(jax.jacobian(transform)(free)[DATED._free])[1]
        own = transform.log_abs_det_jacobian(free, heights)
        return transform(free), own, jacobian, prior.log_prob(heights)

    heights = np.tile([0, 0.5, 1.19, 0.8, 2.3, 1.2, 2.45, 2.35, 3.65], (2, 1))
    heights[:, 5] += -1e-9, 1e-9
    again, own, jacobian, density = at(heights)
    assert_allclose(again, heights, rtol=1e-12)
    assert_allclose(own, jacobian, rtol=1e-9)
    assert abs(density[0] - density[1]) > 2
    assert_allclose(*(density + own), atol=1e-5)


@pytest.mark.verify
def test_numpyros_nuts_gives_the_waiting_time_through_a_bottleneck():
    """The warp depends on a sampled size, so numpyro must apply each draw's own."""
    pair = bayes.TimeTree(pj.parse_newick("(a,b);"))

    def model():
        sizes = jnp.array([3, numpyro.sample("size", LogNormal(-2, 1.5))])
        numpyro.sample("heights", bayes.Skygrid(pair, sizes, [1.0], easing=1))

    kernel = NUTS(model, init_strategy=init_to_value(values={"heights": pair.start}))
    run = MCMC(kernel, num_warmup=500, num_samples=40_000, thinning=20, progress_bar=False)
    run.run(jax.random.key(0))
    size, root = run.get_samples()["size"], run.get_samples()["heights"][:, -1]
    waited = np.minimum(root, 1) / 3 + np.maximum(root - 1, 0) / size
    assert stats.kstest(waited, "expon").pvalue > 1e-3
    assert stats.kstest(np.log(size), "norm", (-2, 1.5)).pvalue > 1e-3
