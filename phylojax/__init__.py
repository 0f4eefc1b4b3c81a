"""Differentiable phylogenetics on JAX."""

import ast as _ast
import functools as _functools
import importlib as _importlib
import inspect as _inspect
import os as _os
import sys as _sys
import typing as _typing

# JAX reads the variable when it is imported, which `phylojax --help` need not wait for.
_lent = {"JAX_ENABLE_X64": "1"} if "JAX_ENABLE_X64" not in _os.environ else {}
if _lent and "jax" in _sys.modules:
    _sys.modules["jax"].config.update("jax_enable_x64", True)
    _lent.clear()
_os.environ.update(_lent)

# The one list of where each name is. `__getattr__` follows it when a name is first used.
if _typing.TYPE_CHECKING:
    from phylojax import bayes, dp, plot
    from phylojax._analysis.ancestors import AncestralStates, ancestral_states
    from phylojax._analysis.autocorrelation import AutocorrelatedRates, autocorrelated_rates
    from phylojax._analysis.branches import (
        BranchDerivatives,
        branch_derivatives,
        substitution_counts,
    )
    from phylojax._analysis.comparison import RatioTest, likelihood_ratio_test
    from phylojax._analysis.fit import fit
    from phylojax._analysis.model_choice import Ranking, choose_model
    from phylojax._analysis.placing.place import place
    from phylojax._analysis.placing.result import Placement, Placements
    from phylojax._analysis.posteriors import SitePosteriors, site_posteriors
    from phylojax._analysis.result import FitResult
    from phylojax._analysis.searching.search import search
    from phylojax._analysis.searching.support import Support, bootstrap, sh_alrt
    from phylojax._analysis.searching.tree_tests import TreeComparison, compare_trees
    from phylojax._analysis.selection import SiteSelection, site_selection
    from phylojax._analysis.simulation import Simulation, simulate
    from phylojax._analysis.timing import Timing, rank_engines
    from phylojax._data.alignment import Alignment
    from phylojax._data.alphabets import Alphabet
    from phylojax._data.concatenation import concatenate
    from phylojax._data.partitions import Part, codon_positions
    from phylojax._errors import InputError, InputWarning
    from phylojax._io.alignments import read_alignment, read_alignments, write_alignment
    from phylojax._io.dates import dates_from_names, read_dates
    from phylojax._io.example_files import example_path
    from phylojax._io.partitions import read_partitions, write_partitions
    from phylojax._io.sequences import read_sequences
    from phylojax._io.traits import read_traits
    from phylojax._io.trees import iter_trees, read_tree, read_trees, write_tree, write_trees
    from phylojax._likelihood.incremental import Incremental
    from phylojax._likelihood.likelihood import Likelihood, log_likelihood
    from phylojax._likelihood.needs import Memory, estimate_memory
    from phylojax._models.codon import GY94, MG94, codon_frequencies, nucleotide_frequencies
    from phylojax._models.gamma import Gamma
    from phylojax._models.gtr import GTR
    from phylojax._models.marks import fix, free, unconstrain
    from phylojax._models.mk import Mk, MkByCharacter
    from phylojax._models.model import Model
    from phylojax._models.nucleotide import F81, HKY, JC, K80, TN93, TiedGTR
    from phylojax._models.omega import M7, M8, BranchSite, M1a, M2a
    from phylojax._models.parameters import parameter
    from phylojax._models.partitioned import Partitioned
    from phylojax._models.protein import Empirical
    from phylojax._models.rates import AbstractRates, FreeRates
    from phylojax._models.spelling.parse import parse_model
    from phylojax._models.structures import ByBranch, BySite, Mixture
    from phylojax._models.substitution import AbstractSubstitution
    from phylojax._models.unrestricted import UNREST
    from phylojax._trees.comparison import common_taxa, robinson_foulds
    from phylojax._trees.splits import consensus, maximum_clade_credibility, split_frequencies
    from phylojax._trees.tree import Tree, parse_newick

__all__ = [
    "F81",
    "GTR",
    "GY94",
    "HKY",
    "JC",
    "K80",
    "M7",
    "M8",
    "MG94",
    "TN93",
    "UNREST",
    "AbstractRates",
    "AbstractSubstitution",
    "Alignment",
    "Alphabet",
    "AncestralStates",
    "AutocorrelatedRates",
    "BranchDerivatives",
    "BranchSite",
    "ByBranch",
    "BySite",
    "Empirical",
    "FitResult",
    "FreeRates",
    "Gamma",
    "Incremental",
    "InputError",
    "InputWarning",
    "Likelihood",
    "M1a",
    "M2a",
    "Memory",
    "Mixture",
    "Mk",
    "MkByCharacter",
    "Model",
    "Part",
    "Partitioned",
    "Placement",
    "Placements",
    "Ranking",
    "RatioTest",
    "Simulation",
    "SitePosteriors",
    "SiteSelection",
    "Support",
    "TiedGTR",
    "Timing",
    "Tree",
    "TreeComparison",
    "ancestral_states",
    "autocorrelated_rates",
    "bayes",
    "bootstrap",
    "branch_derivatives",
    "choose_model",
    "codon_frequencies",
    "codon_positions",
    "common_taxa",
    "compare_trees",
    "concatenate",
    "consensus",
    "dates_from_names",
    "dp",
    "estimate_memory",
    "example_path",
    "fit",
    "fix",
    "free",
    "iter_trees",
    "likelihood_ratio_test",
    "log_likelihood",
    "maximum_clade_credibility",
    "nucleotide_frequencies",
    "parameter",
    "parse_model",
    "parse_newick",
    "place",
    "plot",
    "rank_engines",
    "read_alignment",
    "read_alignments",
    "read_dates",
    "read_partitions",
    "read_sequences",
    "read_traits",
    "read_tree",
    "read_trees",
    "robinson_foulds",
    "search",
    "sh_alrt",
    "simulate",
    "site_posteriors",
    "site_selection",
    "split_frequencies",
    "substitution_counts",
    "unconstrain",
    "write_alignment",
    "write_partitions",
    "write_tree",
    "write_trees",
]
__version__ = "0.1.0"


@_functools.cache
def _homes() -> dict[str, str | None]:
    nodes = _ast.walk(_ast.parse(_inspect.getsource(_sys.modules[__name__])))
    return {
        x.name: node.module
        for node in nodes
        if isinstance(node, _ast.ImportFrom)
        for x in node.names
    }


if not _typing.TYPE_CHECKING:  # or type checkers would take any name for one of ours

    def __getattr__(name: str) -> _typing.Any:
        if name not in __all__:
            raise AttributeError(f"module 'phylojax' has no attribute {name!r}")
        _importlib.import_module("jax")
        while _lent:  # or other programs that this one starts would inherit it
            _os.environ.pop(_lent.popitem()[0], None)
        if (home := _homes()[name]) == __name__:
            return _importlib.import_module(f"{__name__}.{name}")
        return globals().setdefault(name, getattr(_importlib.import_module(home), name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
