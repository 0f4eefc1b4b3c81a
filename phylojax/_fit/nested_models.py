"""Named models as special cases of one general model, so that their fits share compiled code."""

from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from phylojax._fit.objective import Ties
from phylojax._models.fixing import fix
from phylojax._models.gtr import GTR
from phylojax._models.model import Model
from phylojax._models.named_parameters import parameters_of
from phylojax._models.nucleotide import F81, HKY, JC, K80, TN93, TiedGTR, positions_of
from phylojax._models.protein import Empirical

_TIES: dict[type, str] = {
    JC: "000000",
    F81: "000000",
    K80: "010010",
    HKY: "010010",
    TN93: "010020",
    GTR: "012345",
}


class Embedding(NamedTuple):
    general: Model
    ties: Ties
    special: Callable[[Any], Model]  # from the fitted general model, back to the named one


def embed(model: Model) -> Embedding:
    """Express a model as a GTR with ties. It must fix all its exchangeabilities or none."""
    named: Any = model.substitution
    entries = parameters_of(named)
    frequencies = next((x for x in entries if x.name == "frequencies"), None)
    rates, ties = [x for x in entries if x.name != "frequencies"], {}
    values = np.ones(4) / 4 if frequencies is None else np.asarray(frequencies.value)
    if isinstance(named, Empirical):
        general = fix(GTR(named.exchangeabilities, values), "exchangeabilities")
    elif isinstance(named, (*_TIES, TiedGTR)) and len(values) == 4:
        positions = positions_of(named.ties if isinstance(named, TiedGTR) else _TIES[type(named)])
        general = GTR(np.hstack([*(np.asarray(x.value) for x in rates), 1.0])[positions], values)
        held = (positions == positions[-1]) | any(x.fixed for x in rates)
        ties["exchangeabilities"] = np.where(held, -1, positions)[:-1]
    else:
        return Embedding(model, {}, lambda fitted: fitted)
    if frequencies is None or frequencies.fixed:
        ties["frequencies"] = np.full(len(values) - 1, -1)

    def special(fitted: Any) -> Model:
        leaves, structure = jax.tree.flatten(named)
        for k, entry in enumerate(x for x in rates if not x.fixed):
            distinct = np.asarray(fitted.substitution.exchangeabilities)
            distinct = distinct[np.unique(positions, return_index=True)[1]]
            leaves[entry.position] = jax.device_put(distinct if entry.value.ndim else distinct[k])
        if frequencies is not None and not frequencies.fixed:
            leaves[frequencies.position] = fitted.substitution.frequencies
        return _with_substitution(fitted, jax.tree.unflatten(structure, leaves))

    return Embedding(_with_substitution(model, general), ties, special)


def _with_substitution(model: Model, substitution: Any) -> Model:
    return eqx.tree_at(lambda x: x.substitution, model, substitution)
