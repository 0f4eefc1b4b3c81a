"""A discrete trait in a dating run: its model, and its states and moves through the draws."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, Integer

from phylojax._analysis.ancestors import branch_ends, node_probabilities
from phylojax._data import taxa
from phylojax._data.alignment import Alignment, on_taxa
from phylojax._data.dates import span
from phylojax._data.partitioned_data import as_parts
from phylojax._likelihood.histories import lowered_by_part
from phylojax._likelihood.likelihood import Likelihood
from phylojax._models.fixing import fix_fields
from phylojax._models.mixtures import ByEpoch
from phylojax._models.model import Model
from phylojax._models.regression import RateRegression
from phylojax._models.strings.choice import ModelChoice, choose
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, expect, listing, located, warn
from phylojax.bayes._dating.trait_moves import Lineages, expected_moves
from phylojax.bayes._sequence_model import parameter_labels

PREFIX = "trait_"  # of the trait's sites
_DRAWS = 200  # about so many give the ancestral states and the moves
_PERIODS = 20


class Trait(NamedTuple):
    """The trait of the tips, and its model. `trait_rate` takes the place of the model's scale."""

    data: Alignment
    model: Model
    predictors: list[str]
    epochs: list[str]  # their names, the latest first; none unless `date` made them

    @property
    def rate_shape(self) -> tuple[int, ...]:
        return (len(self.epochs),) if self.epochs else ()

    def at_rate(self, model: Model, rate: Array, durations: Array) -> tuple[Model, Array]:
        """The model and the branch lengths under `trait_rate`."""
        if not self.epochs:
            return model, rate * durations
        return eqx.tree_at(lambda x: x.substitution.rates, model, rate), durations

    def labels(self) -> dict[str, list[str]]:
        labels = parameter_labels(self.model, self.data) | {"coefficients": self.predictors}
        if self.epochs:
            labels |= {"rate": self.epochs, "coefficients": self.epochs}
            labels["coefficients:1"] = self.predictors
        return {PREFIX + name: x for name, x in labels.items() if x}


def trait_on(
    tree: Tree,
    trait: Alignment | None,
    given: ModelChoice,
    predictors: Mapping[str, Any] | None,
    changes: Iterable[Any],
    present: float,
) -> Trait | None:
    """The trait in the order of the tips. Other taxa are dropped, and missing tips are unknown."""
    dates = _dates_of(changes, present)
    if trait is None:
        if predictors is not None or dates:
            raise InputError("Predictors and epochs of a trait need the trait too.")
        return None
    expect(trait, Alignment, "read_traits")
    if trait.n_sites != 1:
        raise InputError(f"A trait has one site, unlike {trait!r}.")
    meant = taxa.meanings(trait.names, tree.names)
    rows = {meant[name]: row for row, name in enumerate(trait.names) if name in meant}
    if not rows:
        raise InputError(
            f"The trait names no tip of the tree: {listing(trait.names)}. If another column of the "
            "table has the tips' names, give read_traits taxa=tree.names."
        )
    if lacking := [tip for tip in tree.names if tip not in rows]:
        warn(f"These tips have no trait, so theirs counts as unknown: {listing(lacking)}.")
    trait = on_taxa(trait, tree.names, [rows.get(tip, -1) for tip in tree.names])
    if predictors is not None:
        if not isinstance(given, str) or given != "MK":
            raise InputError(
                "Predictors make the trait's model, so give them or a model, not both."
            )
        given = _regression(predictors, len(trait.alphabet.states))
    with located("The trait's model"):
        model = choose(given, as_parts(trait, None))
    expect(model, Model, "parse_model")
    model, epochs = eqx.tree_at(lambda x: x.scale, model, None, is_leaf=lambda x: x is None), []
    if dates:
        count = len(dates) + 1
        by_epoch = ByEpoch(
            [model.substitution] * count, present - np.array(dates), rates=[1] * count
        )
        model = eqx.tree_at(
            lambda x: x.substitution, model, fix_fields(by_epoch, ["changes", "rates"])
        )
        epochs = [*(f"from {date:.7g}" for date in dates), f"before {dates[-1]:.7g}"]
    return Trait(trait, model, list(predictors or ()), epochs)


def _dates_of(changes: Iterable[Any], present: float) -> list[float]:
    """The dates between the epochs, the latest first. A month counts from its start."""
    try:
        dates = sorted({span(x)[0] for x in np.atleast_1d(np.array(changes, object))}, reverse=True)
    except (TypeError, ValueError):
        raise InputError(f"The trait's epochs meet at dates, unlike {changes!r:.60}.") from None
    if dates and not -np.inf < dates[-1] <= dates[0] < present:
        raise InputError(f"The trait's epochs must meet before the latest tip, at {present:.7g}.")
    return dates


def _regression(predictors: Mapping[str, Any], states: int) -> RateRegression:
    if not isinstance(predictors, Mapping) or not predictors:
        raise InputError("Predictors are a dict of names and matrices, as from read_predictors.")
    for name, matrix in predictors.items():
        if np.shape(matrix) != (states, states):
            raise InputError(
                f"The predictor {name!r} has shape {np.shape(matrix)}, but the trait has {states} "
                "states. It needs a row and a column for each."
            )
    return RateRegression(np.array(list(predictors.values())))


def reconstruct(
    of_draw: Callable[[dict[str, Array]], tuple[Likelihood, Model, Array]],
    samples: dict[str, np.ndarray],
    nodes: Integer[np.ndarray, "draw node"],
) -> dict[str, Any]:
    """As JSON: the mean probabilities at these nodes, and the moves between some heights."""

    @jax.jit
    def vectors(draw: dict[str, Array]) -> Any:
        likelihood, *_ = given = of_draw(draw)
        (lowering,) = lowered_by_part(*given)
        return likelihood.parents, node_probabilities(*given)[:, 0], branch_ends(*given), lowering

    stride = max(1, len(nodes) // _DRAWS)
    ends = np.linspace(0, samples["heights"][::stride, -1].max(), _PERIODS + 1)
    probabilities, moves = [], []
    for k in range(0, len(nodes), stride):
        draw = jax.tree.map(functools.partial(np.take, indices=k, axis=0), samples)
        parents, by_node, sides, (evolution, edges) = jax.device_get(vectors(draw))
        probabilities.append(by_node[nodes[k]])
        tops, bottoms = draw["heights"][parents], draw["heights"][:-1]
        rates = evolution.rates * evolution.lengths.sum() / (tops - bottoms).sum()
        classes = zip(*(x.swapaxes(0, 1) for x in sides), rates, strict=False)
        each = (Lineages(tops, bottoms, above, below, own, edges) for above, below, own in classes)
        moves.append(np.sum([expected_moves(x, ends[1:-1]) for x in each], axis=0))
    means: Float[np.ndarray, "period state state"] = np.mean(moves, axis=0)
    return {
        "probabilities": np.mean(probabilities, axis=0).tolist(),
        "heights": ends.tolist(),
        "moves": means.round(8).tolist(),
    }
