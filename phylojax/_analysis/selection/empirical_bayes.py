"""Which codons are under positive selection, under codeml's site models."""

import itertools
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from phylojax._analysis.sites import posteriors
from phylojax._likelihood.binding import Lengths
from phylojax._likelihood.likelihood import AnyLengths, Likelihood, arguments_of
from phylojax._likelihood.prepared import PreparedData
from phylojax._models.model import Model
from phylojax._models.omega import M8, AbstractOmegaClasses, BranchSite, M2a
from phylojax._models.parameters import fixed_names
from phylojax._models.partitioned import AnyModel
from phylojax._models.substitution import mean_rate
from phylojax._util.errors import InputError
from phylojax._util.tables import Tabular

# The priors of Yang, Wong and Nielsen (2005) are uniform, and each is taken at ten midpoints.
_POINTS = 10
_MIDPOINTS = (np.arange(_POINTS) + 0.5) / _POINTS
_LOW, _HIGH, _SHAPES = _MIDPOINTS, 1 + 10 * _MIDPOINTS, 2 * _MIDPOINTS


class SiteSelection(eqx.Module, Tabular):
    """Posteriors for each codon. Under a branch-site model they are for the marked branches.

    Attributes:
        probabilities: The posterior probability that omega is above 1.
        omegas: The posterior mean of omega.
        method: `"BEB"` (Bayes empirical Bayes) or `"NEB"` (naive empirical Bayes).
    """

    probabilities: Float[Array, " site"]
    omegas: Float[Array, " site"]
    method: str = eqx.field(static=True)

    def _columns(self) -> dict[str, Any]:
        sites = np.arange(len(self.omegas)) + 1
        return {"site": sites, "probability": self.probabilities, "omega": self.omegas}


def site_selection(
    likelihood: Likelihood, model: AnyModel, lengths: AnyLengths, *, method: str | None = None
) -> SiteSelection:
    """The evidence for positive selection at each site, under one of codeml's site models.

    Args:
        likelihood: Codons on a tree.
        model: A fitted `M1a`, `M2a`, `M7`, `M8` or `BranchSite`.
        lengths: The branch lengths, in the order of the tree's, such as `result.lengths` of a fit.
        method: `"NEB"` (naive empirical Bayes) takes the estimates as true. `"BEB"` (Bayes
            empirical Bayes) averages over the weights and omegas of the classes. It is the default
            for `M2a`, `M8` and `BranchSite`, if their omega is free.
    """
    prepared, whole, lengths = arguments_of(likelihood, model, lengths)
    if not isinstance(whole, Model) or not isinstance(whole.substitution, AbstractOmegaClasses):
        raise InputError(
            "site_selection needs one model of M1a, M2a, M7, M8 or BranchSite. For the classes of "
            "other mixtures, use site_posteriors."
        )
    classes = whole.substitution
    # The prior would overrule a null model, in which the selected sites' omega is held at 1.
    has_prior = isinstance(classes, M2a | M8 | BranchSite) and fixed_names(classes).isdisjoint(
        ["omega", "omega2"]
    )
    methods = ["BEB", "NEB"] if has_prior else ["NEB"]
    chosen = methods[0] if method is None else str(method).upper()
    if chosen not in methods:
        raise InputError(
            f"For this model the method must be {' or '.join(methods)}, not {method!r}."
        )
    return _selection(prepared, whole, lengths, chosen)


@eqx.filter_jit
def _selection(
    prepared: PreparedData, model: Model, lengths: Lengths, method: str
) -> SiteSelection:
    classes = model.substitution
    assert isinstance(classes, AbstractOmegaClasses)
    if method == "NEB":
        omegas, chances = classes.class_omegas, posteriors(prepared, model, lengths).components
    else:
        omegas, chances = _averaged(prepared, model, classes, lengths)
    foreground = omegas.reshape(len(omegas), -1)[None, :, -1]
    selected, mean = ((chances * x).sum(axis=1) for x in (foreground > 1, foreground))
    return SiteSelection(selected, mean, method)


class _Grid(AbstractOmegaClasses):
    omegas: Float[Array, "class *mark"]

    @property
    def class_weights(self) -> Float[Array, " class"]:
        return jnp.full(len(self.omegas), 1 / len(self.omegas))

    @property
    def class_omegas(self) -> Float[Array, "class *mark"]:
        return self.omegas


def _averaged(
    prepared: PreparedData, model: Model, classes: AbstractOmegaClasses, lengths: Lengths
) -> tuple[Array, Float[Array, "site class"]]:
    """Bayes empirical Bayes. As in codeml, the synonymous lengths stay at their estimates."""
    omegas, weights = _beta_prior() if isinstance(classes, M8) else _triangle_prior(classes)
    grid = _Grid(classes.codons, jnp.asarray(omegas))
    stretch = mean_rate(grid) / mean_rate(classes)
    marks = prepared.groups[0].plan.steps.labels
    lengths *= jnp.broadcast_to(stretch.at[marks].get(mode="clip"), lengths.shape)
    relative = posteriors(
        prepared, eqx.tree_at(lambda x: x.substitution, model, grid), lengths
    ).components
    mixed = jnp.matmul(relative, weights.T, precision="highest")
    mixed = jnp.where(mixed == 0, 1, mixed)  # for a site in no part
    posterior = jax.nn.softmax(jnp.log(mixed).sum(axis=0))
    return grid.omegas, relative * jnp.matmul(posterior[None] / mixed, weights, precision="highest")


def _beta_prior() -> tuple[Float[np.ndarray, " class"], Float[np.ndarray, "point class"]]:
    """The BEB grid of M8: the omega of each class, and the class weights at each grid point."""
    from scipy import special

    edges = np.linspace(0, 1, _POINTS + 1)
    bins = [np.diff(special.betainc(p, q, edges)) for p, q in itertools.product(_SHAPES, _SHAPES)]
    points = itertools.product(_MIDPOINTS, bins, np.eye(_POINTS))
    weights = [np.hstack([share * beta, (1 - share) * high]) for share, beta, high in points]
    return np.hstack([_LOW, _HIGH]), np.array(weights)


def _triangle_prior(
    classes: AbstractOmegaClasses,
) -> tuple[Float[np.ndarray, "class *mark"], Float[np.ndarray, "point class"]]:
    """Three weights lie at the centres of 100 equal triangles."""
    corners = [
        (i + k / 3, j + k / 3) for k in (1, 2) for i in range(_POINTS) for j in range(_POINTS)
    ]
    shares = [
        (a / _POINTS, b / _POINTS, 1 - (a + b) / _POINTS) for a, b in corners if a + b < _POINTS
    ]
    points = itertools.product(shares, np.eye(_POINTS), np.eye(_POINTS))
    if isinstance(classes, M2a):
        weights = [np.hstack([p0 * low, p1, p2 * high]) for (p0, p1, p2), low, high in points]
        return np.hstack([_LOW, 1, _HIGH]), np.array(weights)
    weights = [
        np.hstack([p0 * low, p1, p2 / (p0 + p1) * np.outer(np.append(p0 * low, p1), high).ravel()])
        for (p0, p1, p2), low, high in points
    ]
    background = np.append(_LOW, 1)
    pairs = [*zip(background, background, strict=True), *itertools.product(background, _HIGH)]
    return np.array(pairs), np.array(weights)
