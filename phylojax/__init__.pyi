"""The public names. lazy_loader imports each from here when it is first used."""

from . import bayes, dp, plot
from ._analysis.ancestors import AncestralStates, ancestral_states
from ._analysis.autocorrelation import AutocorrelatedRates, autocorrelated_rates
from ._analysis.branches import (
    BranchDerivatives,
    branch_derivatives,
    substitution_counts,
)
from ._analysis.engine_ranking import Timing, rank_engines
from ._analysis.placement.place import place
from ._analysis.placement.result import Placement, Placements
from ._analysis.pmsf import pmsf
from ._analysis.selection.empirical_bayes import SiteSelection, site_selection
from ._analysis.selection.result import SelectionTest, SelectionTests
from ._analysis.selection.run import selection_test
from ._analysis.simulation import Simulation, simulate
from ._analysis.sites import SitePosteriors, site_posteriors
from ._data.alignment import Alignment
from ._data.alphabets import Alphabet
from ._data.concatenation import concatenate
from ._data.partitions import Part, codon_positions
from ._fit.fit import fit
from ._fit.model_selection import (
    Ranking,
    RatioTest,
    choose_model,
    likelihood_ratio_test,
)
from ._fit.optimum import Optimum, optimum
from ._fit.result import FitResult
from ._io.alignments import read_alignment, read_alignments, write_alignment
from ._io.dates import dates_from_names, read_dates
from ._io.example_files import example_path
from ._io.partitions import read_partitions, write_partitions
from ._io.predictors import read_predictors
from ._io.preferences import read_preferences
from ._io.sequences import read_sequences
from ._io.site_frequencies import read_site_frequencies, write_site_frequencies
from ._io.traits import read_traits
from ._io.trees import iter_trees, read_tree, read_trees, write_tree, write_trees
from ._likelihood.batch import LikelihoodBatch
from ._likelihood.incremental import Incremental
from ._likelihood.likelihood import Likelihood, log_likelihood
from ._likelihood.memory import Memory, estimate_memory
from ._likelihood.transitions import root_weights, transition_matrices
from ._models.codon import GY94, MG94, MG94REV, MutSel, codon_frequencies, nucleotide_frequencies
from ._models.covarion import Covarion
from ._models.emissions import AbstractEmission, SequencingError
from ._models.expcm import ExpCM
from ._models.fixing import fix, free, unconstrain
from ._models.gamma import Gamma
from ._models.genotypes import GT10, GT16, GenotypeError
from ._models.gtr import GTR
from ._models.mixtures import ByBranch, ByEpoch, BySite, Mixture
from ._models.mk import Mk, MkByCharacter
from ._models.model import Model
from ._models.nucleotide import F81, HKY, JC, K80, TN93, TiedGTR
from ._models.omega import M7, M8, BranchSite, M1a, M2a
from ._models.parameters import parameter
from ._models.partitioned import Partitioned
from ._models.protein import Empirical
from ._models.protein_files import write_matrix, write_profiles
from ._models.rates import AbstractRates, FreeRates
from ._models.regression import RateRegression
from ._models.strings.parse import parse_model
from ._models.substitution import AbstractSubstitution
from ._models.unrestricted import UNREST
from ._search.concordance import gene_concordance, site_concordance, transfer_bootstrap
from ._search.schemes import merge_partitions
from ._search.search import search
from ._search.support import Support, bootstrap, sh_alrt
from ._search.tree_tests import TreeComparison, compare_trees
from ._search.ultrafast import ultrafast_bootstrap
from ._trees.comparison import common_taxa, robinson_foulds
from ._trees.splits import consensus, maximum_clade_credibility, split_frequencies
from ._trees.stacking import stack_trees
from ._trees.tree import Tree, parse_newick
from ._util.errors import InputError, InputWarning

__all__ = [
    "F81",
    "GT10",
    "GT16",
    "GTR",
    "GY94",
    "HKY",
    "JC",
    "K80",
    "M7",
    "M8",
    "MG94",
    "MG94REV",
    "TN93",
    "UNREST",
    "AbstractEmission",
    "AbstractRates",
    "AbstractSubstitution",
    "Alignment",
    "Alphabet",
    "AncestralStates",
    "AutocorrelatedRates",
    "BranchDerivatives",
    "BranchSite",
    "ByBranch",
    "ByEpoch",
    "BySite",
    "Covarion",
    "Empirical",
    "ExpCM",
    "FitResult",
    "FreeRates",
    "Gamma",
    "GenotypeError",
    "Incremental",
    "InputError",
    "InputWarning",
    "Likelihood",
    "LikelihoodBatch",
    "M1a",
    "M2a",
    "Memory",
    "Mixture",
    "Mk",
    "MkByCharacter",
    "Model",
    "MutSel",
    "Optimum",
    "Part",
    "Partitioned",
    "Placement",
    "Placements",
    "Ranking",
    "RateRegression",
    "RatioTest",
    "SelectionTest",
    "SelectionTests",
    "SequencingError",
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
    "gene_concordance",
    "iter_trees",
    "likelihood_ratio_test",
    "log_likelihood",
    "maximum_clade_credibility",
    "merge_partitions",
    "nucleotide_frequencies",
    "optimum",
    "parameter",
    "parse_model",
    "parse_newick",
    "place",
    "plot",
    "pmsf",
    "rank_engines",
    "read_alignment",
    "read_alignments",
    "read_dates",
    "read_partitions",
    "read_predictors",
    "read_preferences",
    "read_sequences",
    "read_site_frequencies",
    "read_traits",
    "read_tree",
    "read_trees",
    "robinson_foulds",
    "root_weights",
    "search",
    "selection_test",
    "sh_alrt",
    "simulate",
    "site_concordance",
    "site_posteriors",
    "site_selection",
    "split_frequencies",
    "stack_trees",
    "substitution_counts",
    "transfer_bootstrap",
    "transition_matrices",
    "ultrafast_bootstrap",
    "unconstrain",
    "write_alignment",
    "write_matrix",
    "write_partitions",
    "write_profiles",
    "write_site_frequencies",
    "write_tree",
    "write_trees",
]
__version__: str
