"""A trait whose rates come from predictors, and its moves through time."""

import io
import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, linalg

import phylojax as pj
from phylojax import bayes
from phylojax._cli.main import main
from phylojax.bayes._dating.trait import reconstruct

from support.outbreaks import genealogy

STATES = ["a", "b c", "d"]
DISTANCES = ",d,a,b_c\nb c,4,1,0\na,2,,1\nd,0,2,4\n"


def read(*tables, **options):
    return pj.read_predictors([io.StringIO(x) for x in tables], STATES, **options)


def test_tables_by_pair_and_by_state_are_matched_by_name():
    (pairs,) = read(DISTANCES, raw=True).values()
    assert_allclose(pairs, [[0, 1, 2], [1, 0, 4], [2, 4, 0]])
    assert_allclose(*read(DISTANCES[1:], raw=True).values(), pairs)  # as R writes it
    found = read("place\tpeople\tcoast\nd\t100\t0\na\t1\t1\nb c\t10\t0\n")
    assert list(found) == [
        "log(people_origin)",
        "log(people_destination)",
        "coast_origin",
        "coast_destination",
    ]
    expected = np.array([[0, -1, -1], [0, 0, 0], [1, 1, 0]]) * 1.5**0.5
    assert_allclose(found["log(people_origin)"], expected, atol=1e-12)
    assert_allclose(found["log(people_destination)"], expected.T, atol=1e-12)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("place,x\na,1\nb c,2\n", "no row for 'd'"),
        ("place,x\na,1\nb c,2\nd,3\nD,4\n", "a row for 'D', which no tip has"),
        ("place,x\na,1\nb c,2\nd,3\nd,4\n", "several rows for 'd'"),
        (DISTANCES.replace(",d,", ",e,"), "no column for 'd'. It has a column for 'e'"),
        ("place,x\na,1\nb c,NA\nd,3\n", "Line 3 has 'NA' where a number belongs"),
        (DISTANCES.replace(",d,a,b_c", ",D,A,B C"), "no column for 'a'"),
        (",x,y,z\na,0,1,2\nb c,1,0,4\nd,2,4,0\n", "no column for 'a'"),
        ("place;x\na;1\nb c;12,000\nd;3\n", "comma may be a decimal point"),
        ("place,x\na,1\nb c,1\nd,1\n", "the same for all pairs"),
    ],
)
def test_predictors_that_do_not_match_the_states_are_refused(table, message):
    with pytest.raises(pj.InputError, match=message):
        read(table)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"trait_predictors": {"x": np.ones((3, 3))}}, "shape .3, 3., but the trait has 2"),
        ({"trait_predictors": {"x": np.eye(2)}, "trait_model": "SYM"}, "not both"),
        ({"trait_epochs": [2030]}, "before the latest tip"),
        ({"trait_epochs": ["spring"]}, "meet at dates"),
        ({"trait_epochs": [2001], "trait": None}, "need the trait"),
    ],
)
def test_date_refuses_them_before_it_fits(options, message):
    data, tree = pj.Alignment({"x": "AC", "y": "AA"}), pj.parse_newick("(x,y);")
    options = {"trait": pj.Alignment.from_traits({"x": "p", "y": "q"})} | options
    with pytest.raises(pj.InputError, match=message):
        bayes.date(data, tree, {"x": 2000, "y": 2005}, "JC", **options)


def test_the_regression_and_its_moves_by_period_match_integrals_of_the_flow():
    rng, names, heights = np.random.default_rng(0), list("xyz"), np.array([0, 0.5, 1, 1.7, 3.0])
    tree = pj.Tree(names, [3, 3, 4, 4], heights[[3, 3, 4, 4]] - heights[:-1])
    predictors, coefficients = rng.normal(size=(2, 3, 3)), rng.normal(size=(2, 2))
    each = [pj.RateRegression(predictors, x) for x in coefficients]
    model = pj.Model(pj.ByEpoch(each, [1.2], rates=[0.5, 2.0]))
    trait = pj.Alignment.from_traits({"x": "a", "y": "d", "z": None}, STATES)
    likelihood = pj.Likelihood(trait, tree).with_inputs(heights=heights)
    found = reconstruct(
        lambda _: (likelihood, model, tree.lengths), {"heights": heights[None]}, np.arange(5)[None]
    )

    def generator(height):
        rates = np.exp(np.tensordot(coefficients[int(height > 1.2)], predictors, 1)) * (
            1 - np.eye(3)
        )
        rates *= (2.0 if height > 1.2 else 0.5) / rates.sum() * 3
        return rates - np.diag(rates.sum(axis=1))

    def between(high, low):
        cut = np.clip(1.2, low, high)
        return linalg.expm(generator(2) * (high - cut)) @ linalg.expm(generator(0) * (cut - low))

    below = [np.eye(3)[0], np.eye(3)[2], np.ones(3)]
    sent = [between(1.7, heights[k]) @ below[k] for k in (0, 1)]
    below.append(sent[0] * sent[1])
    at_fork = np.ones(3) @ between(3, 1.7)
    above = [at_fork * sent[1], at_fork * sent[0], between(3, 1.7) @ below[3], np.ones(3)]

    def flow(height):
        total = np.zeros((3, 3))
        for k, top in enumerate([1.7, 1.7, 3, 3]):
            if heights[k] < height < top:
                total += np.outer(
                    above[k] @ between(top, height), between(height, heights[k]) @ below[k]
                )
        return total * generator(height) * (1 - np.eye(3)) / (at_fork @ below[3])

    ends = found["heights"]
    expected = [
        integrate.quad_vec(flow, low, high, points=[0.5, 1, 1.2, 1.7])[0]
        for low, high in itertools.pairwise(ends)
    ]
    assert_allclose(found["moves"], expected, atol=1e-7)
    assert_allclose(found["probabilities"][3], at_fork * below[3] / (at_fork @ below[3]))
    assert list(pj.unconstrain(pj.Model(each[0]))[0]) == ["coefficients"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_the_shell_finds_the_predictor_that_matters(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    rng, places = np.random.default_rng(0), [f"p{k}" for k in range(8)]
    tree, heights = genealogy(rng, np.linspace(0, 2, 50), 2.0)
    data = pj.simulate(tree, "JC", 4000, seed=0, lengths=0.003 * tree.lengths).alignment
    pj.write_alignment(data, "a.fasta")
    states, steps = {98: 4}, 0
    for node in reversed(range(98)):  # a walk between neighbours
        state = states[tree.parents[node]]
        for _ in range(rng.poisson(1.5 * tree.lengths[node])):
            state, steps = (state + rng.choice([-1, 1])) % 8, steps + 1
        states[node] = state
    rows = [f"{x},{2020 - heights[k]},{places[states[k]]}" for k, x in enumerate(tree.names)]
    Path("d.csv").write_text("\n".join(["name,date,place", *rows]))
    seen = sorted({states[k] for k in range(50)})
    for name, matrix in {
        "distance": np.minimum(
            abs(np.subtract.outer(seen, seen)), 8 - abs(np.subtract.outer(seen, seen))
        ),
        "noise": rng.normal(size=(len(seen), len(seen))),
    }.items():
        lines = [",".join([places[k], *map(str, row)]) for k, row in zip(seen, matrix, strict=True)]
        Path(f"{name}.csv").write_text(
            "\n".join([",".join(["", *(places[k] for k in seen)]), *lines])
        )
    options = (
        "--dates d.csv --model JC --trait place --predictors distance.csv --predictors noise.csv"
    )
    options += " --trait-epochs 2019 --chains 1 --warmup 80 --draws 100 --json -o run"
    assert main(["date", "a.fasta", *options.split()]) == 0
    found = json.loads(capsys.readouterr().out)
    slopes = found["parameters"]
    assert slopes["trait_coefficients[from 2019,log(distance)]"]["high"] < 0
    assert slopes["trait_coefficients[before 2019,log(distance)]"]["mean"] < 0
    assert abs(slopes["trait_coefficients[from 2019,noise]"]["mean"]) < 1
    moves = bayes.Dating.load("run.npz").trait_moves
    assert 0.5 * steps < moves.counts.sum() < 1.5 * steps
    assert_allclose(found["trait_moves"]["counts"], moves.counts)
    assert len(Path("run.moves.tsv").read_text().splitlines()) == 1 + 20 * len(seen) * (
        len(seen) - 1
    )
    assert Path("run.moves.pdf").stat().st_size > 1000
