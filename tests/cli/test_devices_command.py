import json
import os
import subprocess
import sys

import jax
import pytest

import phylojax as pj
from phylojax._analysis import engine_ranking
from phylojax._cli import devices
from phylojax._cli.main import main

ALIGNMENT, TREE = (str(pj.example_path(f"primates.{kind}")) for kind in ("fasta", "nwk"))


def test_the_ranking_has_the_engines_their_memory_and_the_instructions(capsys):
    assert main(["devices", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert {x["engine"] for x in found["ranking"]} - {"cuda"} == {"native", "jax"}
    assert found["ranking"] == sorted(found["ranking"], key=lambda x: x["seconds"])
    assert list(found["ranking"][0]["memory"].values()) == sorted(
        found["ranking"][0]["memory"].values()
    )
    assert main(["devices", ALIGNMENT, "--tree", TREE]) == 0
    assert f"Vector instructions: {found['instructions']}" in capsys.readouterr().out


def test_an_engine_that_disagrees_is_left_out(primates, monkeypatch):
    right = engine_ranking._value_and_gradient

    def wrong(arguments, likelihood):
        value, gradient = right(arguments, likelihood)
        return value, gradient * (1.0001 if likelihood.engine == "native" else 1)

    monkeypatch.setattr(engine_ranking, "_value_and_gradient", wrong)
    with pytest.warns(RuntimeWarning, match="native engine .* left out: Its numbers differ"):
        assert {x.engine for x in pj.rank_engines(*primates)} - {"cuda"} == {"jax"}


def test_beside_an_accelerator_a_long_command_uses_the_winner(monkeypatch, capsys):
    ranking = [pj.Timing(name, jax.devices()[0], 1, None) for name in ("jax", "native")]
    monkeypatch.setattr(devices, "rank_engines", lambda *_, **__: ranking)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    try:
        assert main(["fit", ALIGNMENT, "--tree", TREE, "--model", "JC", "--json"]) == 0
    finally:
        jax.config.update("jax_default_device", None)
    assert json.loads(capsys.readouterr().out)["engine"] == "jax"


@pytest.mark.slow
def test_a_second_run_finds_its_compiled_code(tmp_path):
    environment = os.environ | {"PHYLOJAX_CACHE": str(tmp_path), "JAX_LOG_COMPILES": "1"}
    command = [sys.executable, "-m", "phylojax", "fit", ALIGNMENT, "--tree", TREE, "-q"]
    runs = [subprocess.run(command, env=environment, capture_output=True, text=True) for _ in "12"]
    assert runs[0].stdout == runs[1].stdout != ""
    assert ["cache hit" in run.stderr for run in runs] == [False, True]
