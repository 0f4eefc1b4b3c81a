"""The CUDA engine: on a GPU if there is one, and otherwise its per-thread source on the host."""

import shutil
import subprocess
from pathlib import Path

import jax
import jaxlib
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose

import phylojax as pj
from phylojax._engine import pruning
from phylojax._engine.contract import Parameters
from phylojax._engine.cuda import engine as cuda
from phylojax._engine.patterns import compress
from phylojax._engine.plan import make_plan
from phylojax._engine.registry import choose_setup
from phylojax._util import hardware

from support import plain
from support.extremes import Extreme, assert_exact
from support.problems import assert_gradient_is_right, random_problem, random_tree

SOURCES, HEADERS = Path(cuda.__file__).parent, Path(jaxlib.__file__).parent / "include"
FLAGS = ["-std=c++17", "-O2", "-shared", "-isystem", HEADERS, "-I", SOURCES]


@pytest.fixture(scope="module")
def as_on_a_gpu():
    """Wide batches of tiles, powers by doubling, and the members of a vmap side by side."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hardware, "platform", lambda: "gpu")
        yield


@pytest.fixture(scope="module")
def kernels(tmp_path_factory, as_on_a_gpu):
    with pytest.MonkeyPatch.context() as patch:
        if jax.default_backend() == "cpu":
            path, source = (
                tmp_path_factory.mktemp("cuda") / "host.so",
                Path(__file__).with_name("on_host.cpp"),
            )
            subprocess.run(["g++", *FLAGS, "-fPIC", source, "-o", path], check=True)
            cuda.register(str(path), "cpu")
            assert "runs on a GPU" in cuda.load("cpu")
            patch.setattr(cuda, "load", lambda platform: "")
        yield


def test_it_is_chosen_on_a_gpu_unless_it_was_not_built(kernels, primates, monkeypatch):
    assert pj.Likelihood(*primates).engine == "cuda"
    monkeypatch.setattr(cuda, "load", lambda platform: "it was not built")
    assert pj.Likelihood(*primates).engine == "jax"
    with pytest.raises(pj.InputError, match="cuda engine is not available: it was not built"):
        pj.Likelihood(*primates, engine="cuda")


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not installed")
@pytest.mark.slow
def test_the_kernels_compile_for_a_gpu(tmp_path):
    command = ["nvcc", *FLAGS, "-Xcompiler=-fPIC", "-arch=sm_80", SOURCES / "device.cu"]
    subprocess.run([*command, "-o", tmp_path / "kernel.so"], check=True)
    assert b"phylojax_walk" in (tmp_path / "kernel.so").read_bytes()


@pytest.mark.parametrize(
    ("states", "sites", "dtype", "tolerance"),
    [
        (4, 700, "float64", 1e-10),
        (3, 50, "float64", 1e-10),
        (20, 40, "float64", 1e-10),
        (4, 60, "float32", 1e-6),
    ],
)
@pytest.mark.quick("4-700")
def test_values_and_gradients_are_those_of_plain_pruning(kernels, states, sites, dtype, tolerance):
    problem = random_problem(0, tips=11, sites=sites, states=states, polytomies=True)
    likelihood = pj.Likelihood(problem.alignment, problem.tree, engine="cuda", dtype=dtype)
    assert_allclose(
        problem.sites(problem.x, likelihood), problem.expected_sites(problem.x), tolerance
    )
    direction = problem.x * np.random.default_rng(0).normal(size=len(problem.x))
    gradient = jax.jit(jax.grad(problem.score))(problem.x, likelihood)
    expected = plain.slope(problem.expected, problem.x, direction)
    assert_allclose(gradient @ direction, expected, rtol=100 * max(tolerance, 1e-9))


@pytest.mark.slow
def test_states_that_underflow_are_not_lost(kernels):
    assert_exact(Extreme(0, "ladder", "stiff", 200, 4), ["cuda"], draws=4)


@pytest.mark.parametrize("states", [61, 131])
@pytest.mark.slow
def test_rows_too_long_for_one_task_are_shared_among_several(kernels, states):
    rng = np.random.default_rng(0)
    patterns, _ = compress([rng.integers(states, size=(5, 45))], np.eye(states, dtype=bool))
    parents = random_tree(rng, 5).parents
    parameters = Parameters(
        rates=rng.gamma(2, 1 / states, (1, 1, 1, states, states)),
        times=rng.exponential(0.5, (1, len(parents), 2)),
        root=rng.random((1, 2, states)),
        invariant=rng.random((1, states)),
    )
    score = jax.jit(jax.value_and_grad(pruning.log_likelihood, 1))
    weights = rng.random(len(patterns.constant))
    found, expected = (
        ravel_pytree(score(make_plan(patterns, parents, choose_setup(x)), parameters, weights))[0]
        for x in ("cuda", "jax")
    )
    assert_allclose(found, expected, rtol=1e-9, atol=1e-11)


@pytest.mark.slow
def test_partitions_and_chains_are_in_one_launch(kernels, primates):
    alignment, tree = primates
    parts = pj.codon_positions(897) | {"last": pj.Part([897])}
    models = {name: pj.Model(pj.HKY(k + 2.0), pj.Gamma(0.5)) for k, name in enumerate(parts)}
    model = pj.Partitioned(models, [1, 2, 3, 4])
    likelihood = pj.Likelihood(alignment, tree, partitions=parts, engine="cuda")
    expected = pj.log_likelihood(alignment, tree, model, partitions=parts, engine="jax")
    assert_allclose(likelihood(model, tree.lengths), expected, rtol=1e-12)
    assert_gradient_is_right(likelihood, model, tree.lengths)


@pytest.mark.slow
def test_a_tree_that_is_not_known_until_run_time_and_second_derivatives(kernels):
    problem = random_problem(1, polytomies=True)
    likelihood = problem.likelihood("cuda")
    dense = jax.jit(
        jax.value_and_grad(lambda x, tree: problem.score(x, likelihood.with_tree(tree)))
    )
    value, gradient = dense(problem.x, problem.tree)
    assert_allclose(value, problem.expected(problem.x), rtol=1e-11)
    slopes = jax.jit(jax.grad(problem.score))
    assert_allclose(gradient, slopes(problem.x, likelihood), rtol=1e-9)
    curvature = jax.jvp(lambda x: slopes(x, likelihood), (problem.x,), (problem.x,))[1]
    expected = plain.slope(lambda x: slopes(x, likelihood), problem.x, problem.x)
    assert_allclose(curvature, expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_the_jax_engine_lowers_for_accelerators(as_on_a_gpu, platform, dtype):
    problem = random_problem(0)
    likelihood = pj.Likelihood(problem.alignment, problem.tree, engine="jax", dtype=dtype)
    for function in problem.score, jax.value_and_grad(problem.score):
        exported = jax.export.export(jax.jit(function), platforms=[platform])(problem.x, likelihood)
        assert exported.platforms == (platform,)
        assert "custom_call" not in exported.mlir_module()
