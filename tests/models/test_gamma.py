import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import phylojax as pj

from support import plain


@pytest.mark.parametrize("median", [False, True])
@pytest.mark.parametrize("categories", [1, 2, 4, 7, 32])
def test_rates_agree_with_scipy_over_the_whole_table(categories, median):
    shapes = np.geomspace(0.01, 1e8, 401)
    rates = jax.jit(jax.vmap(lambda a: pj.Gamma(a, categories, median=median).category_rates))(
        shapes
    )
    assert_allclose(rates, [plain.gamma_rates(a, categories, median) for a in shapes], rtol=1e-10)


def test_rates_are_those_in_yangs_paper():
    assert_allclose(pj.Gamma(0.5).category_rates, [0.0334, 0.2519, 0.8203, 2.8944], atol=5e-5)


def rates(shape):
    return pj.Gamma(shape).category_rates


@pytest.mark.parametrize("shape", [0.02, 0.3, 1.0, 10.0, 500.0])
def test_first_and_second_derivatives_agree_with_scipys_differences(shape):
    def expected(a):
        return plain.slope(lambda x: plain.gamma_rates(x, 4), a, 1, 1e-4 * shape)

    assert_allclose(jax.jacrev(rates)(shape), expected(shape), rtol=1e-7, atol=1e-9 / shape)
    second = plain.slope(expected, shape, 1, 1e-3 * shape)
    assert_allclose(jax.hessian(rates)(shape), second, rtol=1e-5, atol=1e-6 / shape**2)


def test_beyond_the_table_rates_stay_at_their_limits():
    assert_allclose(rates(1e-8), [0, 0, 0, 4], atol=1e-11)
    assert_allclose(rates(1e100), plain.gamma_rates(1e8, 4), rtol=1e-10)
    for shape in (1e-8, 1e100):
        assert not jax.jacrev(rates)(shape).any()
        assert not jax.hessian(rates)(shape).any()
