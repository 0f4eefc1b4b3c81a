"""The data and the model of a search, and the fits that it makes along the way."""

import dataclasses
import functools
import hashlib
import json
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from jaxtyping import Float, Integer

from phylojax._data import taxa
from phylojax._data.partitioned_data import Parts
from phylojax._fit.estimate import FitSettings, estimate
from phylojax._fit.first_tree import first_tree
from phylojax._fit.fit import link_of, model_to_fit
from phylojax._fit.objective import WholeModel
from phylojax._fit.parsimony import Base, StepwiseAddition
from phylojax._fit.result import FitResult
from phylojax._likelihood import partition_data
from phylojax._likelihood.for_searches import (
    briefly_on,
    pattern_weights,
    site_patterns,
    with_weights,
)
from phylojax._likelihood.likelihood import Likelihood, choose_setup, likelihood_of
from phylojax._likelihood.partials_cache import memory_of_partials
from phylojax._models.lowering import is_per_site
from phylojax._models.named_parameters import parameters_of
from phylojax._models.strings.choice import ModelChoice, is_auto
from phylojax._search.constraint import ConstraintTree
from phylojax._trees import editing
from phylojax._trees.tree import Tree
from phylojax._util import hardware, workers
from phylojax._util.errors import InputError, expect, listing, warn

_ROUGH, FINE = 0.02, 1e-4  # tolerances of fits, the first for each hundred taxa
_MANY_TAXA = 500
_SMALL = 10**5  # taxa times patterns, below which memory is not worth an estimate
_NO_CONSTRAINT = ConstraintTree()


@dataclasses.dataclass(frozen=True)
class SearchProblem:
    """What all the trees of a search share: the data, the model and the first starting tree."""

    parts: Parts
    likelihood: Likelihood
    model: WholeModel
    separate: bool
    start: Tree  # given, or from `first_tree`
    constraint: ConstraintTree = _NO_CONSTRAINT

    @property
    def names(self) -> tuple[str, ...]:
        return self.likelihood.taxa

    @property
    def is_constrained(self) -> bool:
        return bool(self.constraint.splits)

    @property
    def is_large(self) -> bool:
        """Whether it has so many branches that fits should be spared."""
        return len(self.names) > _MANY_TAXA

    @property
    def columns(self) -> list[partition_data.Columns]:
        return partition_data.columns_of(self.likelihood)

    def fit(
        self, tree: Tree, model: WholeModel, tolerance: float = 0, near: bool = True, **more: Any
    ) -> FitResult:
        """Without a tolerance, it is a rough fit, of a tree that may yet change."""
        tolerance = tolerance or _ROUGH * max(1, len(self.names) / 100)
        is_free = np.ones(len(tree.parents), bool)
        settings = FitSettings(is_free, self.separate, tolerance=tolerance, near=near, **more)
        return estimate(self.parts, briefly_on(self.likelihood, tree), tree, model, settings)

    @functools.cached_property
    def weights(self) -> Float[np.ndarray, " pattern"]:
        """The number of sites that have each pattern."""
        return pattern_weights(self.likelihood)

    @functools.cached_property
    def memory(self) -> float:
        """The bytes of the partials that a search keeps."""
        is_small = len(self.names) * len(self.weights) < _SMALL
        return 0 if is_small else memory_of_partials(self.likelihood, self.model)

    def check_memory(self) -> None:
        if (needed := self.memory + workers.IDLE_BYTES) > (available := hardware.memory()):
            raise InputError(
                f"This search needs about {needed / 2**30:.1f} GiB of memory, but there are only "
                f"{available / 2**30:.1f}. Use fewer sites, taxa or rate categories, or site "
                "frequencies (PMSF) in place of a profile mixture."
            )

    @functools.cached_property
    def _patterns_by_part(self) -> list[Integer[np.ndarray, " _site"]]:
        return [patterns for _, patterns in site_patterns(self.likelihood)]

    def drawn_weights(self, rng: np.random.Generator, scale: float = 1) -> np.ndarray:
        """The weights of a replicate that draws `scale` times each partition's number of sites."""
        drawn = [
            patterns[
                rng.integers(len(patterns), size=math.floor(scale * len(patterns) + rng.random()))
            ]
            for patterns in self._patterns_by_part
        ]
        return np.bincount(np.concatenate(drawn), minlength=len(self.weights))

    def rell_weights(
        self, rng: np.random.Generator, count: int, scale: float = 1
    ) -> Float[np.ndarray, "replicate pattern"]:
        """Weights for replicates in which nothing is fitted again (RELL; Kishino et al. 1990)."""
        return np.array([self.drawn_weights(rng, scale) for _ in range(count)], np.float32)

    def rell_sums(
        self,
        logs: Float[np.ndarray, "tree pattern"],
        weights: Float[np.ndarray, "replicate pattern"],
    ) -> tuple[Float[np.ndarray, " tree"], Float[np.ndarray, "replicate tree"]]:
        """Each tree's log-likelihood less the first's, and how much each replicate changes that."""
        differences = np.where(self.weights[None] > 0, logs - logs[:1], 0)
        totals = differences @ self.weights
        return totals, weights @ differences.T.astype(np.float32) - totals[None]

    def resampled(self, rng: np.random.Generator) -> "SearchProblem":
        """A bootstrap replicate. Only its weights are new."""
        return self.reweighed(self.drawn_weights(rng))

    def reweighed(self, weights: np.ndarray) -> "SearchProblem":
        return dataclasses.replace(self, likelihood=with_weights(self.likelihood, weights))

    def within_constraint(self, guide: Tree, rng: np.random.Generator) -> Tree:
        """The constraint resolved like the guide, with the other taxa added by parsimony."""
        tips, parents = self.constraint.resolved_like(guide)
        base = resolved(Tree([self.names[tip] for tip in tips], parents), rooted=False)
        place = {name: tip for tip, name in enumerate(self.names)}
        return self.by_parsimony(
            rng, ([place[name] for name in base.names], np.asarray(base.parents))
        )

    def by_parsimony(self, rng: np.random.Generator, base: Base | None = None) -> Tree:
        unrooted, lengths = StepwiseAddition(self.columns).tree(rng, base)
        parents, edges = unrooted.hung(0, is_root=False)
        return Tree(self.names, parents, np.maximum(lengths[edges], 1e-4))

    def fingerprint(self, *others: Any) -> str:
        """A hash of the data, model and settings, to tell whether a checkpoint is this run's."""
        entries = parameters_of(self.model)
        model = [(x.key, type(x.owner).__name__, x.fixed) for x in entries]
        digest = hashlib.sha256(json.dumps([model, self.separate, others]).encode())
        if self.constraint.splits:
            digest.update(
                json.dumps(list(map(hex, (self.constraint.taxa, *self.constraint.splits)))).encode()
            )
        for alignment in self.parts.alignments:
            digest.update(json.dumps(alignment.to_dict()).encode())
        for entry in (x for x in entries if x.fixed):  # rounded, for machines differ in last digits
            digest.update(np.asarray(entry.value, np.float32).tobytes())
        return digest.hexdigest()


def search_problem(
    parts: Parts,
    tree: Tree | None,
    model: ModelChoice,
    *,
    constraint: Tree | None = None,
    branch_lengths: str | None = None,
    shared: Iterable[str] = (),
    criterion: str = "BIC",
    engine: str = "auto",
    progress: bool | None = False,
) -> SearchProblem:
    link, setup = link_of(branch_lengths, model, parts, shared), choose_setup(engine)
    ConstraintTree.of(constraint, taxa.union(x.names for x in parts.alignments))  # before any work
    is_given, tree = tree is not None, first_tree(parts, progress) if tree is None else tree
    expect(tree, Tree, "read_tree or parse_newick")
    rule = ConstraintTree.of(constraint, tree.names)
    if is_given and not rule.is_met_by(tree):
        raise InputError("The given tree conflicts with the constraint.")
    if is_auto(model) and not is_given:  # the choice takes long
        search_problem(parts, tree, None, engine=engine).check_memory()
    settings = FitSettings(np.ones(len(tree.parents), bool), link == "separate", progress=progress)
    whole = model_to_fit(model, parts, tree, link, shared, criterion, setup, settings)
    partition_data.check_movable(whole)
    likelihood = likelihood_of(parts, tree, setup, is_per_site(whole))
    problem = SearchProblem(parts, likelihood, whole, link == "separate", tree, rule)
    _check_for_data(problem)
    if rule.splits and not rule.is_met_by(resolved(tree, rooted=False)):
        start = problem.within_constraint(tree, np.random.default_rng(0))
        return dataclasses.replace(problem, start=start)
    return problem


def _check_for_data(problem: SearchProblem) -> None:
    patterns = (columns.patterns for columns in problem.columns)
    tells = np.any([(x.table == 0).any(axis=1)[x.symbols].any(axis=1) for x in patterns], axis=0)
    if not tells.any():
        raise InputError("The alignment has only gaps and missing data.")
    if empty := [problem.names[tip] for tip in np.flatnonzero(~tells)]:
        warn(f"These sequences have no data, so their places mean nothing: {listing(empty)}.")


def resolved(tree: Tree, rooted: bool) -> Tree:
    """The tree made binary, without labels. If it needs a root and has none, at its midpoint."""
    lengths = np.nan_to_num(np.asarray(tree.lengths), nan=0.1).clip(0)
    tree = Tree(tree.names, tree.parents, lengths, rooted=tree.rooted)
    if rooted and not tree.rooted:
        tree = tree.with_lengths(lengths + 1e-9).root_at_midpoint()
    tree = editing.resolve(tree, np.asarray(tree.lengths))[0]
    return tree if rooted else tree.unroot()
