import json
import os
import re
from pathlib import Path

# SciPy's exponential of a small matrix takes 100 times as long on threads that wait for a core.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import jax
import pytest

import phylojax as pj

jax.config.update("jax_numpy_rank_promotion", "raise")


os.environ["PHYLOJAX_CACHE"] = ""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        quick = item.get_closest_marker("quick")
        if quick and not re.match(quick.args[0], item.callspec.id):
            item.add_marker(pytest.mark.slow)
        long = item.get_closest_marker("long")
        if long and re.match(long.args[0], item.callspec.id):
            item.add_marker(pytest.mark.verify)


@pytest.fixture(params=os.environ.get("PHYLOJAX_TEST_ENGINES", "native jax").split())
def engine(request):
    return request.param


@pytest.fixture(scope="session")
def on_a_cpu():
    if jax.default_backend() != "cpu":
        pytest.skip("it needs the native engine, and so JAX_PLATFORMS=cpu")


@pytest.fixture(scope="session")
def large_data():
    folder = os.environ.get("PHYLOJAX_TEST_DATA")
    if not folder:
        pytest.skip("PHYLOJAX_TEST_DATA does not name a folder with data/, inputs/ and reference/")
    return Path(folder)


@pytest.fixture(scope="session")
def primates():
    alignment = pj.read_alignment(pj.example_path("primates.fasta"))
    return alignment, pj.read_tree(pj.example_path("primates.nwk"))


@pytest.fixture(autouse=True, scope="module")
def _forget_compiled_code():
    """Each compiled kernel is a memory mapping, and a process may have only so many."""
    yield
    jax.clear_caches()


@pytest.fixture(scope="session")
def lysozyme():
    """With the branch to the colobines marked, and what codeml finds."""
    alignment = pj.read_alignment(pj.example_path("lysozyme.fasta"), "codon")
    found = json.loads((Path(__file__).parent / "support/data/lysozyme.json").read_text())
    return alignment, pj.read_tree(pj.example_path("lysozyme.nwk")), found
