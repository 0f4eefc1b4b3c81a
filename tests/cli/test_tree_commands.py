import json
import signal
import subprocess
import sys
import time

import dendropy
import numpy as np
import pytest

import phylojax as pj
from phylojax._cli.main import main

ALIGNMENT, TREE = (str(pj.example_path(f"primates.{kind}")) for kind in ("fasta", "nwk"))


def printed(capsys, *arguments):
    assert main([*map(str, arguments), "--json", "--quiet"]) == 0
    return json.loads(capsys.readouterr().out)


def test_search_adds_both_supports_and_writes_its_files(capsys, tmp_path):
    files = ["-o", tmp_path / "tree.nex", "--bootstrap-trees", tmp_path / "all.nwk"]
    options = ["--model", "GTR+G4", "--alrt", 200, "--bootstrap", 5, "--checkpoint", tmp_path / "c"]
    found = printed(capsys, "search", ALIGNMENT, *options, *files)
    assert found["log_likelihood"] > -5719.4149 - 0.1  # IQ-TREE 2.0.7
    assert found["support"] == ["sh_alrt", "bootstrap"]
    labels = pj.read_tree(tmp_path / "tree.nex").labels
    assert labels == pj.parse_newick(found["tree"]).labels
    assert "100/100" in labels
    assert len(pj.read_trees(tmp_path / "all.nwk")) == 5
    assert main(list(map(str, ["search", ALIGNMENT, *options, *files]))) == 2
    assert "Go on with --resume" in capsys.readouterr().err
    assert printed(capsys, "search", ALIGNMENT, *options, *files, "--resume") == found


@pytest.mark.slow
def test_fit_without_a_tree_searches_for_one(capsys):
    found = printed(capsys, "fit", ALIGNMENT, "--model", "K80+G4", "--standard-errors")
    assert pj.robinson_foulds(pj.parse_newick(found["tree"]), pj.read_tree(TREE)) == 0
    assert found["standard_errors"]["kappa"] > 0


def test_compare_prints_a_row_for_each_tree(capsys, tmp_path):
    tree = pj.read_tree(TREE)
    pj.write_tree(tree.rename({"Pan": "Pongo", "Pongo": "Pan"}), tmp_path / "other.nwk")
    given = ["--trees", TREE, tmp_path / "other.nwk", "--model", "K80", "--replicates", 200]
    best, other = printed(capsys, "compare", ALIGNMENT, *given)["trees"]
    assert best["au"] > 0.95 > 0.05 > other["au"]


@pytest.mark.slow
def test_sample_writes_what_tracer_and_figtree_open(capsys, tmp_path):
    options = [
        "--model",
        "K80",
        "--draws",
        20,
        "--warmup",
        30,
        "--coupled",
        2,
        "-o",
        tmp_path / "x",
    ]
    found = printed(capsys, "sample", ALIGNMENT, "--prior", "lengths=Exponential(10)", *options)
    assert {"taxa": ["M_mulatta", "Macaca_fuscata"], "frequency": 1} in found["splits"]
    log = np.genfromtxt(tmp_path / "x.log", names=True, skip_header=1)
    trees = dendropy.TreeList.get(path=tmp_path / "x.trees", schema="nexus")
    assert log.dtype.names == ("state", "posterior", "prior", "likelihood", "tree_length", "kappa")
    np.testing.assert_allclose([tree.length() for tree in trees], log["tree_length"])
    assert pj.read_tree(tmp_path / "x.consensus.nexus").newick() == found["tree"]
    assert len(pj.read_tree(tmp_path / "x.mcc.nexus").parents) == 21
    assert (tmp_path / "x.splits.tsv").read_text().startswith('"split"\t"frequency"')
    assert pj.bayes.TreePosterior.load(tmp_path / "x.npz").split_error == found["split_error"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["search", "--bootstrap", "0"], "--bootstrap must be a whole number"),
        (["search", "--bootstrap-trees", "x"], "needs --bootstrap"),
        (["search", "-o", "x", "--checkpoint", "x"], "name the same file"),
        (["fit", "--fix-lengths"], "need a tree"),
        (["sample", "--prior", "lengths=0.1"], "must be a distribution"),
        (["sample", "--stones", "4", "--coupled", "2"], "stones or coupled"),
        (["compare", "--trees", TREE], "two or more"),
    ],
)
def test_bad_flags_exit_with_one_message(capsys, arguments, message):
    assert main([arguments[0], ALIGNMENT, *arguments[1:]]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_ctrl_c_leaves_the_best_tree_so_far(tmp_path):
    files = ["--checkpoint", tmp_path / "c", "-o", tmp_path / "tree.nwk", "--json"]
    # A shell that runs the tests in the background has them ignore the signal.
    code = "import runpy, signal; signal.signal(signal.SIGINT, signal.default_int_handler); "
    code += "runpy.run_module('phylojax', run_name='__main__')"
    command = [sys.executable, "-c", code, "search", ALIGNMENT, "--effort", "1e6", *files]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        while not (tmp_path / "c").exists() and process.poll() is None:
            time.sleep(0.2)
        process.send_signal(signal.SIGINT)
        found = json.loads(process.communicate()[0])
    assert (process.returncode, found["converged"]) == (130, False)
    assert pj.robinson_foulds(pj.read_tree(tmp_path / "tree.nwk"), pj.read_tree(TREE)) == 0
