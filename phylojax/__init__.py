"""Differentiable phylogenetics on JAX."""

import os as _os

import jax as _jax

if "JAX_ENABLE_X64" not in _os.environ:
    _jax.config.update("jax_enable_x64", True)

from phylojax._analysis.fit import fit
from phylojax._analysis.result import FitResult
from phylojax._data.alignment import Alignment
from phylojax._data.alphabets import Alphabet
from phylojax._errors import InputError, InputWarning
from phylojax._io.files import (
    example_path,
    read_alignment,
    read_tree,
    read_trees,
    write_alignment,
    write_tree,
)
from phylojax._likelihood.likelihood import Likelihood, log_likelihood
from phylojax._models.gamma import Gamma
from phylojax._models.gtr import GTR
from phylojax._models.model import Model
from phylojax._models.nucleotide import F81, HKY, JC, K80, TN93
from phylojax._models.parameters import fix, free, parameter, unconstrain
from phylojax._models.spelling import parse_model
from phylojax._models.substitution import AbstractSubstitution
from phylojax._trees.tree import Tree, parse_newick

__all__ = [
    "F81",
    "GTR",
    "HKY",
    "JC",
    "K80",
    "TN93",
    "AbstractSubstitution",
    "Alignment",
    "Alphabet",
    "FitResult",
    "Gamma",
    "InputError",
    "InputWarning",
    "Likelihood",
    "Model",
    "Tree",
    "example_path",
    "fit",
    "fix",
    "free",
    "log_likelihood",
    "parameter",
    "parse_model",
    "parse_newick",
    "read_alignment",
    "read_tree",
    "read_trees",
    "unconstrain",
    "write_alignment",
    "write_tree",
]
__version__ = "0.1.0"
