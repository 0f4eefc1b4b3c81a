"""Several clocks on one time tree, each for some of the partitions."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Float
from numpyro import handlers
from numpyro.distributions import Distribution

from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, one_of
from phylojax.bayes._priors.clocks import AbstractClock, as_clock
from phylojax.bayes._priors.parameters import ParameterSampler
from phylojax.bayes._priors.timetree import TimeTree


class PartitionClocks(AbstractClock):
    """Gives a row of lengths for each partition. A clock's sites start with its partitions."""

    def __init__(self, usual: AbstractClock, given: Any, parts: Sequence[str]) -> None:
        if len(parts) < 2:
            raise InputError("Clocks by partition need two or more partitions.")
        if isinstance(given, str) and given == "each":
            given = {(part,): usual for part in parts}
        if not isinstance(given, Mapping):
            raise InputError(
                f"Clocks by partition are 'each', or a dict by partition, not {given!r:.60}."
            )
        self._clocks: dict[str, AbstractClock] = {}  # by the prefix of their sites
        by_part: dict[str, str] = {}
        for key, clock in given.items():
            members = [key] if isinstance(key, str) else list(key)
            self._clocks[prefix := "+".join(members) + "."] = as_clock(clock)
            for part in members:
                one_of(part, parts, "partition")
                if by_part.setdefault(part, prefix) != prefix:
                    raise InputError(f"The partition {part!r} has two clocks. Give it one.")
        if len(by_part) < len(parts):
            self._clocks[""] = usual
        self._prefixes = [by_part.get(part, "") for part in parts]
        self.name = (
            ", ".join(dict.fromkeys(x.name for x in self._clocks.values())) + " by partition"
        )
        self.hidden = tuple(prefix + x for prefix, clock in self._each() for x in clock.hidden)
        self.is_strict = all(clock.is_strict for clock in self._clocks.values())
        self.uses_marks = any(clock.uses_marks for clock in self._clocks.values())

    def _each(self) -> Iterator[tuple[str, AbstractClock]]:
        return iter(self._clocks.items())

    def default_priors(self, root_height: float, clock_rate: float) -> Mapping[str, Distribution]:
        """A prior that is given without a prefix applies to all the clocks."""
        return {
            start + name: prior
            for prefix, clock in self._each()
            for name, prior in clock.default_priors(root_height, clock_rate).items()
            for start in ("", prefix)
        }

    def lengths(
        self, timetree: TimeTree, heights: Array, rate: Array, sample: ParameterSampler
    ) -> Float[Array, "part branch"]:
        by_prefix = {}
        for prefix, clock in self._each():
            defaults, given = (
                {**x, **{k.removeprefix(prefix): v for k, v in x.items() if k.startswith(prefix)}}
                for x in (sample.defaults, sample.given)
            )
            with handlers.scope(prefix=prefix, divider=""):
                own = ParameterSampler(defaults, given)
                by_prefix[prefix] = clock.lengths(timetree, heights, rate, own)
        return jnp.stack([by_prefix[prefix] for prefix in self._prefixes])

    def labels(self, tree: Tree) -> dict[str, list[str]]:
        each = ((prefix, clock.labels(tree)) for prefix, clock in self._each())
        return {prefix + name: x for prefix, labels in each for name, x in labels.items()}
