"""Installs as users do. These download packages, so `make test` leaves them out."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from phylojax._cli import flags

pytestmark = pytest.mark.install

ROOT = Path(__file__).parents[1]
BEST = -5708.922377  # PAML 4.9j's baseml, for GTR+FO+G4 on the primates


# What each command is given beside the alignment, and something that it must print.
COMMANDS = {
    "search": ("--model JC --effort 0", "log_likelihood"),
    "compare": ("--model JC --trees a.nwk b.nwk --replicates 100", "trees"),
    "selection": ("--test FEL --tree lysozyme.nwk", "p_value"),
    "sample": ("--model JC --draws 10 --warmup 20 --coupled 1", "splits"),
    "date": ("--model JC --tree a.nwk --clade-age root=60:90 --draws 9 --warmup 20", "root_date"),
    "place": ("--model JC --tree a.nwk --queries read.fastq", "placements"),
    "devices": ("--model JC --tree a.nwk", "ranking"),
}
SET_UP = """
import phylojax as pj
path = pj.example_path("primates.fasta")
alignment, tree = pj.read_alignment(path), pj.read_tree(path.with_suffix(".nwk"))
pj.write_tree(tree, "a.nwk")
pj.write_tree(tree.rename({"Pan": "Gorilla", "Gorilla": "Pan"}), "b.nwk")
pj.write_tree(pj.read_tree(pj.example_path("lysozyme.nwk")), "lysozyme.nwk")
with open("read.fastq", "w") as file:
    print("@read", alignment.to_dict()["Pan"][:100], "+", "I" * 100, sep="\\n", file=file)
assert pj.dp.Scoring.blosum62().matrix.max() == 11 and pj.Empirical("LG").frequencies.size == 20
try:
    pj.plot.tree(tree)
except ImportError as error:
    assert "pip install matplotlib" in str(error)
    print(path)
"""


@pytest.fixture(scope="module")
def archives(tmp_path_factory):
    """The wheel is built from the source archive."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True)
    return folder


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return str(tmp_path_factory.mktemp("compiled"))


def installed(folder, requirement, **variables):
    """What runs a command on the primates, in a new environment outside the checkout."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(program, *arguments):
        command = [folder / "env/bin" / program, *arguments]
        done = subprocess.run(
            command, cwd=folder, env=environment | variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done

    def command(name, given):
        data = alignment.with_stem("lysozyme") if name == "selection" else alignment
        done = run("phylojax", name, data, *given.split(), "--json")
        return json.loads(done.stdout), done.stderr

    subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
    run("pip", "install", "--no-compile", requirement)
    alignment = Path(run("python", "-c", SET_UP).stdout.strip())
    assert alignment.is_relative_to(folder)
    return command


def fitted(command):
    result, messages = command("fit", "--tree a.nwk --model GTR+FO+G4")
    assert abs(result["log_likelihood"] - BEST) < 1e-4
    return result["engine"], messages


@pytest.mark.parametrize(
    "source", ["*.whl", *(pytest.param(x, marks=pytest.mark.verify) for x in ("*.tar.gz", "git"))]
)
def test_an_install_runs_every_command_natively(source, archives, cache, tmp_path):
    requirement = next(archives.glob(source), f"git+{ROOT.as_uri()}")
    assert (source == "git") == isinstance(requirement, str)
    command = installed(tmp_path, requirement, PHYLOJAX_CACHE=cache)
    assert fitted(command)[0] == "native"
    assert {"fit", *COMMANDS} == set(flags.COMMANDS)
    for name, (given, key) in COMMANDS.items():
        assert command(name, given)[0][key], name


def test_without_a_compiler_the_jax_engine_gives_the_same_numbers(tmp_path):
    compilers = dict.fromkeys(["CC", "CXX"], str(tmp_path / "no-compiler"))
    engine, messages = fitted(installed(tmp_path, f"git+{ROOT.as_uri()}", **compilers))
    assert engine == "jax"
    assert messages.count("slower JAX engine") == 1
