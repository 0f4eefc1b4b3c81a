"""What all commands do with their files. test_stopping.py has the runs that are killed."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import phylojax as pj
from phylojax._cli import data, fit, search
from phylojax._cli.main import main
from phylojax._search import support

SEARCH = "search v.fa -q --effort 0 --bootstrap 2 -o best.nwk --bootstrap-trees all.nwk --model"
FIT = "fit v.fa -q --tree t.nwk --model JC"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(pj.example_path("primates.fasta"), "v.fa")
    shutil.copy(pj.example_path("primates.nwk"), "t.nwk")


def run(command):
    return main(command.split())


def contents():
    return {path.name: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def interrupt(*_, **__):
    raise KeyboardInterrupt


@pytest.fixture
def refusal(monkeypatch, capsys):
    """The one message of a command that is refused before it reads or changes any file."""

    def refusal(command):
        before = contents()
        monkeypatch.setattr(data, "read", lambda *_, **__: pytest.fail("The work has begun."))
        assert run(command) == 2
        assert contents() == before
        printed = capsys.readouterr()
        assert (printed.out, printed.err.count("\n")) == ("", 1)
        return printed.err

    return refusal


@pytest.mark.parametrize("link", [os.rename, os.link, os.symlink])
@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("fit {} -o x --overwrite", "x"),
        ("fit {} -o x", "x.checkpoint"),
        ("fit v.fa --tree {} --save x --overwrite", "x"),
        ("fit v.fa --model {} -o x --overwrite", "x"),
        ("search {} --checkpoint t.nwk --resume -o x", "x"),
        ("search {} --checkpoint x --overwrite", "x.bootstrap"),
        ("search v.fa --partitions {} --bootstrap 2 --bootstrap-trees x --overwrite", "x"),
        ("place v.fa --queries {} --output-alignment x --overwrite", "x"),
        ("sample v.fa --tree {} -o x --overwrite", "x.trees"),
        ("date v.fa --tree {} -o x --overwrite", "x.trees"),
        ("date v.fa --traits {} -o x --resume", "x.npz"),
    ],
)
def test_no_output_replaces_an_input(refusal, command, output, link):
    shutil.copy("v.fa", "input")
    link("input", output)
    given = "input" if Path("input").exists() else f"../{Path.cwd().name}/{output}"
    assert "is an input" in refusal(command.format(given))


def test_no_output_replaces_a_matrix_that_the_model_names(capsys):
    Path("own.dat").write_text("1 " * 190 + "0.05 " * 20)
    Path("p.fa").write_text(">a\nEFIL\n>b\nEFLL\n>c\nQFLL\n")
    assert run("fit p.fa --model own.dat+G4 -o own.dat --overwrite") == 2
    assert "own.dat is an input" in capsys.readouterr().err
    assert Path("own.dat").read_text().startswith("1 1 ")


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="even root cannot write in /proc")
@pytest.mark.parametrize(
    "command", ["fit", "search", "sample", "date", "place --queries v.fa"], ids=str
)
def test_a_place_that_cannot_be_written_is_refused_at_the_start(refusal, command):
    os.symlink("/proc", "ro")
    assert "Cannot write" in refusal(f"{command} v.fa -o ro/x")


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("search --bootstrap 1000000000", "--bootstrap must be a whole number from 1 to 100000"),
        ("search --alrt 1000000000", "--alrt must be a whole number from 1 to 100000"),
        ("compare --replicates 1000000000 --trees t.nwk", "to 1000000,"),
        ("sample --chains 100000", "to 1000,"),
        ("sample --coupled 100000", "to 100,"),
        ("sample --stones 100000", "to 1000,"),
        ("sample --draws 1000000000", "to 10000000,"),
        ("date --warmup 1000000000", "to 1000000,"),
        ("date --epochs 100000", "--epochs must be a whole number from 2 to"),
        ("fit -o x --checkpoint-every nan", "seconds from 0"),
        ("fit --resume", "needs the --output"),
        ("fit -o t.nwk --resume", "The file exists"),
        ("fit -o x --save x.checkpoint", "name the same file"),
    ],
)
def test_a_count_past_its_limit_or_a_clash_is_refused_at_the_start(refusal, command, words):
    assert words in refusal(command.replace(" ", " v.fa ", 1))


def test_the_tree_is_written_before_its_bootstrap_and_never_loses_support(monkeypatch, capsys):
    def replicate(*_):
        assert len(pj.parse_newick(Path("best.nwk").read_text()).names) == 12
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(support, "_replicate", replicate)
        assert run(f"{SEARCH} JC") == 130
    assert capsys.readouterr().err == (
        "phylojax: interrupted by SIGINT. To go on, repeat the command with --resume.\n"
    )
    assert run(f"{SEARCH} JC --resume") == 0
    finished = Path("best.nwk").read_text()
    assert "100" in pj.parse_newick(finished).labels
    monkeypatch.setattr(support, "_replicate", replicate)
    assert run(f"{SEARCH} JC --resume --bootstrap 3") == 130
    assert (Path("best.nwk").read_text(), len(pj.read_trees("all.nwk"))) == (finished, 2)


def test_an_overwritten_run_neither_blocks_nor_misleads_the_next(monkeypatch):
    assert run(f"{SEARCH} JC") == 0
    first = contents()
    assert run(f"{SEARCH} JCC --overwrite") == 2
    assert run(f"{SEARCH} K80 --resume") == 2
    assert contents() == first

    with monkeypatch.context() as patch:
        patch.setattr(search, "search", interrupt)
        assert run(f"{SEARCH} K80 --overwrite") == 130
    assert Path("best.nwk").read_bytes() == first["best.nwk"]
    with monkeypatch.context() as patch:
        patch.setattr(search, "bootstrap", interrupt)
        assert run(f"{SEARCH} K80 --resume") == 130
    assert set(contents()) == {"v.fa", "t.nwk", "best.nwk", "best.nwk.checkpoint"}

    stale = "best.nwk.checkpoint.bootstrap"  # as an earlier version would have left it
    Path(stale).write_bytes(first[stale])
    assert run(f"{SEARCH} K80 --resume") == 0
    resumed = contents()
    assert run(f"{SEARCH} K80 --overwrite") == 0
    assert contents() == resumed != first


def test_only_the_checkpoint_of_a_stopped_run_stands_in_the_way_of_another(monkeypatch, capsys):
    assert run(f"{FIT} -o out") == 0
    os.remove("out")
    with monkeypatch.context() as patch:
        patch.setattr(fit, "report", interrupt)
        assert run(f"{FIT} -o out --model K80") == 130
    assert run(f"{FIT} -o out") == 2
    assert "another model" in capsys.readouterr().err
    assert run(f"{FIT} -o out --model K80") == 0


def test_resuming_replaces_no_output_of_another_command():
    assert run(f"{FIT} -o out") == 0
    before = contents()
    assert run("search v.fa -q --model JC -o out --resume") == 2
    assert contents() == before


def test_a_run_that_is_refused_late_leaves_no_checkpoint(monkeypatch):
    def refuse(*_):
        assert Path("out.checkpoint").exists()
        raise pj.InputError("It is too late.")

    monkeypatch.setattr(fit, "report", refuse)
    assert run(f"{FIT} -o out --checkpoint-every 0") == 2
    assert set(contents()) == {"v.fa", "t.nwk"}


def test_a_disk_that_fills_up_still_leaves_the_result_printed(monkeypatch, capsys):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    assert run(f"{FIT} -o out --checkpoint-every 0 --json") == 2
    printed = capsys.readouterr()
    assert json.loads(printed.out)["converged"]
    assert printed.err.endswith("error: out: Cannot write it: No space left on device.\n")
    assert set(contents()) == {"v.fa", "t.nwk"}


@pytest.mark.slow
def test_a_fit_is_written_before_its_standard_errors(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("phylojax._fit.standard_errors.factors", interrupt)
        assert run(f"{FIT} --standard-errors --save fit.json") == 130
    early = pj.FitResult.load("fit.json")
    assert run(f"{FIT} --standard-errors --save fit.json --resume") == 0
    late = pj.FitResult.load("fit.json")
    assert (early.log_likelihood, early.standard_errors) == (late.log_likelihood, None)
    assert (late.standard_errors["lengths"] > 0).all()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it needs a device that is always full")
@pytest.mark.slow
def test_full_streams_and_a_damaged_cache_cost_no_result(tmp_path):
    def process(**streams):
        command = [sys.executable, "-m", "phylojax", *FIT.split(), "--json", "--overwrite"]
        command += ["--engine", "jax"]  # whose code takes long enough to compile to be kept
        variables = os.environ | {"PHYLOJAX_CACHE": str(tmp_path / "cache")}
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        return subprocess.run([*command, "-o", "out"], env=variables, text=True, **streams)

    with open("/dev/full", "w") as full:
        done = process(stdout=full)
        assert (done.returncode, done.stderr.count("\n")) == (2, 1)
        assert "standard output: No space left" in done.stderr
        assert process(stdout=full, stderr=full).returncode == 2
    written, entries = Path("out").read_text(), list((tmp_path / "cache").iterdir())
    largest = max(entries, key=lambda entry: entry.stat().st_size)
    os.truncate(largest, 100)
    done = process()
    assert (done.stderr, json.loads(done.stdout)["tree"] + "\n") == ("", written)
    assert largest.stat().st_size > 100


def test_resuming_replaces_no_file_that_the_run_did_not_write(capsys):
    assert run(f"{FIT} -o out") == 0
    Path("thesis.json").write_text("mine")
    assert run(f"{FIT} -o out --save thesis.json --resume") == 2
    assert "no output of the run" in capsys.readouterr().err
    assert Path("thesis.json").read_text() == "mine"
    for _ in range(2):
        assert run(f"{FIT} -o out --save new.json --resume") == 0


def test_the_checkpoint_of_a_bootstrap_alone_lets_no_file_be_replaced():
    assert run(f"{SEARCH} JC") == 0
    os.remove("best.nwk.checkpoint")
    Path("thesis.json").write_text("mine")
    assert run(f"{SEARCH} JC --save thesis.json --resume") == 2
    assert Path("thesis.json").read_text() == "mine"


def test_a_fit_is_not_resumed_with_an_edited_partition_file():
    Path("p").write_text("DNA, a = 1-300\nDNA, b = 301-.")
    assert run(f"{FIT} -o out --partitions p") == 0
    Path("p").write_text("DNA, a = 1-400\nDNA, b = 401-.")
    assert run(f"{FIT} -o out --partitions p --resume") == 2
