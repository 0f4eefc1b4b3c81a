"""Priors on named parameters: of substitution models, and of tree priors and clocks."""

import ast
import dataclasses
import numbers
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array
from numpyro import distributions
from numpyro.distributions import (
    Dirichlet,
    Distribution,
    Exponential,
    LogNormal,
    Normal,
    TransformedDistribution,
    Uniform,
)
from numpyro.distributions.transforms import AffineTransform

from phylojax._likelihood.likelihood import Likelihood
from phylojax._models.constraints import CONSTRAINTS, Constraint
from phylojax._models.gamma import Gamma
from phylojax._models.lowering import part_rates
from phylojax._models.named_parameters import Parameter, parameters_of
from phylojax._models.parameters import AbstractParameterised
from phylojax._models.partitioned import rate_array
from phylojax._util.errors import InputError, is_traced, located, one_of, suggestion
from phylojax.bayes._priors.soft_bounds import OF_MCMCTREE

M = TypeVar("M", bound=AbstractParameterised)
C = TypeVar("C", bound="AbstractComponent")
Priors = Mapping[str, Any]  # for each name a distribution, its text, or a value to hold

_DISTRIBUTIONS = (
    "Beta Cauchy Dirichlet Exponential Gamma HalfCauchy HalfNormal InverseGamma Laplace LogNormal "
    "LogUniform Normal StudentT TruncatedNormal Uniform"
)


def as_prior(given: Any) -> Distribution | Array | np.ndarray:
    """A distribution, or a value to hold. Text such as `LogNormal(1, 2)` is parsed, never run."""
    if isinstance(given, Distribution) or is_traced(given):
        return given
    try:
        if not isinstance(given, str):
            return np.asarray(given if given is not None else "", float)
        call = ast.parse(given.strip(), mode="eval").body
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
            return _numbers(call)
        if call.func.id in OF_MCMCTREE and not call.keywords:
            return OF_MCMCTREE[call.func.id](*(float(_numbers(x)) for x in call.args))
        names = {name.lower(): name for name in _DISTRIBUTIONS.split()}
        if (name := names.get(call.func.id.lower())) is None:
            raise InputError(suggestion(call.func.id, names.values()))
        keywords = {str(word.arg): _numbers(word.value) for word in call.keywords}
        offset = keywords.pop("offset", None)
        with jax.ensure_compile_time_eval():
            kind = getattr(distributions, name)
            prior = kind(*map(_numbers, call.args), **keywords, validate_args=True)
        if getattr(prior, "low", -np.inf) >= getattr(prior, "high", np.inf):
            raise InputError("Its low end must be below its high end.")
        if offset is None:
            return prior
        return TransformedDistribution(prior, AffineTransform(float(offset), 1.0, prior.support))
    except InputError as error:
        raise InputError(f"{given!r:.80} is no prior. {error}") from None
    except (SyntaxError, TypeError, ValueError):
        raise InputError(
            f"{given!r:.80} is no prior. Give a number, or a distribution with valid arguments in "
            "numpyro's order, such as LogNormal(-6, 2) or Dirichlet([1, 1, 1, 1])."
        ) from None


def _numbers(node: ast.expr) -> np.ndarray:
    value = ast.literal_eval(node)
    if not isinstance(value, numbers.Real | list | tuple):
        raise TypeError
    return np.asarray(value, float)


def draw(
    name: str, given: Any, shape: tuple[int, ...], constraint: Constraint, **infer: bool
) -> Array:
    """A parameter's value: sampled at a site of its name, or else held at the given numbers."""
    with located(f"The prior of {name}"):
        prior = as_prior(given)
        actual = prior.shape() if isinstance(prior, Distribution) else prior.shape
        axes = zip(reversed(actual), reversed(shape), strict=False)
        if len(actual) > len(shape) or any(size not in (1, wanted) for size, wanted in axes):
            raise InputError(f"It has shape {actual}, but the parameter has shape {shape}.")
        _check_range(prior, constraint)
    if not isinstance(prior, Distribution):
        return jnp.broadcast_to(prior, shape)
    if batch := shape[: len(shape) - prior.event_dim]:
        prior = prior.expand(batch).to_event()
    return jnp.asarray(numpyro.sample(name, prior, infer=infer))


@dataclasses.dataclass(frozen=True)
class ParameterSampler:
    """The `sample` that `date` hands to a tree prior or a clock, to get its parameters' values.

    Attributes:
        defaults: The default prior of each parameter, by name.
        given: The `priors` that were given to `date`, which replace those defaults.
    """

    defaults: Mapping[str, Distribution]
    given: Priors

    def __call__(
        self,
        name: str,
        constraint: str | Constraint = "real",
        shape: tuple[int, ...] | None = None,
        **infer: bool,
    ) -> Array:
        """The value of a parameter, recorded at a site of its name. Ask for each parameter once.

        Args:
            name: A key of `default_priors`.
            constraint: The values that a prior may allow: `"real"`, `"positive"`, `"nonnegative"`
                or `"proportion"`.
            shape: The parameter's shape. By default, the shape of its default prior.
            infer: `by_branch=True` declares one number for each branch. `hold_at_start=True` keeps
                a spread at its starting value while the other parameters are first optimised.
        """
        one_of(name, self.defaults, "default prior for")
        if isinstance(constraint, str):
            one_of(constraint, CONSTRAINTS, "constraint")
            constraint = CONSTRAINTS[constraint]
        prior = self.given.get(name, default := self.defaults[name])
        value = draw(name, prior, default.shape() if shape is None else shape, constraint, **infer)
        return value if isinstance(prior, Distribution) else numpyro.deterministic(name, value)


class AbstractComponent:
    """What a tree prior and a clock have in common."""

    name: str
    hidden: tuple[str, ...] = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" not in cls.__dict__:
            cls.name = cls.__name__

    def default_priors(self, root_height: float, clock_rate: float) -> Mapping[str, Distribution]:
        """The default prior of each parameter, by name. The names may not depend on the arguments.

        Args:
            root_height: A first guess at the root's age, in the data's unit of time.
            clock_rate: A first guess at the substitutions per site and unit of time.
        """
        return {}


def class_named(given: Any, known: Iterable[type[C]], kind: str) -> type[C]:
    if isinstance(given, type) and issubclass(given, AbstractComponent):
        raise InputError(f"Give the {kind} as an object, {given.__name__}(), and not its class.")
    if isinstance(given, AbstractComponent):
        raise InputError(f"{type(given).__name__} is no {kind}.")
    by_name = {component.name: component for component in known}
    one_of(given, by_name, kind)
    return by_name[given]


def _check_range(prior: Any, constraint: Constraint) -> None:
    values = prior
    if isinstance(prior, Distribution):
        if prior.is_discrete:
            raise InputError("It must be continuous.")
        ends = ends_of(prior)
        if prior.event_dim or ends is None:
            return
        values = np.clip([ends[0] + 1e-12, ends[1] - 1e-12], -1e300, 1e300)
    if not is_traced(values) and not np.all(constraint.holds(values)):
        hint = " TruncatedNormal(mean, sd, low=0) does." if isinstance(prior, Normal) else ""
        raise InputError(f"It must allow only values that are {constraint.description}.{hint}")


def ends_of(prior: Distribution) -> tuple[float, float] | None:
    """The ends of a distribution's support, or None if they are traced."""
    steps = getattr(prior, "transforms", None)
    if steps and all(isinstance(step, AffineTransform) for step in steps):
        # numpyro forgets the ends of a distribution that is shifted without naming its domain.
        if is_traced(steps) or not (ends := ends_of(prior.base_dist)):
            return None
        moved = np.array(ends)[:, None]
        for step in steps:
            moved = np.ravel(step.loc) + np.ravel(step.scale) * moved
        return float(moved.min()), float(moved.max())
    low = getattr(prior.support, "lower_bound", -np.inf)
    high = getattr(prior.support, "upper_bound", np.inf)
    return None if is_traced((low, high)) else (float(np.min(low)), float(np.max(high)))


def check_names(priors: Priors | None, known: Iterable[str]) -> Priors:
    if not isinstance(priors, Mapping | None):
        raise InputError(f"Priors are a dict of names and distributions, not {priors!r:.60}.")
    known = list(known)
    for name in set(priors or ()) - set(known):
        advice = suggestion(name, known, cutoff=0.75) if known else "There is none."
        raise InputError(f"There is a prior for {name!r}, but no such free parameter. {advice}")
    return priors or {}


def sample_model(model: M, priors: Priors | None = None, *, prefix: str = "") -> M:
    """The model, with each free parameter drawn at a numpyro site of its name.

    Args:
        model: A `Model`, a `Partitioned`, or a piece of one. Fixed parameters keep their values.
        priors: By parameter name, a distribution to replace the default, or a value to hold.
        prefix: Text put before each site's name, to keep two models apart. By default, none.
    """
    priors = check_names(priors, prior_names(model))
    leaves, structure = jax.tree.flatten(model)
    for entry in free_parameters(model):
        shape = jnp.shape(entry.value)
        prior = priors.get(entry.name, _default(entry))
        rows = [f"{part}.{entry.name}" for part in entry.parts]
        if rows and (entry.key != entry.name or not set(rows).isdisjoint(priors)):
            each = [
                draw(prefix + x, priors.get(x, prior), shape[1:], entry.constraint) for x in rows
            ]
            leaves[entry.position] = jnp.stack(each)
        else:
            leaves[entry.position] = draw(prefix + entry.key, prior, shape, entry.constraint)
    return jax.tree.unflatten(structure, leaves)


def report_rates(model: Any, likelihood: Likelihood) -> None:
    """Record the partitions' relative rates, scaled to mean 1 over the alignment's sites."""
    if rate_array(model) is not None:
        rates = part_rates(model, likelihood.part_names, jnp.array(likelihood.part_sizes, float))
        numpyro.deterministic("part_rates", rates)


def free_parameters(model: AbstractParameterised) -> list[Parameter]:
    """The parameters that are not fixed, apart from lists of one weight, which cannot vary."""
    return [
        entry
        for entry in parameters_of(model)
        if not entry.fixed and not (entry.constraint.scale_free and entry.value.shape[-1] == 1)
    ]


def prior_names(model: AbstractParameterised) -> list[str]:
    entries = free_parameters(model)
    by_part = [f"{part}.{entry.name}" for entry in entries for part in entry.parts]
    return list(dict.fromkeys([*(entry.name for entry in entries), *by_part]))


def _default(entry: Parameter) -> Distribution:
    if entry.constraint.scale_free:
        return Dirichlet(np.ones(jnp.shape(entry.value)[-1]))
    if entry.constraint is CONSTRAINTS["proportion"]:
        return Uniform(0.0, 1.0)
    if entry.constraint is CONSTRAINTS["real"]:
        return Normal(0.0, 1.0)
    if entry.constraint is CONSTRAINTS["selected"]:
        return distributions.Pareto(1.0, 1.0)
    if isinstance(entry.owner, Gamma):
        return Exponential(2.0)
    return LogNormal(1.0, 1.25) if entry.field.name.endswith("kappa") else LogNormal(0.0, 2.0)
