"""Dynamic programming: recursions on trees and tables, pairwise alignment, HMMs and assembly."""

from phylojax.dp._assembly import ExtendedContigs, extend_contigs
from phylojax.dp._brownian import brownian_log_likelihood
from phylojax.dp._hmm import HMM, StatePath
from phylojax.dp._pairwise import PairwiseAlignment, align, alignment_scores, edit_distance
from phylojax.dp._parsimony import Parsimony, parsimony
from phylojax.dp._profile import ProfileHMM
from phylojax.dp._scoring import Scoring
from phylojax.dp._table import Table
from phylojax.dp._tree_folds import depths, fold_down, fold_up
from phylojax.dp._wavefronts import Cell

__all__ = [
    "HMM",
    "Cell",
    "ExtendedContigs",
    "PairwiseAlignment",
    "Parsimony",
    "ProfileHMM",
    "Scoring",
    "StatePath",
    "Table",
    "align",
    "alignment_scores",
    "brownian_log_likelihood",
    "depths",
    "edit_distance",
    "extend_contigs",
    "fold_down",
    "fold_up",
    "parsimony",
]
