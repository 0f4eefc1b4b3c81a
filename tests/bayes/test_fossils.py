"""The fossilised birth-death prior, sampled ancestors, soft bounds and clocks by partition."""

import json
import shutil
import subprocess
from pathlib import Path

import jax
import numpy as np
import numpyro
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import phylojax as pj
from phylojax import bayes
from phylojax._cli.main import main
from phylojax.bayes._priors.calibrations import in_labels
from phylojax.bayes._priors.parameters import as_prior

from support import time_trees

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
NAMES, AGES = list("abcde"), [0, 0, 0, 0.4, 0.9]
START = pj.Tree(NAMES, [5, 5, 6, 7, 8, 6, 7, 8])
DATES = dict(zip(NAMES, -np.array(AGES), strict=True))
MRBAYES = """#NEXUS
begin data; dimensions ntax=7 nchar=1; format datatype=dna missing=?;
matrix
a A
b A
c A
d A
e A
f A
g A
; end;
begin mrbayes; set autoclose=yes nowarn=yes seed=1 swapseed=1 precision=12;
calibrate d=fixed(0.4) e=fixed(0.9) f=fixed(1.3) g=fixed(0.2);
prset brlenspr=clock:fossilization nodeagepr=calibrated treeagepr=uniform(1,6) sampleprob=0.5;
prset statefreqpr=fixed(equal) clockratepr=fixed(1) samplestrat=random {epochs};
prset speciationpr=exp(1) extinctionpr=beta(1,1) fossilizationpr=beta(1,1);
mcmc data=no ngen=20000 nruns=1 nchains=1 samplefreq=200 printfreq=100000; end;
"""


@pytest.mark.skipif(not shutil.which("mb"), reason="MrBayes is not installed")
@pytest.mark.parametrize("changes", [(), (0.6,)])
def test_the_density_is_that_of_mrbayes_on_its_trees(changes, tmp_path):
    epochs = ", ".join([f"1: {x}" for x in changes] * 3)
    (tmp_path / "run.nex").write_text(MRBAYES.format(epochs=epochs))
    subprocess.run(["mb", "run.nex"], cwd=tmp_path, check=True, capture_output=True)
    log = np.genfromtxt(tmp_path / "run.nex.p", skip_header=1, names=True)
    ages = dict(zip("abcdefg", [0, 0, 0, 0.4, 0.9, 1.3, 0.2], strict=True))
    trees = pj.read_trees(tmp_path / "run.nex.t")

    @jax.jit
    def density(parents, heights, growth, turnover, share):
        timetree = start.with_topology(pj.Tree(names, parents))
        births = growth / (1 - turnover)
        rates = births, births * turnover, births * turnover * share / (1 - share)
        prior = bayes.FossilisedBirthDeath(timetree, *rates, changes=changes, present_sampling=0.5)
        return prior.log_prob(heights) - growth.sum() - np.log(5)

    differences, ancestors = [], set()
    start = bayes.TimeTree(
        pj.parse_newick("((((((a,b),c),g),d),e),f);"), {x: -y for x, y in ages.items()}
    )
    for tree, row in list(zip(trees, log, strict=True))[1:]:
        names, order = start.tree.names, [tree.names.index(x) for x in start.tree.names]
        order += range(7, 12)
        parents, lengths = tree.parents[order], np.asarray(tree.lengths)[order]
        if (lengths[parents == 12] == 0).any():  # MrBayes lets the root be no split after all
            continue
        heights = np.array([*map(ages.get, names), *[0] * 6], float)
        for node in np.argsort(-lengths).tolist() * 6:
            heights[parents[node]] = heights[node] + lengths[node]
        for tip in np.flatnonzero(lengths[:7] == 0):
            heights[parents[tip]] = heights[tip]
        ancestors.add((lengths == 0).sum())
        values = (
            np.array([row[x] for x in log.dtype.names if x.startswith(name)])[::-1]
            for name in ("net_speciation", "relative_extinction", "relative_fossil")
        )
        differences.append(density(parents, heights, *values) - row["LnPr"])
    assert {0, 1, 2} <= ancestors
    assert_allclose(differences, 0, atol=1e-6)


@pytest.mark.parametrize(
    "origin",
    [pytest.param(None, marks=pytest.mark.slow), pytest.param(1.6, marks=pytest.mark.verify)],
)
def test_without_data_topologies_heights_and_ancestors_match_enumeration(origin):
    start = bayes.TimeTree(START, DATES, [bayes.Calibration("root", age=(0, origin or 4))])

    def model():
        timetree = bayes.sample_topology(start)
        prior = bayes.FossilisedBirthDeath(
            timetree, 1.5, 0.8, 0.6, present_sampling=0.5, origin=origin
        )
        numpyro.sample("heights", prior)

    def log_density(parents, heights):
        logs = time_trees.birth_death(parents, heights, 1.5, 0.8, 0.6, 0.5, origin)
        return np.where(heights[:, -1] < 4, logs, -np.inf)

    found = bayes.mcmc(model, chains=1, draws=8000).posterior
    time_trees.assert_matches(found, time_trees.exact(AGES, log_density, fossils=(3, 4)))


@pytest.mark.verify
def test_a_fossil_with_a_range_and_characters_matches_quadrature():
    rows = ["AAGC", "AGGC", "GGGT", "GA?T"]
    tree = pj.Tree(NAMES[:4], [4, 4, 5, 6, 5, 6])
    data = pj.Alignment(dict(zip(tree.names, rows, strict=True)), "dna")
    likelihood = pj.Likelihood(data, tree)
    start = bayes.TimeTree(tree, {"a": 0, "b": 0, "c": -0.3, "d": (-1.2, -0.4)})

    def model():
        timetree = bayes.sample_topology(start)
        prior = bayes.FossilisedBirthDeath(
            timetree, [1.5] * 2, 0.8, 0.6, changes=[0.7], present_sampling=0.5
        )
        lengths = bayes.strict_clock(timetree, numpyro.sample("heights", prior), 0.4)
        numpyro.sample(
            "y", bayes.Phylo(likelihood.with_tree(timetree.tree), pj.JC(), lengths), obs=data
        )

    vectors = np.array([[[y in (x, "?") for x in "ACGT"] for y in row] for row in rows], float)
    generator = (1 - 4 * np.eye(4)) / 3

    def log_density(parents, heights):
        lengths = 0.4 * (heights[:, parents] - heights[:, :-1])
        logs = time_trees.birth_death(parents, heights, 1.5, 0.8, 0.6, 0.5)
        return logs + time_trees.pruning(parents, lengths, vectors, generator, [0.25] * 4, [1.0])

    nodes, weights = np.polynomial.legendre.leggauss(6)
    totals = [time_trees.integrals([0, 0, 0.3, 0.8 + 0.4 * x], log_density, (2, 3)) for x in nodes]
    shares = {
        x: sum(w * own[x] for w, (own, _) in zip(weights, totals, strict=True))
        for x in totals[0][0]
    }
    expected = time_trees.normalised(shares, weights @ [sums for _, sums in totals])
    time_trees.assert_matches(bayes.mcmc(model, chains=1, draws=20_000).posterior, expected)


@pytest.mark.parametrize(
    ("text", "below", "above"),
    [
        ("B(6, 8)", (6, 0.025), (8, 0.025)),
        ("B(0.3, 1, 0.1, 1e-300)", (0.3, 0.1), (1, 0)),
        ("U(5, 0.2)", (0, 0), (5, 0.2)),
        # Inoue et al. (2010) give the 97.5% limit of L(1) as 24.43.
        ("L(1)", (1, 0.025), (24.43, 0.025)),
    ],
)
def test_soft_bounds_have_their_tails_and_no_jumps(text, below, above):
    prior = as_prior(text)
    log_density = jax.jit(prior.log_prob)

    def density(age):
        return np.exp(float(log_density(age)))

    pieces = (0, below[0]), (below[0], above[0]), (above[0], np.inf)
    masses = [integrate.quad(density, *ends)[0] for ends in pieces]
    assert_allclose(masses, [below[1], 1 - below[1] - above[1], above[1]], atol=1e-3)
    for end, tail in below, above:
        assert not tail or density(end * (1 - 1e-9)) == pytest.approx(
            density(end * (1 + 1e-9)), 1e-5
        )
    for share in 0.01, 0.5, 0.99:
        end = float(prior.icdf(share))
        mass = integrate.quad(density, 0, end, points=[min(x, end) for x in (below[0], above[0])])[
            0
        ]
        assert mass == pytest.approx(share, abs=1e-6)


def test_the_labels_of_an_mcmctree_file_are_calibrations():
    tree = pj.parse_newick("(((a,b)'>.06<.08',c)90,((d,e)'L(0.1,0.2,0.5)',f)'G(2,20)')'<1';")
    found = {x.clade: (x._prior, clade) for x, clade in in_labels(tree)}
    assert {x: clade for x, (_, clade) in found.items()} == {
        ("a", "b"): ("a", "b"),
        ("d", "e"): ("d", "e"),
        ("d", "f"): ("d", "e", "f"),
        ("root",): tuple("abcdef"),
    }
    assert float(found["a", "b"][0].log_prob(0.07)) == pytest.approx(np.log(0.95 / 0.02))
    assert float(found["root",][0].log_prob(0.5)) == pytest.approx(np.log(0.975))
    assert float(found["d", "f"][0].log_prob(0.2)) == pytest.approx(
        stats.gamma(2, scale=0.05).logpdf(0.2)
    )
    assert (found["d", "e"][0].offset, found["d", "e"][0].scale) == (0.2, 0.5)


@pytest.mark.parametrize("label", ["ST(30,2,1,5)", ">6=7<8", "<8>6", "@7", "b(6,8)", "B(6,8"])
def test_other_calibrations_in_labels_are_refused(label):
    with pytest.raises(pj.InputError, match="looks like a calibration"):
        in_labels(pj.parse_newick(f"((a,b)'{label}',c);"))


ROWS = dict(zip(NAMES, ["AAGCTA", "AGGCTC", "GGGTTC", "GAGTTT", "AAGCAT"], strict=True))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"monophyletic": [["a", "b"], ["b", "c"]]}, "No tree has both"),
        (
            {
                "monophyletic": [["a", "b", "e"]],
                "calibrations": [bayes.Calibration(["a", "e"], age=(0.1, 0.5))],
            },
            "contradicts the date of 'e'",
        ),
        (
            {"calibrations": [bayes.Calibration("root", age="B(0.2,0.3)")]},
            "contradicts the date of 'd'",
        ),
        ({"method": "svi"}, "Sampled ancestors need"),
        ({"epochs": [0.5], "cutoff": 2}, "A cutoff goes with"),
        ({"epochs": ["old"]}, "The ages between the epochs"),
        ({"partition_clocks": "each"}, "two or more partitions"),
        (
            {"partitions": {"x": [0, 1], "y": [2, 3, 4, 5]}, "partition_clocks": {"z": "strict"}},
            "no partition 'z'",
        ),
    ],
)
def test_contradictions_are_refused_before_sampling(options, message):
    with pytest.raises(pj.InputError, match=message):
        bayes.date(
            pj.Alignment(ROWS), START, DATES, "JC", tree_prior="fossilised-birth-death", **options
        )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_fossils_with_morphology_from_the_shell(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    truth = pj.parse_newick("((((a:4,b:4):6,old:0):5,c:15):15,((d:9,e:9):17,side:9):4);")
    dna = pj.simulate(truth, "JC", 400, seed=0, lengths=0.005 * truth.lengths).alignment.to_dict()
    bones = pj.simulate(truth, "JC", 150, seed=1, lengths=0.02 * truth.lengths).alignment.to_dict()
    digits = str.maketrans("ACGT", "0123")
    rows = [
        f"{x} {bones[x].translate(digits)}{dna[x] if len(x) == 1 else '?' * 400}"
        for x in truth.names
    ]
    Path("both.nex").write_text(
        "#NEXUS\nbegin data; dimensions ntax=7 nchar=550;\n"
        "format datatype=mixed(standard:1-150,dna:151-550);\nmatrix\n" + "\n".join(rows) + ";end;\n"
    )
    Path("parts.txt").write_text("MK, bones = 1-150\nJC, dna = 151-550\n")
    ages = [f"{x},0" for x in "abcde"] + ["old,9-11", "side,17"]
    Path("ages.csv").write_text("\n".join(["taxon,age", *ages]))
    options = "--partitions parts.txt --dates ages.csv --tree-prior fossilised-birth-death --json"
    options += " --epoch-ages 12 --partition-clock bones=lognormal --clade-age root=B(25,35)"
    options += (
        " --prior bones.clock_spread=Exponential(10) --monophyletic d,e --prior present_sampling=1"
    )
    assert (
        main(["date", "both.nex", *f"{options} --chains 1 --warmup 100 --draws 300 -o run".split()])
        == 0
    )
    found = json.loads(capsys.readouterr().out)
    assert found["sampled_ancestors"]["old"] > 0.5 > found["sampled_ancestors"]["side"]
    assert {"bones.clock_spread", "turnover[1]", "date(old)"} <= set(found["parameters"])
    assert "clock_spread" not in found["parameters"]
    dating = bayes.Dating.load("run.npz")
    node = dating.tree.common_ancestor(["d", "e"])
    assert dating.dates.low[node] < -9 < dating.dates.high[node]
    assert np.isfinite(dating.branch_rates.mean).all()
    assert "ancestor.prob" in Path("run.nexus").read_text()
    old = dating.tree.names.index("old")
    assert -dating.dates.mean[dating.tree.parents[old]] < 13  # not its grandparent's 15


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_without_living_tips_ages_count_from_today():
    ages = dict(zip(NAMES, [-60, -61, -62, -64, -66], strict=True))
    given = pj.Alignment(ROWS), START, ages, "JC"
    options = {"tree_prior": "fossilised-birth-death", "chains": 1, "warmup": 20, "draws": 20}
    root = bayes.Calibration("root", age=(70, 72))
    dating = bayes.date(*given, calibrations=[root], epochs=[63], **options)
    assert -72 < dating.root_date.mean < -70
    assert dating.posterior["age(root)"].mean == pytest.approx(-dating.root_date.mean)
    assert dating._record.changes == [3]
    with pytest.raises(pj.InputError, match="none is living"):
        bayes.date(*given, calibrations=[root], priors={"present_sampling": 0.1}, **options)
