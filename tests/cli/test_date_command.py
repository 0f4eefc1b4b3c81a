import json
import subprocess
import sys
import time

import numpy as np
import pytest

import phylojax as pj
from phylojax._cli.main import main

from support.outbreaks import outbreak

DATA = outbreak()


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pj.write_alignment(DATA.alignment, "a.fasta")
    pj.write_tree(DATA.tree, "t.nwk")
    rows = [
        f"{name},{date},{'north' if date > 2015 else 'south'}" for name, date in DATA.dates.items()
    ]
    (tmp_path / "d.csv").write_text("\n".join(["name,date,place", *rows]))
    (tmp_path / "more.csv").write_text("\n".join(["name,date,place", *rows, "ghost,2001,north"]))
    (tmp_path / "d.log").write_text("\n".join(rows))
    return ["date", "a.fasta", "--tree", "t.nwk", "--model", "K80", "--fix-topology"]


def test_the_json_the_log_and_the_tree_agree(command, tmp_path, capsys):
    options = "--dates more.csv --ignore-extra-dates --trait place --json -o run"
    assert main([*command, *options.split(), "--clade-date", "root=1990:"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["clock_rate"]["low"] < 0.004 < result["clock_rate"]["high"]
    assert result["root_date"]["low"] < 2020 - DATA.heights[-1] < result["root_date"]["high"]
    assert (result["max_r_hat"] < 1.01, result["min_ess"] >= 400, result["converged"]) == (
        True,
    ) * 3
    assert result["divergences"] < 0.04 * result["draws"]
    assert result["root_trait"]["south"] > 0.5

    log = np.genfromtxt("run.log", delimiter="\t", names=True, skip_header=1)
    assert log["state"].tolist() == list(range(4 * result["draws"]))
    assert log["clock_rate"].mean() == pytest.approx(result["clock_rate"]["mean"])
    tree = pj.read_tree(tmp_path / "run.nexus")
    assert tree.names == pj.parse_newick(result["tree"]).names
    ends = [result["root_date"][x] for x in ("low", "high")]
    assert tree.annotations[-1]["date_95%_HPD"] == pytest.approx(ends)
    table = pj.bayes.Dating.load(tmp_path / "run.npz").to_pandas()
    assert table[["date_low", "date_high"]].iloc[-1].tolist() == pytest.approx(ends)
    for name in ("run.tree.pdf", "run.history.pdf"):
        assert (tmp_path / name).read_bytes().startswith(b"%PDF")

    assert main([*command, *options.split()]) == 2
    assert "--resume" in capsys.readouterr().err


@pytest.mark.slow
def test_after_a_kill_a_run_resumes_to_the_same_draws(command, tmp_path, capsys):
    command += ["--dates", "d.csv", "--chains", "2", "--draws", "6000", "--checkpoint-every", "0"]
    with subprocess.Popen(
        [sys.executable, "-m", "phylojax", *command, "-q", "-o", "cut"]
    ) as process:
        kept = 0
        while process.poll() is None and not kept:
            time.sleep(0.01)
            if (tmp_path / "cut.npz").exists():  # whenever it is read, it is whole
                kept = pj.bayes.Posterior.load("cut.npz").n_draws
        process.kill()
    assert 0 < pj.bayes.Posterior.load("cut.npz").n_draws < 6000
    assert main([*command, "-o", "cut", "--resume"]) == 0
    resumed = capsys.readouterr().out
    assert main([*command, "-o", "whole"]) == 0
    assert capsys.readouterr().out == resumed
    assert (tmp_path / "cut.log").read_text() == (tmp_path / "whole.log").read_text()


@pytest.mark.slow
def test_a_fixed_rate_dates_undated_tips_and_a_short_run_says_so(command, capsys):
    assert main([*command, "--clock-rate", "0.004", "--draws", "20", "--json", "-q"]) == 0
    printed = capsys.readouterr()
    result = json.loads(printed.out)
    assert [result["clock_rate"][x] for x in ("mean", "low", "high")] == [0.004] * 3
    assert not result["converged"]
    assert "warning: The chains have not converged" in printed.err


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("", "no dates"),
        ("--dates more.csv", "name no tip of the tree: 'ghost'"),
        ("--dates absent.csv", "no such file"),
        ("--dates-from-names", "No date was found"),
        ("--clade-age t0,t1=50:60 --clade-age root=:40", "contradicts"),
        ("--clade-age t0,t1", "'='"),
        ("--clade-age t0,t1=Normal(5)x", "no prior"),
        ("--dates d.csv --prior kappa=LogNormal(1,", "no prior"),
        ("--clock-rate 1 --prior clock_rate=2", "two priors"),
        ("--ages --clock-rate 1", "--ages needs"),
        ("--dates d.csv --monophyletic t0,t99", "'t99'"),
        ("--dates d.csv --ages", "--trust-dates"),
        ("--clock-rate 0", "above 0"),
        ("--dates d.csv --trait host", "No one column"),
        ("--dates d.log -o d --overwrite", "d.log is an input"),
        ("--dates d.csv --resume", "--output"),
        ("--dates d.csv -o absent/run", "no folder"),
    ],
)
def test_bad_input_exits_2_with_one_message(command, options, words, capsys):
    assert main([*command, *options.split()]) == 2
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert words in printed.err


@pytest.mark.filterwarnings("ignore")
def test_a_taxon_that_a_nexus_file_deletes_may_keep_its_date(command, tmp_path, capsys):
    pj.write_alignment(DATA.alignment, "a.nex")
    with (tmp_path / "a.nex").open("a") as file:
        file.write("begin mrbayes; delete 1; end;")
    flags = ["--dates", "d.csv", "--draws", "4", "--warmup", "20", "--chains", "1", "--json"]
    assert main([*command[:1], "a.nex", *command[2:], *flags]) == 0
    tree = pj.parse_newick(json.loads(capsys.readouterr().out)["tree"])
    assert set(tree.names) == set(DATA.alignment.names[1:])
