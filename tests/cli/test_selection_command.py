import csv
import json

import numpy as np
import pytest
from scipy import stats

import phylojax as pj
from phylojax._analysis.selection import run
from phylojax._cli.main import main

ALIGNMENT, TREE = (str(pj.example_path(f"lysozyme.{kind}")) for kind in ("fasta", "nwk"))


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.slow
def test_every_site_has_a_row_even_one_of_gaps(tmp_path, capsys):
    sequences = pj.read_alignment(ALIGNMENT).to_dict()
    (gene := tmp_path / "gene.fa").write_text(
        "".join(f">{k}\n---{x}\n" for k, x in sequences.items())
    )
    files = [
        "-o",
        f"{tmp_path}/sites.csv",
        "--save",
        f"{tmp_path}/all.json",
        "--plot",
        f"{tmp_path}/a.png",
    ]
    assert main(["selection", str(gene), "--tree", TREE, "--test", "fel", "--json", *files]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result == json.loads((tmp_path / "all.json").read_text())
    assert [row["site"] for row in result["sites"]] == list(range(1, 132))
    assert (result["sites"][0]["p_value"], result["sites"][0]["beta"]) == (1, None)
    written = [float(row["p_value"]) for row in rows_of(tmp_path / "sites.csv")]
    assert written == [row["p_value"] for row in result["sites"]]
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:(absent|constant) was not tested")
def test_several_genes_are_corrected_and_a_bad_one_stops_no_other(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    whole = pj.read_alignment(ALIGNMENT, "codon")
    pj.write_alignment(whole, "=whole.fasta")
    pj.write_alignment(whole.select(whole.names[1:]), "fewer.fasta.gz")
    pj.write_alignment(whole.select(sites=[0]), "constant.fasta")
    genes = ["=whole.fasta", "constant.fasta", "absent.fasta", "fewer.fasta.gz"]
    command = [
        "selection",
        *genes,
        "--tree",
        TREE,
        "--test",
        "M1a-M2a",
        "--json",
        "-o",
        "sites.csv",
    ]
    command += ["--output-genes", "genes.csv", "--plot", "sites.pdf"]
    assert main(command) == 0
    result = json.loads(capsys.readouterr().out)
    assert [x["gene"] for x in result["genes"]] == ["=whole", "fewer"]
    assert sorted(result["failures"]) == ["absent", "constant"]
    p_values, q_values = ([x[name] for x in result["genes"]] for name in ("p_value", "q_value"))
    np.testing.assert_allclose(q_values, stats.false_discovery_control(p_values))
    assert [row["gene"] for row in rows_of(tmp_path / "genes.csv")] == ["'=whole", "fewer"]
    assert len(rows_of(tmp_path / "sites.csv")) == 2 * whole.n_sites

    monkeypatch.setattr(run, "_findings", None)  # so all must come from the checkpoint
    assert main([*command, "--resume"]) == 0
    assert json.loads(capsys.readouterr().out) == result
    assert main([*command, "--resume", "--test", "M7-M8"]) == 2
    assert main([*command, "--resume", "--genetic-code", "4"]) == 2


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ([], "needs a --tree"),
        (["--tree", TREE, "--tree", TREE], "Give one --tree"),
        ([ALIGNMENT, "--tree", TREE], "only once"),
        (["--tree", TREE, "--plot", "sites.doc"], "must end in .pdf"),
    ],
)
def test_mistakes_get_a_message(more, message, capsys):
    assert main(["selection", ALIGNMENT, *more, "--test", "FEL"]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.slow
def test_expcm_is_fitted_by_name(tmp_path, capsys):
    gene = pj.read_alignment(ALIGNMENT, "codon").select(sites=slice(10, 25))
    pj.write_alignment(gene, tmp_path / "gene.fa")
    acids = pj.Alignment({"a": "A"}, "protein").alphabet.states
    rows = np.column_stack([np.arange(1, 16), np.random.default_rng(0).dirichlet([3] * 20, 15)])
    np.savetxt(
        table := tmp_path / "p.csv",
        rows,
        delimiter=",",
        header=",".join(["site", *acids]),
        comments="",
    )
    command = ["fit", str(tmp_path / "gene.fa"), "--tree", TREE, "--model", "ExpCM", "--json"]
    assert main(command) == 2
    assert "--preferences FILE" in capsys.readouterr().err
    assert main([*command, "--preferences", str(table), "--save", str(tmp_path / "fit.json")]) == 0
    printed, saved = json.loads(capsys.readouterr().out), pj.FitResult.load(tmp_path / "fit.json")
    assert saved.fixed == ["preferences"]
    found = [saved.parameters[x] for x in ("kappa", "omega", "nucleotide_frequencies", "beta")]
    expected = pj.log_likelihood(gene, saved.tree, pj.ExpCM(rows[:, 1:], *found))
    assert (printed["model"], printed["log_likelihood"]) == ("ExpCM", pytest.approx(expected))
