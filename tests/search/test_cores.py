"""Searches on several threads, processes and machines, and within the memory."""

import functools
import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest

import phylojax as pj
from phylojax._data.partitioned_data import as_parts
from phylojax._engine.native import runner
from phylojax._search import iterated_search, support
from phylojax._search.problem import search_problem
from phylojax._util import hardware, workers

from support import jobs
from support.problems import random_tree

pytestmark = pytest.mark.usefixtures("on_a_cpu")


@pytest.fixture(autouse=True)
def _two_cores(monkeypatch):
    monkeypatch.setattr(hardware, "cores", lambda: 2)
    monkeypatch.setattr(workers, "_DELAY", 0)


def simulated(taxa, sites):
    tree = random_tree(np.random.default_rng(1), taxa)
    return pj.simulate(tree, pj.Model(pj.K80(3.0), pj.Gamma(0.5)), sites, seed=0).alignment


def in_two_processes(job, folder):
    """The results of a job here and in a worker. This process waits until the worker has begun."""
    own = functools.partial(jobs.once_a_worker_has_begun, os.getpid(), folder / "begun", job)
    with workers.Pool(2, workers.JobSize(0)) as pool:
        return sorted((x for _, x in pool.each([own, own])), key=lambda x: not x[0])


@pytest.mark.slow
def test_a_worker_finds_the_same_replicate(primates, tmp_path):
    problem = search_problem(as_parts(primates[0], None), None, "HKY+G4")
    fitted = iterated_search.begin(problem, problem.start).best
    job = functools.partial(support._replicate, problem, fitted, 0.1, [0, 0])
    (_, here), (is_here, there) = in_two_processes(job, tmp_path)
    assert not is_here
    assert here.newick() == there.newick()


def test_the_warnings_of_a_worker_arrive(tmp_path):
    with pytest.warns(RuntimeWarning, match="^[0-9]+$") as caught:
        in_two_processes(jobs.warn_of_the_process, tmp_path)
    assert len({str(x.message) for x in caught}) == 2


def test_the_job_of_a_worker_that_dies_is_done_again(tmp_path):
    found = in_two_processes(functools.partial(jobs.die_unless, os.getpid()), tmp_path)
    assert found == [(True, True)] * 2


@pytest.mark.slow
def test_neither_threads_nor_forgotten_partials_change_the_result(monkeypatch):
    alignment = simulated(40, 3000)
    one, two = (pj.search(alignment, "K80+G4", effort=0.05, threads=k) for k in (1, 2))
    monkeypatch.setattr(runner, "_OUTWARD_BYTES", 0)
    forgetful = pj.search(alignment, "K80+G4", effort=0.05, threads=1)
    assert one.tree.newick() == two.tree.newick() == forgetful.tree.newick()


@pytest.mark.slow
def test_a_large_search_starts_from_parsimony_and_beats_the_true_tree():
    true = random_tree(np.random.default_rng(0), 600)
    true, model = true.with_lengths(np.full(len(true.parents), 0.03)), pj.Model(pj.JC())
    alignment = pj.simulate(true, model, 400, seed=0).alignment
    found = pj.search(alignment, model, effort=0)
    assert found.log_likelihood > pj.fit(alignment, true, model).log_likelihood - 0.1
    assert pj.robinson_foulds(found.tree, true.unroot()) < 12


@pytest.mark.parametrize("model", ["JC+G4", "auto"])
def test_a_search_beyond_the_memory_is_refused_before_any_fit(model, monkeypatch):
    monkeypatch.setattr(hardware, "memory", lambda: workers.IDLE_BYTES + 2**20)
    monkeypatch.setattr("phylojax._fit.objective.Objective.__call__", None)
    with pytest.raises(pj.InputError, match=r"needs about 0\.5 GiB of memory"):
        pj.search(simulated(60, 3000), model)


@pytest.mark.slow
def test_a_model_that_a_script_defines_gives_the_same_replicates_on_any_cores(tmp_path):
    (tmp_path / "script.py").write_text("""
import phylojax as pj
from phylojax._util import hardware, workers
hardware.cores, workers._DELAY = lambda: 2, 0
class Own(pj.K80):
    pass
data, tree = pj.example_path("primates.fasta"), pj.example_path("primates.nwk")
given = pj.read_alignment(data), pj.read_tree(tree), pj.Model(Own(2.0), pj.Gamma())
one, two = (pj.bootstrap(*given, replicates=40, threads=k).trees for k in (1, 2))
print([x.newick() for x in one] == [x.newick() for x in two])
""")
    assert subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True) == "True\n"


def as_tasks_of_slurm(count, command, folder):
    with socket.socket() as spare:
        spare.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{spare.getsockname()[1]}"
    job = {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address}
    job |= {"SLURM_JOB_ID": "1", "SLURM_STEP_NODELIST": "localhost", "SLURM_NTASKS": str(count)}
    ranks = [{"SLURM_PROCID": str(k), "SLURM_LOCALID": "0"} for k in range(count)]
    options = {"cwd": folder, "stdout": subprocess.PIPE, "text": True}
    tasks = [subprocess.Popen(command, env=os.environ | job | x, **options) for x in ranks]
    try:
        printed = [x.communicate(timeout=200)[0].splitlines() for x in tasks]
    finally:
        for task in tasks:
            task.kill()
    assert [x.returncode for x in tasks] == [0] * count
    return [[json.loads(x) for x in lines if x.startswith("{")] for lines in printed]


@pytest.mark.slow
def test_two_machines_share_the_loci_and_the_first_writes_them(primates, tmp_path):
    genes = {f"{k}.fa": primates[0].select(sites=slice(k, None, 3)) for k in range(3)}
    for name, gene in genes.items():
        pj.write_alignment(gene, tmp_path / name)
    flags = ["--distributed", "--threads", "1", "--json", "--quiet", "-o", "all.nwk"]
    command = [sys.executable, "-m", "phylojax", "search", *genes, "--model=HKY", "--effort=0"]
    (first,), second = as_tasks_of_slurm(2, command + flags, tmp_path)
    alone = [pj.search(gene, "HKY", effort=0).log_likelihood for gene in genes.values()]
    assert [x["log_likelihood"] for x in first["loci"]] == pytest.approx(alone, abs=1e-6)
    assert (second, len(pj.read_trees(tmp_path / "all.nwk"))) == ([], 3)


@pytest.mark.slow
def test_two_machines_share_the_replicates_and_both_get_them(primates, tmp_path):
    program = """
import json, jax, phylojax as pj
jax.distributed.initialize()
data, tree = pj.example_path("primates.fasta"), pj.example_path("primates.nwk")
found = pj.bootstrap(
    pj.read_alignment(data), pj.read_tree(tree), "JC", replicates=9, distributed=True, threads=1
)
print(json.dumps({"trees": [x.newick() for x in found.trees]}))
"""
    first, second = as_tasks_of_slurm(2, [sys.executable, "-c", program], tmp_path)
    alone = pj.bootstrap(*primates, "JC", replicates=9, threads=1)
    assert first == second == [{"trees": [x.newick() for x in alone.trees]}]
