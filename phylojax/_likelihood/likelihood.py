"""The likelihood of an alignment on a tree."""

import dataclasses
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Integer

from phylojax._data.alignment import Alignment
from phylojax._errors import InputError, expect, is_traced
from phylojax._models import parameters
from phylojax._models.model import Model, as_model, lower
from phylojax._models.spelling import parse_model
from phylojax._models.substitution import AbstractSubstitution
from phylojax._pruning import derivatives, engines
from phylojax._pruning.contract import Parameters, Stored
from phylojax._pruning.patterns import compress
from phylojax._pruning.plan import Plan, make_plan
from phylojax._trees import taxa
from phylojax._trees.tree import Tree, as_lengths, describe_branch


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Prepared:
    """The arrays, without the names, so that problems of like size share compiled code."""

    plan: Plan
    weights: Float[Stored, " pattern"]
    sites: Integer[Stored, " site"]
    alphabet: str = dataclasses.field(metadata={"static": True})


class Likelihood:
    """An alignment on a topology, prepared once to be scored under many models and lengths.

    Calling it is a pure function: jit, vmap, grad, jvp and hessian all work. It is also a pytree.
    Pass it to jitted functions as an argument, so that its arrays are not compiled in.

    Args:
        alignment: Its taxa are matched to the tree's tips by name.
        tree: Only its topology is used.
        engine: `"native"` (C++, for CPUs), `"jax"` (any device), or `"auto"` for the faster.
    """

    def __init__(self, alignment: Alignment, tree: Tree, *, engine: str = "auto") -> None:
        expect(alignment, Alignment, "read_alignment")
        expect(tree, Tree, "read_tree or parse_newick")
        if is_traced(alignment):
            raise InputError("Prepare the Likelihood outside jit, and pass it in as an argument.")
        engine = engines.choose(engine)
        codes = np.asarray(alignment._codes)[taxa.match(tree.names, alignment.names)]
        patterns, sites = compress([codes], alignment.alphabet._allowed)
        weights = np.bincount(sites, minlength=len(patterns.constant)).astype(float)
        plan = make_plan(patterns, tree.parents, engine)
        self._names = tree.names
        self._prepared = _on_device(_Prepared(plan, weights, sites, alignment.alphabet.name))

    @property
    def engine(self) -> str:
        """The engine that runs: `"native"` or `"jax"`."""
        return self._prepared.plan.engine

    def __call__(self, model: Model | AbstractSubstitution, lengths: ArrayLike) -> Float[Array, ""]:
        """The log-likelihood, for branch lengths in the order of `tree.lengths`.

        Invalid values raise `InputError`. Inside jit, where they cannot be seen, they give NaN.
        """
        return self._score(model, lengths, by_site=False)

    def sites(
        self, model: Model | AbstractSubstitution, lengths: ArrayLike
    ) -> Float[Array, " site"]:
        """The log-likelihood of each site of the alignment."""
        return self._score(model, lengths, by_site=True)

    def with_tree(self, tree: Tree) -> "Likelihood":
        """The same data on another topology, which takes lengths in that tree's order.

        Inside jit it cannot look for repeats among the sites, and so scores more slowly.
        """
        expect(tree, Tree, "read_tree or parse_newick")
        plan = self._prepared.plan
        order = np.array(taxa.match(tree.names, self._names))
        symbols = plan.patterns.symbols
        symbols = symbols[order] if is_traced(symbols) else np.asarray(symbols)[order]
        plan = make_plan(
            dataclasses.replace(plan.patterns, symbols=symbols), tree.parents, plan.engine
        )
        return _assemble(tree.names, [_on_device(dataclasses.replace(self._prepared, plan=plan))])

    def _score(self, model: Any, lengths: Any, by_site: bool) -> Array:
        model = as_model(model)
        parameters.check(model)
        if self._prepared.weights.ndim != 1:
            raise InputError("This is a stack of likelihoods. Use jax.vmap to score it.")
        lengths = as_lengths(lengths, len(self._prepared.plan.steps.labels))
        if not is_traced(lengths):
            check_lengths(np.asarray(lengths), self._names)
        result = _score(self._prepared, model, lengths, by_site)
        if not is_traced(result) and np.isnan(np.asarray(result)).any():
            raise InputError(
                "The likelihood is undefined. The model's rates and frequencies must be finite "
                "and not negative, and some frequency must be above 0."
            )
        return result

    def __repr__(self) -> str:
        return f"Likelihood({len(self._names)} taxa, engine={self.engine!r})"


def _assemble(names: tuple[str, ...], children: Any) -> Likelihood:
    likelihood = object.__new__(Likelihood)
    likelihood._names, (likelihood._prepared,) = names, children
    return likelihood


jax.tree_util.register_pytree_node(Likelihood, lambda x: ((x._prepared,), x._names), _assemble)


def log_likelihood(
    alignment: Alignment,
    tree: Tree,
    model: Model | AbstractSubstitution | str,
    *,
    engine: str = "auto",
) -> Float[Array, ""]:
    """Score a tree once, at its own branch lengths. To score it many times, make a `Likelihood`."""
    likelihood = Likelihood(alignment, tree, engine=engine)
    return likelihood(
        parse_model(model, alignment) if isinstance(model, str) else model, tree.lengths
    )


@eqx.filter_jit
def _score(prepared: _Prepared, model: Model, lengths: Array, by_site: bool) -> Array:
    lowered, table = lower(model), prepared.plan.patterns.table
    if len(lowered.invariant) != table.shape[1]:
        raise InputError(
            f"This {type(model.substitution).__name__} model has {len(lowered.invariant)} states, "
            f"but the alignment is {prepared.alphabet}, with {table.shape[1]}. Choose a model for "
            "that alphabet, or give another alphabet."
        )
    times = jnp.matmul(lengths[:, None], lowered.rates[None, :], precision="highest")
    arrays = lowered.rate_matrices, times, lowered.root, lowered.invariant
    arguments = Parameters(*(array[None].astype(table.dtype) for array in arrays))
    if by_site:
        result = derivatives.pattern_log_likelihoods(prepared.plan, arguments)[prepared.sites]
    else:
        result = derivatives.log_likelihood(prepared.plan, arguments, prepared.weights)
    # Multiplying spoils the gradient too. The engines give NaN for invalid lengths.
    return result * jnp.where(lowered.valid, 1, jnp.nan)


def _on_device(prepared: _Prepared) -> _Prepared:
    with jax.ensure_compile_time_eval():
        return jax.tree.map(
            lambda leaf: leaf if is_traced(leaf) else jax.device_put(leaf), prepared
        )


def check_lengths(lengths: Float[np.ndarray, " branch"], names: tuple[str, ...]) -> None:
    if np.isnan(lengths).all():
        raise InputError(
            "The tree has no branch lengths. Give it some with with_lengths, or fit them."
        )
    for node in np.flatnonzero(~((lengths >= 0) & (lengths < np.inf)))[:1]:
        fault = "negative" if lengths[node] < 0 else "infinite" if lengths[node] > 0 else "missing"
        raise InputError(
            f"The length of the branch above {describe_branch(names, int(node))} is {fault} "
            f"({lengths[node]}). Lengths must be finite and at least 0: correct it, or fit them."
        )
