"""`phylojax search` with roots, support, many loci and the further files of a paper."""

import csv
import json
import shutil

import numpy as np
import pytest

import phylojax as pj
from phylojax._cli import search
from phylojax._cli.main import main
from phylojax._search import ultrafast

OUTGROUP = ["Lemur_catta", "Tarsius_syrichta"]
QUICK = ["--model", "HKY", "--effort", "0", "--json", "--quiet"]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(pj.example_path("primates.fasta"), "all.fasta")


def run(capsys, *arguments):
    assert main(["search", *arguments]) == 0
    return json.loads(capsys.readouterr().out)


def sides_of_the_root(tree):
    return [sorted(tree.clade(x)) for x in np.flatnonzero(tree.parents == len(tree.parents))]


@pytest.mark.slow
def test_one_command_gives_a_rooted_tree_with_support_and_the_files_of_a_paper(
    capsys, primates, tmp_path
):
    files = (
        "--plot a.svg --report a.txt --ancestral a.fa --site-rates a.csv --bootstrap-trees a.trees"
    )
    support = "--ufboot 100 --transfer --scf 10 --outgroup " + ",".join(OUTGROUP)
    result = run(capsys, "all.fasta", *QUICK, *files.split(), *support.split())
    tree = pj.parse_newick(result["tree"])
    assert OUTGROUP in sides_of_the_root(tree)
    assert result["support"] == ["ufboot", "transfer", "scf"]
    trees = [x.root_at_outgroup("Lemur_catta") for x in pj.read_trees("a.trees")]
    node = tree.common_ancestor(["Pan", "Gorilla"])
    share = pj.split_frequencies(trees)[frozenset(tree.clade(node))]
    assert float(tree.labels[node].split("/")[0]) == pytest.approx(100 * share)

    named, ancestors = pj.read_tree("a.fa.nwk"), pj.read_alignment("a.fa").to_dict()
    assert sorted(named.labels[12:]) == sorted(ancestors)
    macaques = ancestors[named.labels[named.common_ancestor(["Macaca_fuscata", "M_mulatta"])]]
    pairs = zip(
        macaques,
        *primates[0].select(["Macaca_fuscata", "M_mulatta"]).to_dict().values(),
        strict=True,
    )
    assert all(ancestor == a for ancestor, a, b in pairs if a == b != "-")
    rows = list(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    assert sum(float(row["log_likelihood"]) for row in rows) == pytest.approx(
        result["log_likelihood"]
    )
    report = " ".join((tmp_path / "a.txt").read_text().split())
    # The counts are IQ-TREE's.
    assert "sites 898 distinct patterns 413 constant sites 377 informative sites 367" in report
    assert "phylojax search all.fasta --model HKY" in report
    assert "ultrafast bootstrap (100 replicates" in report
    assert "ultrafast bootstrap / transfer bootstrap / site" in (tmp_path / "a.svg").read_text()


@pytest.mark.slow
def test_an_ultrafast_bootstrap_that_is_stopped_resumes_to_the_same_support(capsys, monkeypatch):
    command = ["all.fasta", *QUICK, "--ufboot", "200"]
    expected, end_round = run(capsys, *command), ultrafast._Walk.end_round

    def stop(_):
        monkeypatch.setattr(ultrafast._Walk, "end_round", end_round)
        raise KeyboardInterrupt

    monkeypatch.setattr(ultrafast._Walk, "end_round", stop)
    assert main(["search", *command, "-o", "a.nwk"]) == 130
    capsys.readouterr()
    assert run(capsys, *command, "-o", "a.nwk", "--resume")["tree"] == expected["tree"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:b has no tree")
def test_each_locus_gets_a_tree_and_a_bad_one_stops_no_other(
    capsys, primates, tmp_path, monkeypatch
):
    (tmp_path / "loci").mkdir()
    some = [name for name in primates[0].names if name != OUTGROUP[0]]
    genes = {
        "a": primates[0].select(sites=slice(450)),
        "c": primates[0].select(some, slice(450, None)),
    }
    for name, gene in genes.items():
        pj.write_alignment(gene, f"loci/{name}.fasta")
    (tmp_path / "loci/b.fasta").write_text(">x\nACGT\n>y\nAC\n")
    command = ["loci", *QUICK, "--outgroup", ",".join(OUTGROUP), "-o", "loci/genes.nwk"]
    result = run(capsys, *command)
    assert [(x["locus"], "error" in x) for x in result["loci"]] == [
        ("a", False),
        ("b", True),
        ("c", False),
    ]
    trees = pj.read_trees("loci/genes.nwk")
    assert [len(tree.names) for tree in trees] == [12, 11]
    assert OUTGROUP[1:] in sides_of_the_root(trees[1])
    alone = pj.search(genes["c"], "HKY", effort=0)
    assert result["loci"][2]["log_likelihood"] == pytest.approx(alone.log_likelihood)

    joined = run(
        capsys, "loci/a.fasta", "loci/c.fasta", "--concatenate", *QUICK, "--gcf", "loci/genes.nwk"
    )
    assert (list(joined["model"]), joined["support"]) == (["a", "c"], ["gcf"])
    monkeypatch.setattr(search, "search", None)  # so all must come from the checkpoint
    assert run(capsys, *command, "--resume") == result


@pytest.fixture
def folder(primates, tmp_path):
    (tmp_path / "loci").mkdir()
    for k, name in enumerate("ab"):
        pj.write_alignment(primates[0].select(sites=slice(k, None, 2)), f"loci/{name}.fasta")
    return tmp_path / "loci"


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("-o loci/a.fasta --overwrite", "is an input"),
        ("--outgroup Pan,Gorila", "Did you mean 'Gorilla'"),
        ("--constraint c.nwk", "Gorila"),
    ],
)
def test_mistakes_on_many_loci_are_refused(more, message, folder, capsys, tmp_path):
    (tmp_path / "c.nwk").write_text("((Pan,Gorila),Pongo,Hylobates);")
    assert main(["search", "loci", *more.split()]) == 2
    assert message in capsys.readouterr().err
    assert len(pj.read_alignment(folder / "a.fasta").names) == 12


@pytest.mark.slow
@pytest.mark.filterwarnings("always:.*no data")
def test_a_changed_locus_is_searched_again_and_a_changed_constraint_refused(
    folder, capsys, tmp_path
):
    (tmp_path / "c.nwk").write_text("((Pan,Gorilla),Pongo,Hylobates);")
    command = ["search", "loci", *QUICK, "--constraint", "c.nwk", "--checkpoint", "loci/kept"]
    before = run(capsys, *command[1:])["loci"]
    (folder / "b.fasta").write_text((folder / "b.fasta").read_text() + ">Empty\n" + "-" * 449)
    assert main([*command, "--resume"]) == 0
    printed = capsys.readouterr()
    assert "b: These sequences have no data" in printed.err
    after = json.loads(printed.out)["loci"]
    assert (after[0], "Empty" in after[1]["tree"]) == (before[0], True)
    (tmp_path / "c.nwk").write_text("((Pan,Pongo),Gorilla,Hylobates);")
    assert main([*command, "--resume"]) == 2
    assert "other data" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.filterwarnings("always:The outgroup")
def test_an_outgroup_that_is_no_clade_loses_no_result(capsys):
    assert main(["search", "all.fasta", *QUICK, "--outgroup", "Lemur_catta,Pan"]) == 0
    printed = capsys.readouterr()
    assert "no clade of the starting tree" in printed.err
    assert "no clade of the best tree" in printed.err
    assert ["Lemur_catta"] in sides_of_the_root(pj.parse_newick(json.loads(printed.out)["tree"]))


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("--outgroup Lemur", "Did you mean 'Lemur_catta'"),
        ("--outgroup Pan,Pongo --constraint c.nwk", "cannot be a clade"),
        ("--ufboot 1000 --bootstrap 100", "not both"),
        ("--ufboot 10", "--ufboot must be"),
        ("--threads 0", "--threads must be"),
        ("--bnni", "needs --ufboot"),
        ("--transfer", "needs --bootstrap or --ufboot"),
        ("--concatenate", "needs several"),
        ("c.nwk --save a.json", "--save is not for several"),
        ("--merge", "no partitions"),
        ("--merge --model HKY", "takes no --model"),
        ("--output-ranking a.csv", "needs --model auto"),
        ("--plot a.doc", "must end in"),
    ],
)
def test_mistakes_get_a_message_before_any_work(more, message, capsys, tmp_path, monkeypatch):
    monkeypatch.setattr(search, "search", None)
    (tmp_path / "c.nwk").write_text("((Pan,Gorilla),Pongo,Hylobates);")
    assert main(["search", "all.fasta", *more.split()]) == 2
    assert message in capsys.readouterr().err


def test_iqtrees_flags_are_answered_with_ours(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["search", "-s", "all.fasta", "-m", "MFP", "-B", "1000", "-p", "a.nex", "-g", "c.nwk"])
    advice = capsys.readouterr().err
    assert all(
        flag in advice for flag in ("--model auto", "--ufboot", "--partitions", "--constraint")
    )
