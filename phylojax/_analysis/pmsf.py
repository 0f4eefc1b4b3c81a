"""Posterior mean site frequencies (PMSF; Wang et al. 2018), which stand in for a profile mixture.

The mixture is fitted once, on a guide tree. Each site then gets one profile: the mean of the
mixture's profiles, weighted by their posterior probabilities at that site.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from phylojax._data.alignment import Alignment
from phylojax._data.partitioned_data import as_parts
from phylojax._fit.estimate import FixedLengths
from phylojax._fit.fit import fit
from phylojax._likelihood.components import at_sites, by_component, is_linear_in_weights
from phylojax._likelihood.likelihood import Likelihood
from phylojax._models import protein_mixtures
from phylojax._models.fixing import fix
from phylojax._models.model import Model, as_model
from phylojax._models.parameters import as_array
from phylojax._models.strings.parse import parse_model
from phylojax._models.substitution import AbstractProcess
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, expect
from phylojax._util.jit import quick_jit

DEFAULT_MIXTURE = "LG+C20+F+G4"


def pmsf(
    alignment: Alignment,
    guide: Tree | ArrayLike,
    model: Model | AbstractProcess | str = DEFAULT_MIXTURE,
    *,
    fix_lengths: FixedLengths = False,
    engine: str = "auto",
    progress: bool | None = None,
) -> Model:
    """The model with posterior mean site frequencies, for `fit`, `search` or `bootstrap`.

    It is a `BySite` model with the mixture's exchangeabilities and rates across sites. Its
    frequencies are fixed, and so are exchangeabilities that were estimated on the guide tree.

    Args:
        alignment: The sequences, without partitions.
        guide: The guide tree, on which the mixture is fitted. Or the frequencies themselves, as
            `[site, state]`, such as `read_site_frequencies` returns; nothing is then fitted.
        model: A mixture of profiles, or its model string; by default `"LG+C20+F+G4"`. With given
            frequencies it needs no profiles, and may be such as `"LG+G4"`.
        fix_lengths: Hold the guide tree's lengths: all of them, or those where a boolean array is
            true. By default they are estimated.
        engine: `"native"` (C++, for CPUs), `"jax"` (any device), `"cuda"`, or `"auto"` for the
            fastest that can run.
        progress: Whether to show a progress bar. By default it shows on a terminal or in a
            notebook.
    """
    expect(alignment, Alignment, "read_alignment")
    if as_parts(alignment, None).names:
        raise InputError("Site frequencies need data of one kind, without partitions.")
    model = parse_model(model, alignment) if isinstance(model, str) else as_model(model)
    protein_mixtures.common_matrix(model)
    if model.ascertainment is not None:
        raise InputError("Site frequencies cannot be combined with +ASC.")
    if not isinstance(guide, Tree):
        return protein_mixtures.by_site(model, _checked(guide, alignment))
    if not is_linear_in_weights(model):
        raise InputError(f"A guide tree needs a mixture of profiles, such as {DEFAULT_MIXTURE}.")
    fitted = fit(alignment, guide, model, fix_lengths=fix_lengths, engine=engine, progress=progress)
    likelihood = Likelihood(alignment, guide, engine=engine)
    frequencies = quick_jit(_posterior_means)(likelihood, fitted.model, fitted.lengths)
    return fix(protein_mixtures.by_site(fitted.model, frequencies), "exchangeabilities")


def _checked(guide: Any, alignment: Alignment) -> Float[Array, "site state"]:
    if not isinstance(guide, np.ndarray | jax.Array | list):
        raise InputError(
            "The guide is a tree, as from read_tree, or frequencies, as from "
            f"read_site_frequencies, but not {guide!r:.60}."
        )
    frequencies = as_array(guide, "The site frequencies")
    if frequencies.shape != (shape := (alignment.n_sites, len(alignment.alphabet.states))):
        raise InputError(
            f"The alignment has {shape[0]} sites of {shape[1]} states, but the site frequencies "
            f"have shape {frequencies.shape}. They must come from the same alignment."
        )
    return frequencies


def _posterior_means(
    likelihood: Likelihood, model: Any, lengths: Array
) -> Float[Array, "site state"]:
    """As in IQ-TREE, the posterior is that of a site that is not in the invariant class."""
    if model.invariant is not None:
        lengths = lengths / (1 - model.invariant)
        model = dataclasses.replace(model, invariant=None)
    logs = at_sites(likelihood, by_component(likelihood, model, lengths)[0].T)
    posteriors = jax.nn.softmax(logs + jnp.log(model.substitution.weights)[None])
    return jnp.matmul(posteriors, protein_mixtures.profiles_of(model), precision="highest")
