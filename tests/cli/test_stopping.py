"""Each command is killed at several moments of its run, and then resumed."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import phylojax as pj
from phylojax._cli.main import main

from support.outbreaks import outbreak

CHAINS = "--model K80 --chains 2 --warmup 60 -o out"
COMMANDS = {
    "fit": "fit a.fa --tree t.nwk --model GTR+FO+G4 --standard-errors -o out.nwk --save out.json",
    "fit-without-a-tree": "fit a.fa --model K80 -o out.nwk",
    "search": "search a.fa --model K80 --alrt 100 --bootstrap 30 -o out.nwk "
    "--bootstrap-trees out.trees",
    "place": "place a.fa --model K80 --queries reads.fa -o out.jplace --output-alignment out.fa",
    "sample": f"sample a.fa --coupled 2 --draws 300 {CHAINS}",
    "date": f"date a.fa --tree t.nwk --fix-topology --dates d.csv --draws 3000 {CHAINS}",
    "date-without-a-tree": f"date a.fa --dates d.csv --draws 150 {CHAINS}",
    "date-by-svi": "date a.fa --tree t.nwk --dates d.csv --model K80 --method svi -o out",
    "compare": "compare a.fa --model K80 --trees t.nwk t.nwk --replicates 100000",
    "devices": "devices",
}
# A shell that runs the tests in the background has them ignore SIGINT, and nohup SIGHUP.
PROGRAM = """
import runpy, signal
for number in signal.SIGINT, signal.SIGHUP:
    signal.signal(number, signal.SIG_DFL)
runpy.run_module("phylojax", run_name="__main__")
"""


def logged(words):
    return lambda: words in Path("log").read_text()


def recorded(words, pattern="out*checkpoint"):
    return lambda: any(words in path.read_text() for path in Path().glob(pattern))


def has_draws():
    return Path("out.npz").exists() and pj.bayes.Posterior.load("out.npz").n_draws


MOMENTS = {
    "compiling": lambda: Path("log").stat().st_size,  # a bar or a remark comes just before
    "fitting": recorded(" fit of "),
    "climbing": recorded(" climb "),
    "placing": recorded(" placing "),
    "first-tree": Path("out.nwk").exists,
    "bootstrap": recorded('"trees"', "out*.bootstrap"),
    "compiling-chains": logged("Compiling"),
    "warm-up": Path("out.npz").exists,
    "sampling": has_draws,
    "writing": lambda: Path("out.log").exists() or Path("out.jplace").exists(),
}
MATRIX = {
    "fit": "compiling fitting first-tree",
    "fit-without-a-tree": "compiling climbing first-tree",
    "search": "compiling fitting climbing first-tree bootstrap",
    "place": "compiling climbing placing writing",
    "sample": "climbing compiling-chains warm-up sampling writing",
    "date": "fitting compiling-chains warm-up sampling writing",
    "date-without-a-tree": "climbing compiling-chains sampling writing",
    "date-by-svi": "fitting writing",
    "compare": "compiling",
    "devices": "compiling",
}
IN_CI = ("search", "climbing", signal.SIGTERM), ("search", "bootstrap", signal.SIGKILL)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder, data = tmp_path_factory.mktemp("inputs"), outbreak()
    pj.write_alignment(data.alignment, folder / "a.fa")
    pj.write_tree(data.tree, folder / "t.nwk")
    (folder / "d.csv").write_text("".join(f"{name},{x}\n" for name, x in data.dates.items()))
    rows = enumerate(data.alignment.to_dict().values())
    (folder / "reads.fa").write_text("".join(f">read{k}\n{row[k : k + 150]}\n" for k, row in rows))
    return folder


def products():
    """Plots hold the time, and are whole if they end as a PDF does."""
    found = {}
    for path in Path().glob("out.*"):
        if path.suffix == ".npz":
            found[path.name] = pj.bayes.Posterior.load(path).draws
        elif "checkpoint" in path.name:
            assert json.loads(path.read_text())["format"] == "phylojax search"
        else:
            found[path.name] = path.read_bytes()[-6 * (path.suffix == ".pdf") :]
    return found


@pytest.fixture(scope="module")
def undisturbed(inputs, tmp_path_factory):
    runs = {}

    def products_of(command):
        if command not in runs:
            with contextlib.chdir(shutil.copytree(inputs, tmp_path_factory.mktemp("run") / "in")):
                assert main(command.split()) == 0
                runs[command] = products()
        return runs[command]

    return products_of


def stop(command, moment, number):
    """Sends the signal to its process group. Gives the status, and the files there were by then."""
    arguments = [sys.executable, "-c", PROGRAM, *command.split()]
    with (
        open("log", "w") as log,
        subprocess.Popen(
            arguments, stdout=subprocess.DEVNULL, stderr=log, start_new_session=True
        ) as process,
    ):
        while not MOMENTS[moment]():
            assert process.poll() is None or MOMENTS[moment](), Path("log").read_text()
            time.sleep(0.005)
        before = {path.name for path in Path().glob("out.*")}
        os.killpg(process.pid, number)
    return process.returncode, before


def cases():
    for name in "search", "sample", "date":
        for number in signal.SIGINT, signal.SIGHUP:
            moment = "bootstrap" if name == "search" else "compiling-chains"
            yield pytest.param(name, moment, number, marks=pytest.mark.verify)
    for name, moments in MATRIX.items():
        for moment in moments.split():
            for number in signal.SIGTERM, signal.SIGKILL:
                marks = pytest.mark.slow if (name, moment, number) in IN_CI else pytest.mark.verify
                yield pytest.param(name, moment, number, marks=marks)


@pytest.mark.parametrize(
    ("name", "moment", "number"), list(cases()), ids=lambda x: getattr(x, "name", x)
)
@pytest.mark.filterwarnings("ignore:There is no .* to go on from")
def test_a_killed_command_loses_nothing_and_resumes(
    name, moment, number, inputs, undisturbed, tmp_path, monkeypatch
):
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path / "run"))
    command, has_output = COMMANDS[name], " -o " in COMMANDS[name]
    status, before = stop(command + " --checkpoint-every 0" * has_output, moment, number)

    log, may_have_ended = Path("log").read_text(), moment in ("placing", "writing", "first-tree")
    if number == signal.SIGKILL or status != 128 + number:
        assert status in ((0, -number) if may_have_ended else (-signal.SIGKILL,)), log
    else:
        assert log.count("interrupted") == 1
        assert log.splitlines()[-1].startswith(f"phylojax: interrupted by {number.name}.")
        assert not list(Path().glob(".*"))
        if name in ("search", "fit-without-a-tree"):
            assert Path("out.nwk").exists()
    assert not any(word in log for word in ("Traceback", "FATAL", "Exception"))
    if not has_output:
        return

    assert before <= {path.name for path in Path().glob("out.*")}
    expected = undisturbed(command)
    for file, content in products().items():
        if file == "out.nwk":  # it may be the best so far, or lack its support
            assert set(pj.read_tree(file).names) == set(pj.read_tree("t.nwk").names)
        elif file == "out.json":
            assert pj.FitResult.load(file).converged
        elif file != "out.npz":
            assert content == expected[file]

    assert main([*command.split(), "--resume"]) == 0
    np.testing.assert_equal(products(), expected)
    assert not list(Path().glob(".*"))
