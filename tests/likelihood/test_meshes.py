import json
import socket
import subprocess
import sys
from pathlib import Path

import jax
import pytest
from numpy.testing import assert_allclose

import phylojax as pj

pytestmark = pytest.mark.usefixtures("on_a_cpu")

PROGRAM = Path(__file__).parents[1] / "support/on_a_mesh.py"


@pytest.fixture
def start():
    started = []

    def one(*arguments):
        command = [sys.executable, PROGRAM, *map(str, arguments)]
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
        return started[-1]

    yield one
    for process in started:
        process.kill()


def free_port():
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        return spare.getsockname()[1]


def result_of(process):
    printed = process.communicate(timeout=900)[0]
    assert process.returncode == 0
    return json.loads(next(line for line in printed.splitlines() if line.startswith("{")))


@pytest.fixture(scope="module")
def alone():
    return result_of(
        subprocess.Popen([sys.executable, PROGRAM, "{}"], stdout=subprocess.PIPE, text=True)
    )


def assert_same(found, alone):
    for engine in "native", "jax":
        assert_allclose(found[engine]["numbers"], alone[engine]["numbers"], rtol=1e-10)
        assert found[engine]["held"] < 0.6
    assert_allclose(found["fit"], -5708.922377, atol=1e-4)  # PAML 4.9j
    assert abs(found["kappa"][0] - alone["kappa"][0]) < 0.5 * alone["kappa"][1]


@pytest.mark.slow
def test_patterns_and_chains_on_several_devices(start, alone):
    assert_same(result_of(start('{"chains": 2, "patterns": 3}')), alone)


@pytest.mark.verify
def test_two_processes_each_keep_their_own_blocks_and_get_the_same_numbers(start, alone):
    port = free_port()
    first, second = map(result_of, [start('{"patterns": 2}', port, rank) for rank in (0, 1)])
    assert first == second
    assert_same(first, alone)


@pytest.mark.parametrize("killed", [0, 1])
@pytest.mark.slow
def test_when_one_process_is_killed_the_other_ends_with_an_error(start, killed):
    port = free_port()
    pair = [start("endless", port, rank) for rank in (0, 1)]
    assert any(line.startswith("-") for line in pair[killed].stdout)
    pair[killed].kill()
    pair[1 - killed].communicate(timeout=300)
    assert pair[1 - killed].returncode != 0


def test_a_mesh_with_other_axes_is_explained(primates):
    with pytest.raises(pj.InputError, match="axes 'patterns' and 'chains'"):
        pj.Likelihood(*primates, mesh=jax.make_mesh((1,), ("x",)))
