import io
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import phylojax as pj
from phylojax._cli.main import main

from support.proteins import ALIGNMENT, FOLDER, TREE

FROM_IQTREE = pj.read_site_frequencies(FOLDER / "fixed.sitefreq")
OPTIMUM = -1292.0679  # iqtree2 -te hsp90.nwk -m LG+G4 -fs fixed.sitefreq
COMMAND = [str(FOLDER / "hsp90.fasta"), "--tree", str(FOLDER / "hsp90.nwk"), "-q"]


def frequencies_of(model):
    file = io.StringIO()
    pj.write_site_frequencies(model, file)
    return pj.read_site_frequencies(io.StringIO(file.getvalue()))


def test_the_profiles_are_iq_trees_at_fixed_parameters():
    mixture = pj.fix(pj.parse_model("LG+C10+F+I{0.1}+G4{0.6}", ALIGNMENT))
    model = pj.pmsf(ALIGNMENT, TREE, mixture, fix_lengths=True)
    assert_allclose(frequencies_of(model), FROM_IQTREE, rtol=2e-5)


def test_a_file_of_iq_tree_gives_its_optimum():
    result = pj.fit(ALIGNMENT, TREE, pj.pmsf(ALIGNMENT, FROM_IQTREE, "LG+C10+F+G4"))
    assert 0 < result.log_likelihood - OPTIMUM < 0.01
    assert result.fixed == ["exchangeabilities", "frequencies"]


@pytest.mark.slow
def test_a_guide_tree_on_the_command_line(tmp_path, capsys):
    path, matrix = str(tmp_path / "own.sitefreq"), str(tmp_path / "own.dat")
    guide = ["--guide-tree", COMMAND[2], "--output-site-frequencies", path]
    assert main(["fit", *COMMAND, "--model", "LG+C10+F+G4", "--json", *guide]) == 0
    fitted = json.loads(capsys.readouterr().out)
    # IQ-TREE stops its fit on the guide tree within 0.1 log units of the optimum.
    expected = pj.read_site_frequencies(FOLDER / "fitted.sitefreq.gz")
    assert_allclose(pj.read_site_frequencies(path), expected, rtol=0, atol=0.01)
    again = ["--site-frequencies", path, "--effort", "0", "--json", "--output-matrix", matrix]
    assert main(["search", *COMMAND, *again]) == 0
    searched = json.loads(capsys.readouterr().out)
    assert searched["log_likelihood"] > fitted["log_likelihood"] - 1e-3
    ratios = pj.Empirical(matrix).exchangeabilities / pj.Empirical("LG").exchangeabilities
    assert_allclose(ratios, ratios[0])


@pytest.mark.slow
def test_a_bootstrap_draws_each_site_with_its_profile():
    """With one profile at all sites, the replicates are those of the plain model."""
    names = ALIGNMENT.names[:6]
    rows = {name: ALIGNMENT.to_dict()[name][:60] for name in names}
    data, tree = pj.Alignment(rows, "protein"), TREE.select(names)
    same = pj.pmsf(data, np.tile(pj.Empirical("LG").frequencies, (60, 1)), "LG")
    by_site, plain = (pj.bootstrap(data, tree, x, replicates=3).trees for x in (same, "LG"))
    assert_allclose(*([x.lengths.sum() for x in trees] for trees in (by_site, plain)), rtol=0.02)


@pytest.mark.parametrize(
    ("guide", "model", "message"),
    [
        (TREE, "LG+G4", "needs a mixture of profiles"),
        (TREE, "LG4X", "one set of exchangeabilities"),
        (TREE, "LG+C10+ASC", r"with \+ASC"),
        (FROM_IQTREE[1:], "LG", "has 150 sites"),
        ("own.sitefreq", "LG", "read_site_frequencies"),
    ],
)
def test_what_cannot_give_site_frequencies_is_refused(guide, model, message):
    with pytest.raises(pj.InputError, match=message):
        pj.pmsf(ALIGNMENT, guide, model)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--guide-tree a --site-frequencies b", "not both"),
        ("--output-site-frequencies out", "needs --guide-tree"),
        ("--output-profiles out", "no mixture of profiles"),
        ("--output-matrix out --model EX2", "one set of exchangeabilities"),
        ("--output-matrix out --codon-positions 12,3", "not for partitions"),
    ],
)
def test_flags_that_cannot_work_are_refused_at_once(flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["fit", *COMMAND, *flags.split()]) == 2
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_sites_are_read_by_their_numbers():
    read = pj.read_site_frequencies(io.StringIO("2\t0.2 0.8\r\n\r\n1 0.5 0.5\r\n"))
    assert_allclose(read, [[0.5, 0.5], [0.2, 0.8]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 0.5 0.5\n3 0.5 0.5", "no frequencies for site 2"),
        ("1 0.5 0.5\n1 0.5 0.5", "Line 2 repeats"),
        ("1 0.5 0.5\n2 1", "Line 2 has 1 frequencies"),
        ("1-3 0.5 0.5", "number of one site"),
        ("0.5 0.5", "number of one site"),
        ("1 0.5 nan", "sum to 1"),
        ("1 50 50", "sum to 100"),
    ],
)
def test_a_faulty_file_is_explained(text, message):
    with pytest.raises(pj.InputError, match=message):
        pj.read_site_frequencies(io.StringIO(text))
