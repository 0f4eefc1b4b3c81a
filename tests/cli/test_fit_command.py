import json
import subprocess
import sys

import pytest

import phylojax as pj
from phylojax._cli import fit
from phylojax._cli.main import main

ALIGNMENT, TREE = (str(pj.example_path(f"primates.{kind}")) for kind in ("fasta", "nwk"))


def test_json_is_one_object_and_the_tree_is_written(tmp_path):
    options = ["--tree", TREE, "--model", "GTR+FO+G4", "--json", "--output", tmp_path / "out.nwk"]
    done = subprocess.run(
        [sys.executable, "-m", "phylojax", "fit", ALIGNMENT, *options],
        capture_output=True,
        text=True,
        check=True,
    )
    result = json.loads(done.stdout)
    assert abs(result["log_likelihood"] - -5708.922377) < 1e-3  # PAML 4.9j
    assert (result["converged"], result["engine"], result["model"]) == (True, "native", "GTR+FO+G4")
    assert (tmp_path / "out.nwk").read_text() == result["tree"] + "\n"
    assert "Fitting" in done.stderr
    assert "" not in done.stderr.splitlines()  # as a carriage return would make


def test_the_summary_ends_with_the_tree(capsys):
    assert main(["fit", ALIGNMENT, "--tree", TREE, "--quiet", "--fix-lengths"]) == 0
    printed = capsys.readouterr()
    assert printed.out.startswith("GTR+F+G4 on 12 taxa")
    assert printed.out.splitlines()[-1] == pj.read_tree(TREE).newick()
    assert not printed.err


@pytest.mark.parametrize("command", [["fit"], ["search", "--effort", "0"]], ids=lambda x: x[0])
def test_only_a_terminal_is_told_where_the_tree_went(command, tmp_path, capsys, monkeypatch):
    def last_line(*more):
        assert main([*command, ALIGNMENT, "--tree", TREE, "--model", "JC", "-q", *more]) == 0
        return capsys.readouterr().out.splitlines()[-1]

    piped, shown = tmp_path / "piped.nwk", tmp_path / "shown.nwk"
    assert last_line("-o", str(piped)) == piped.read_text().strip()
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert last_line("-o", str(shown)) == f"The tree was written to {shown}."
    assert last_line() == shown.read_text().strip()


def test_a_terminal_gets_the_tree_that_could_not_be_written(tmp_path, capsys, monkeypatch):
    def fail(*_, **__):
        raise pj.InputError("The disk is full.")

    (old := tmp_path / "old.nwk").write_text("(a,b,c);")
    monkeypatch.setattr(fit, "write_trees", fail)
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    options = ["--tree", TREE, "--model", "JC", "-q", "-o", str(old), "--overwrite"]
    assert main(["fit", ALIGNMENT, *options]) == 2
    assert capsys.readouterr().out.endswith(";\n")


def test_a_standard_error_that_does_not_exist_is_null(tmp_path, capsys):
    (tmp_path / "a").write_text(">a\nACGTAC\n>b\nACGTAC\n>c\nACGTAA\n")
    (tmp_path / "t").write_text("(a,b,c);")
    main(
        [
            "fit",
            f"{tmp_path}/a",
            "--tree",
            f"{tmp_path}/t",
            "--model",
            "JC",
            "--json",
            "--standard-errors",
        ]
    )
    first, second, third = json.loads(capsys.readouterr().out)["standard_errors"]["lengths"]
    assert (first, second) == (None, None)
    assert third == pytest.approx((5 / 216) ** 0.5 / (1 - 2 / 9), rel=1e-2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([ALIGNMENT, "--foreground", "Pan"], "--tree"),
        (["missing.fa", "--tree", TREE], "missing.fa"),
        ([TREE, "--tree", TREE], "This is a tree"),
        ([ALIGNMENT, "--tree", ALIGNMENT], "This is an alignment"),
        ([ALIGNMENT, "--tree", TREE, "--model", "GTX"], "Did you mean 'GTR'"),
        ([ALIGNMENT, "--tree", TREE, "--alphabet", "protein", "--model", "HKY"], "4 states"),
        ([ALIGNMENT, "--tree", TREE, "--output", TREE], "exists"),
    ],
)
def test_bad_input_exits_2_with_one_message(capsys, arguments, message):
    assert main(["fit", *arguments]) == 2
    printed = capsys.readouterr()
    assert not printed.out
    assert printed.err.count("\n") == 1
    assert message in printed.err


def fitted(capsys, *arguments):
    assert main(["fit", *map(str, arguments), "--json", "--quiet"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_partition_file_gives_each_part_its_kind_of_data_and_model(tmp_path, capsys):
    files = {
        "a.fa": ">a\nACGTACGTAAEF01\n>b\nACGAACGTACLF11\n>c\nATGTACCTAAEW10\n",
        "t.nwk": "(a,b,c);",
        "p.txt": "DNA, gene = 1-10\nWAG, protein = 11-12\nBIN, shape = 13-14\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    given = tmp_path / "a.fa", "--tree", tmp_path / "t.nwk", "--partitions", tmp_path / "p.txt"
    found = fitted(capsys, *given, "--model", "GTR+FQ", "--branch-lengths", "separate")
    assert found["model"] == {"gene": "SYM", "protein": "WAG", "shape": "GTR2+FO+G4"}
    assert list(found["trees"]) == ["gene", "protein", "shape"]


def test_a_codon_model_implies_codons_and_the_foreground_is_named(capsys):
    given = pj.example_path("lysozyme.fasta"), "--tree", pj.example_path("lysozyme.nwk")
    found = fitted(capsys, *given, "--model", "Branch", "--foreground", "Hsa_Human,Hla_gibbon")
    assert (found["tree"].count("#1"), len(found["parameters"]["omega"])) == (2, 2)
    found = fitted(
        capsys, *given, "--model", "K80", "--codon-positions", "12,3", "--shared", "kappa"
    )
    assert (list(found["model"]), set(found["parameters"])) == (
        ["pos12", "pos3"],
        {"kappa", "rates"},
    )


def test_other_formats_are_pruned_to_their_common_taxa_fitted_and_saved(tmp_path, primates, capsys):
    alignment, tree = primates
    data, given, out, saved = (str(tmp_path / x) for x in ("a.phy", "t.nex", "o.nex", "fit.json"))
    pj.write_alignment(alignment.select(alignment.names[1:]), data)
    pj.write_tree(tree.select(tree.names[1:]), given)
    command = ["fit", data, "--tree", given, "--model", "JC", "-o", out, "--save", saved]
    assert main(command) == 2
    assert "--prune" in capsys.readouterr().err
    assert main([*command, "--prune"]) == 0
    assert "Kept 10 taxa" in capsys.readouterr().err
    assert pj.read_tree(out).newick() == pj.FitResult.load(saved).tree.newick()
