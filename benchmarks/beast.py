"""Runs BEAST 1.10 with BEAGLE. `PRIORS` gives phylojax its priors."""

import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

import phylojax as pj

PRIORS = {
    "clock_rate": "LogNormal(-6, 2)",
    "population_size": "LogNormal(2, 2)",
    "kappa": "LogNormal(1, 1.25)",
    "shape": "Exponential(2)",
}
EPOCHS, CUTOFF = 10, 18.0


class Run(NamedTuple):
    seconds: float
    columns: dict[str, np.ndarray]  # of the log


def is_installed() -> bool:
    return shutil.which("beast-mcmc") is not None


def run(xml: str, seed: int = 1) -> Run:
    options = f"-seed {seed} -threads 0 -beagle_CPU -beagle_SSE -beagle_double -beagle_instances 1"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "run.xml").write_text(xml)
        started = time.perf_counter()
        done = subprocess.run(
            ["beast-mcmc", *options.split(), "run.xml"], cwd=folder, capture_output=True, text=True
        )
        seconds = time.perf_counter() - started
        if done.returncode or "Using BEAGLE resource" not in done.stdout:
            raise RuntimeError(f"BEAST failed, or ran without BEAGLE:\n{done.stdout}{done.stderr}")
        lines = Path(folder, "run.log").read_text().splitlines()
    header, *rows = (line.split() for line in lines if not line.startswith("#"))
    return Run(seconds, dict(zip(header, np.array(rows, float).T, strict=True)))


def _tag(name: str, *inside: str, **attributes: object) -> str:
    given = "".join(f' {key}="{value}"' for key, value in attributes.items())
    return f"<{name}{given}>{''.join(inside)}</{name}>\n"


def _new(role: str, name: str, value: object, **attributes: object) -> str:
    return _tag(role, _tag("parameter", id=name, value=value, **({"lower": 0} | attributes)))


def _use(name: str, kind: str = "parameter") -> str:
    return _tag(kind, idref=name)


def _scale(name: str, weight: int) -> str:
    return _tag("scaleOperator", _use(name), scaleFactor=0.75, weight=weight)


def _lognormal(name: str, mean: float, sd: float) -> str:
    return _tag(
        "logNormalPrior", _use(name), mean=mean, stdev=sd, offset=0, meanInRealSpace="false"
    )


def _exponential(name: str, mean: float) -> str:
    return _tag("exponentialPrior", _use(name), mean=mean, offset=0)


class _Piece(NamedTuple):
    model: str
    priors: str
    operators: str
    logged: list[str]


_TREE = _use("tree", "treeModel")


def _sites() -> _Piece:
    frequencies = _new("frequencies", "frequencies", "0.25 0.25 0.25 0.25", upper=1)
    model = _tag("frequencyModel", frequencies, dataType="nucleotide")
    hky = _tag("HKYModel", _tag("frequencies", model), _new("kappa", "kappa", 5), id="hky")
    gamma = _tag("gammaShape", _tag("parameter", id="shape", value=0.5, lower=0), gammaCategories=4)
    exchange = _tag("deltaExchange", _use("frequencies"), delta=0.01, weight=1)
    return _Piece(
        hky
        + _tag("siteModel", _tag("substitutionModel", _use("hky", "HKYModel")), gamma, id="sites"),
        _lognormal("kappa", 1, 1.25) + _exponential("shape", 0.5),
        _scale("kappa", 1) + _scale("shape", 1) + exchange,
        ["kappa", "shape", "frequencies"],
    )


def _clock(kind: str, rate: float) -> _Piece:
    up_down = _tag("up", _use("heights")), _tag("down", _use("clock_rate"))
    moves = _scale("clock_rate", 3) + _tag("upDownOperator", *up_down, scaleFactor=0.75, weight=3)
    prior = _lognormal("clock_rate", -6, 2)
    if kind == "strict":
        model = _tag("strictClockBranchRates", _new("rate", "clock_rate", rate), id="clock")
        return _Piece(model, prior, moves, ["clock_rate"])
    # Unlike clock_spread, BEAST's standard deviation is that of the rates, not of their logs.
    moments = _new("mean", "clock_rate", rate), _new("stdev", "rate_sd", rate / 3)
    law = _tag("distribution", _tag("logNormalDistributionModel", *moments, meanInRealSpace="true"))
    categories = _tag("rateCategories", _tag("parameter", id="categories"))
    moves += _scale("rate_sd", 3) + _tag("uniformIntegerOperator", _use("categories"), weight=10)
    moves += _tag("swapOperator", _use("categories"), size=1, weight=10, autoOptimize="false")
    return _Piece(
        _tag("discretizedBranchRates", _TREE, law, categories, id="clock"),
        prior + _exponential("rate_sd", 1 / 3),
        moves,
        ["clock_rate", "rate_sd"],
    )


def _population(kind: str, cutoff: float, log_precision: float) -> _Piece:
    tree = _tag("populationTree", _TREE)
    if kind == "constant":
        size = _tag("constantSize", _new("populationSize", "population_size", 5), units="years")
        return _Piece(
            _tag("coalescentLikelihood", _tag("model", size), tree, id="coalescent"),
            _use("coalescent", "coalescentLikelihood") + _lognormal("population_size", 2, 2),
            _scale("population_size", 3),
            ["population_size"],
        )
    grid = (
        _new("populationSizes", "log_sizes", 1.5, dimension=EPOCHS, lower="-Infinity"),
        _new("precisionParameter", "precision", 5),
        _new("numGridPoints", "points", EPOCHS - 1),
        _new("cutOff", "cutoff", cutoff),
    )
    walk = _tag("randomWalkOperator", _use("log_sizes"), windowSize=1, weight=10)
    return _Piece(
        _tag("gmrfSkyGridLikelihood", *grid, tree, id="skygrid"),
        _use("skygrid", "gmrfSkyGridLikelihood") + _lognormal("precision", log_precision, 1),
        walk + _scale("precision", 2),
        ["log_sizes", "precision"],
    )


def _data(alignment: pj.Alignment, tree: pj.Tree, dates: dict) -> str:
    """With plain names. The tree's lengths are times."""
    rows, names = alignment.to_dict(), [f"t{k}" for k in range(len(tree.names))]
    pairs = list(zip(names, tree.names, strict=True))
    taxa = [
        _tag("taxon", _tag("date", value=dates[old], direction="forwards", units="years"), id=new)
        for new, old in pairs
    ]
    sequences = [_tag("sequence", _use(new, "taxon"), rows[old]) for new, old in pairs]
    heights = [
        _tag("nodeHeights", _tag("parameter", id=name), internalNodes="true", rootNode=with_root)
        for name, with_root in (("inner_heights", "false"), ("heights", "true"))
    ]
    newick = pj.Tree(names, tree.parents, tree.lengths).newick()
    return (
        _tag("taxa", *taxa, id="taxa")
        + _tag("patterns", _tag("alignment", *sequences, dataType="nucleotide"), id="patterns")
        + _tag(
            "treeModel",
            _tag("newick", newick, usingDates="true"),
            _tag("rootHeight", _tag("parameter", id="root_height")),
            *heights,
            id="tree",
        )
    )


def analysis(
    alignment: pj.Alignment,
    tree: pj.Tree,
    dates: dict,
    states: int,
    clock: str = "strict",
    tree_prior: str = "constant",
    rate: float = 0.005,
    cutoff: float = CUTOFF,
    log_precision: float = 2,
    sample_topology: bool = False,
) -> str:
    """HKY+FO+G4. The operators and weights are BEAUti's.

    `log_precision` is the mean of the normal prior on the log of a skygrid's precision.
    """
    pieces = _sites(), _clock(clock, rate), _population(tree_prior, cutoff, log_precision)
    parts = _use("patterns", "patterns"), _use("sites", "siteModel")
    likelihood = _tag(
        "treeDataLikelihood",
        _tag("partition", *parts),
        _TREE,
        _use("clock", "branchRates"),
        id="data",
        useAmbiguities="false",
    )
    moves = [_scale("root_height", 3), _tag("uniformOperator", _use("inner_heights"), weight=30)]
    if sample_topology:
        moves.append(_tag("subtreeSlide", _TREE, size=1, gaussian="true", weight=30))
        weights = {"narrowExchange": 30, "wideExchange": 3, "wilsonBalding": 3}
        moves += [_tag(name, _TREE, weight=weight) for name, weight in weights.items()]
    data = _use("data", "treeDataLikelihood")
    columns = [_use(name) for x in pieces for name in x.logged]
    columns += _use("root_height"), _use("inner_heights")
    length = _tag("treeLengthStatistic", _TREE, id="tree_length")
    every = max(1, states // 10_000)
    chain = _tag(
        "mcmc",
        _tag("joint", _tag("prior", *(x.priors for x in pieces)), _tag("likelihood", data)),
        _tag("operators", *(x.operators for x in pieces), *moves),
        _tag("log", data, length, *columns, logEvery=every, fileName="run.log"),
        id="mcmc",
        chainLength=states,
        autoOptimize="true",
    )
    return _tag(
        "beast",
        _data(alignment, tree, dates),
        *(x.model for x in pieces),
        likelihood,
        chain,
        version="1.10.4",
    )
