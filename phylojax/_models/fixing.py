"""Fixed and free parameters."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from phylojax._models.named_parameters import matching, no_such_parameter, parameters_of, within
from phylojax._models.parameters import AbstractParameterised, lies_in
from phylojax._models.partitioned import Partitioned
from phylojax._util.errors import InputError

M = TypeVar("M", bound=AbstractParameterised)


def fix(model: M, *names: str) -> M:
    """A copy of the model in which these parameters are held; all, if none is named.

    Args:
        model: A model, or a piece of one.
        *names: Each is a field such as `"kappa"`, a path such as `"rates.shape"`, or a key of a
            fit's `parameters`. In a `Partitioned` model, `"COI.kappa"` is that of one part.
    """
    return _mark(model, names, fixed=True)


def free(model: M, *names: str) -> M:
    """A copy of the model in which these parameters are estimated; all, if none is named.

    Args:
        model: A model, or a piece of one.
        *names: As for `fix`.
    """
    return _mark(model, names, fixed=False)


def _mark(model: Any, names: tuple[str, ...], fixed: bool) -> Any:
    for name in names or [None]:
        if not isinstance(name, str | None):
            raise InputError(f"Give each name as an argument of its own, not as {name!r:.60}.")
        model = jax.tree.map(lambda leaf: leaf, model)  # new modules, which are ours to mark
        entries = parameters_of(model)
        chosen = entries if name is None else matching(entries, name)
        for entry in chosen:
            entry.mark(fixed)
        if name is not None and not chosen:
            parts = model.names if isinstance(model, Partitioned) else ()
            if not (named := [part for part in parts if lies_in(name, part)]):
                raise no_such_parameter(name, entries)
            model = _mark_part(model, max(named, key=len), name, fixed)
    return model


def _mark_part(model: Partitioned, part: str, name: str, fixed: bool) -> Partitioned:
    """Parts with different marks are stacked apart, so the model is put together again."""
    models, inner = model.models, name[len(part) + 1 :]
    entries = parameters_of(models[part])
    chosen = matching(entries, inner) if inner else entries
    shared = {entry.position for tie in model.shared for entry in within(entries, tie)}
    if not chosen and inner:
        raise no_such_parameter(inner, entries)
    if inner and shared.issuperset(entry.position for entry in chosen):
        raise InputError(f"All parts share {inner}, so name it without a part.")
    for entry in chosen:
        if entry.position not in shared:
            entry.mark(fixed)
    marked = Partitioned(models, model._rates, shared=model.shared)
    vars(marked)["_fixed"] = model._fixed
    return marked


def unconstrain(model: M) -> tuple[dict[str, Array], Callable[[Mapping[str, Array]], M]]:
    """The model's free parameters as unconstrained numbers, and the function that puts them back.

    Only what the data can identify is given: four frequencies become three log-ratios, and six
    exchangeabilities five.

    Returns:
        free: An array for each free parameter, by name.
        rebuild: The function from such a dict to a model. It can be jitted and differentiated.
    """
    entries = [entry for entry in parameters_of(model) if not entry.fixed]
    images = {entry.key: entry.constraint.to_free(jnp.asarray(entry.value)) for entry in entries}
    start = {name: image for name, image in images.items() if image.size}
    leaves, structure = jax.tree.flatten(model)

    def rebuild(free: Mapping[str, Array]) -> M:
        if not isinstance(free, Mapping) or set(free) != set(start):
            raise InputError(f"Expected a dict with the keys {list(start)}, not {free!r:.200}.")
        changed = list(leaves)
        for entry in entries:
            if entry.key in start:
                changed[entry.position] = entry.constraint.from_free(jnp.asarray(free[entry.key]))
        return jax.tree.unflatten(structure, changed)

    return start, rebuild
