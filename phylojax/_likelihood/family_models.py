"""The models of a batch: one for all its families, or one for each."""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Integer

from phylojax._models import named_parameters
from phylojax._models.lowering import lower_parts
from phylojax._models.model import Model
from phylojax._models.partitioned import Partitioned, as_whole
from phylojax._util.control import namespace
from phylojax._util.errors import InputError


class FamilyModels(NamedTuple):
    rows: Integer[np.ndarray, " family"]
    model: Model | Partitioned  # one for all of these families, or their stack


def stacks(given: Any, count: int) -> list[FamilyModels]:
    """The checked models of so many families. Those of a list are stacked where they are alike."""
    if not isinstance(given, list | tuple):
        return [_checked(np.arange(count), as_whole(given))]
    if len(given) != count:
        raise InputError(f"There are {len(given)} models for {count} families.")
    models, alike = list(map(as_whole, given)), dict[Any, list[int]]()
    for family, model in enumerate(models):
        leaves, structure = jax.tree.flatten(model)
        kinds = tuple(x.shape if eqx.is_array(x) else x for x in leaves)
        alike.setdefault((structure, kinds), []).append(family)
    return [
        _checked(np.array(rows), jax.tree.map(_stacked, *(models[k] for k in rows)))
        for rows in alike.values()
    ]


def _stacked(*leaves: Any) -> Any:
    return namespace(leaves).stack(leaves) if eqx.is_array(leaves[0]) else leaves[0]


def _checked(rows: np.ndarray, model: Model | Partitioned) -> FamilyModels:
    named_parameters.check(model, stacked=is_stack(model, len(rows)))
    return FamilyModels(rows, model)


def is_stack(model: Model | Partitioned, count: int) -> bool:
    """Whether all its arrays have a first axis of families, and it is no model as it stands."""
    arrays = [x for x in jax.tree.leaves(model) if eqx.is_array(x)]
    if not arrays or any(x.shape[:1] != (count,) for x in arrays):
        return False
    try:
        named_parameters.check(model)
        names = model.names if isinstance(model, Partitioned) else ()
        eqx.filter_eval_shape(lower_parts, model, names, np.ones(len(names) or 1))
    except (TypeError, ValueError):
        return True
    return False


def of_family(model: Model | Partitioned, family: int, count: int) -> Model | Partitioned:
    if not is_stack(model, count):
        return model
    return jax.tree.map(lambda x: x[family] if eqx.is_array(x) else x, model)
