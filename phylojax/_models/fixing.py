"""Fixing and freeing parameters, and the free ones as unconstrained numbers."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from phylojax._models.named_parameters import (
    matching,
    no_such_parameter,
    parameters_of,
    with_fixed,
    within,
)
from phylojax._models.parameters import AbstractParameterised, lies_in
from phylojax._models.partitioned import Partitioned
from phylojax._util.errors import InputError

M = TypeVar("M", bound=AbstractParameterised)


def fix(model: M, *names: str) -> M:
    """A copy of the model in which the named parameters keep their values during a fit.

    Args:
        model: A model, or a component of one such as `HKY()`.
        *names: Each is a field such as `"kappa"`, a path such as `"rates.shape"`, or a key of a
            fit's `parameters`. In a `Partitioned` model, `"COI.kappa"` is the kappa of the
            partition `COI`. By default all the parameters are fixed.
    """
    return _set_fixed(model, names, fixed=True)


def free(model: M, *names: str) -> M:
    """A copy of the model in which the named parameters are estimated by a fit.

    Args:
        model: A model, or a component of one such as `HKY()`.
        *names: Each is a field such as `"kappa"`, a path such as `"rates.shape"`, or a key of a
            fit's `parameters`. In a `Partitioned` model, `"COI.kappa"` is the kappa of the
            partition `COI`. By default all the parameters are freed.
    """
    return _set_fixed(model, names, fixed=False)


def _set_fixed(model: Any, names: tuple[str, ...], fixed: bool) -> Any:
    for name in names or [None]:
        if not isinstance(name, str | None):
            raise InputError(f"Give each name as an argument of its own, not as {name!r:.60}.")
        entries, parts = parameters_of(model), model.names if isinstance(model, Partitioned) else ()
        if name is None:
            model = with_fixed(model, entries, fixed)
        elif chosen := matching(entries, name):
            model = with_fixed(model, chosen, fixed)
        elif named := [part for part in parts if lies_in(name, part)]:
            model = _set_fixed_in_partition(model, max(named, key=len), name, fixed)
        else:
            raise no_such_parameter(name, entries)
    return model


def _set_fixed_in_partition(model: Partitioned, part: str, name: str, fixed: bool) -> Partitioned:
    """Only models with the same fixed parameters can be stacked, so they are stacked anew."""
    models, inner = model.models, name[len(part) + 1 :]
    entries = parameters_of(models[part])
    chosen = matching(entries, inner) if inner else entries
    shared = {entry.position for tie in model.shared for entry in within(entries, tie)}
    if not chosen and inner:
        raise no_such_parameter(inner, entries)
    if inner and shared.issuperset(entry.position for entry in chosen):
        raise InputError(f"All partitions share {inner}, so name it without a partition.")
    models[part] = with_fixed(models[part], [x for x in chosen if x.position not in shared], fixed)
    return fix_fields(Partitioned(models, model._rates, shared=model.shared), model._fixed)


def fix_fields(model: M, names: Collection[str]) -> M:
    """Fixes these fields of the model itself, and no namesakes in the models that it holds."""
    outermost = [entry for entry in parameters_of(model) if entry.owner is model]
    return with_fixed(model, [entry for entry in outermost if entry.within_owner in names])


def free_values(model: AbstractParameterised, xp: Any) -> dict[str, Any]:
    """The free parameters as unconstrained numbers, in NumPy or JAX."""
    entries = [entry for entry in parameters_of(model) if not entry.fixed]
    images = {entry.key: entry.constraint.to_free(xp.asarray(entry.value)) for entry in entries}
    return {name: image for name, image in images.items() if image.size}


def unconstrain(model: M) -> tuple[dict[str, Array], Callable[[Mapping[str, Array]], M]]:
    """The model's free parameters as unconstrained numbers, and the function that puts them back.

    Only what the data can identify is included: four frequencies become three log-ratios, and six
    exchangeabilities five.

    Args:
        model: A model, or a component of one such as `HKY()`.

    Returns:
        free: An array for each free parameter, by name.
        rebuild: The function from such a dict to a model. It can be jitted and differentiated.
    """
    entries = [entry for entry in parameters_of(model) if not entry.fixed]
    start, (leaves, structure) = free_values(model, jnp), jax.tree.flatten(model)

    def rebuild(free: Mapping[str, Array]) -> M:
        if not isinstance(free, Mapping) or set(free) != set(start):
            raise InputError(f"Expected a dict with the keys {list(start)}, not {free!r:.200}.")
        changed = list(leaves)
        for entry in entries:
            if entry.key in start:
                changed[entry.position] = entry.constraint.from_free(jnp.asarray(free[entry.key]))
        return jax.tree.unflatten(structure, changed)

    return start, rebuild
