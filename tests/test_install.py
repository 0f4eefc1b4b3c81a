"""Installs as users do. These download packages, so only `make test-install` runs them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.install

ROOT = Path(__file__).parents[1]
BEST = -5708.922377  # PAML 4.9j's baseml, for GTR+FO+G4 on the primates


def install_and_fit(folder, requirement, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(program, *arguments):
        command = [folder / "env/bin" / program, *arguments]
        done = subprocess.run(
            command, cwd=folder, env=environment | variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done

    subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
    run("pip", "install", "--no-compile", requirement)
    program = "import phylojax; print(phylojax.example_path('primates.fasta'))"
    alignment = Path(run("python", "-c", program).stdout.strip())
    assert alignment.is_relative_to(folder)
    done = run(
        "phylojax",
        "fit",
        alignment,
        "--tree",
        alignment.with_suffix(".nwk"),
        "--model",
        "GTR+FO+G4",
        "--json",
    )
    result = json.loads(done.stdout)
    assert abs(result["log_likelihood"] - BEST) < 1e-4
    return result["engine"], done.stderr


def test_a_wheel_built_from_the_source_archive_runs_natively(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--outdir", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    assert install_and_fit(tmp_path, wheel)[0] == "native"


def test_a_git_url_runs_natively(tmp_path):
    assert install_and_fit(tmp_path, f"git+{ROOT.as_uri()}")[0] == "native"


def test_without_a_compiler_the_jax_engine_gives_the_same_numbers(tmp_path):
    compilers = dict.fromkeys(["CC", "CXX"], str(tmp_path / "no-compiler"))
    engine, messages = install_and_fit(tmp_path, f"git+{ROOT.as_uri()}", **compilers)
    assert engine == "jax"
    assert messages.count("slower JAX engine") == 1
