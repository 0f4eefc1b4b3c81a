"""Random arguments of an engine, and their likelihood by plain pruning."""

import jax
import numpy as np
from scipy import linalg

from phylojax._engine.contract import Parameters
from phylojax._engine.patterns import compress
from phylojax._engine.plan import make_plan
from phylojax._engine.registry import choose_setup

from support import plain
from support.problems import random_tree


class Setting:
    def __init__(self, engine, tips, sizes, states, components, classes, labels=2):
        rng = np.random.default_rng(0)
        self.tree = random_tree(rng, tips, polytomies=True)
        self.allowed = np.vstack([np.eye(states), np.ones(states), np.arange(states) < 2]) > 0
        self.codes = [rng.integers(states + 2, size=(tips, size)) for size in sizes]
        for codes in self.codes:
            codes[:, 0] = 1
        branches, parts = len(self.tree.parents), len(sizes)
        self.labels = rng.integers(labels, size=branches, dtype=np.int32)
        self.setup = choose_setup(engine)
        self.plan_anew()
        self.parameters = Parameters(
            rates=rng.gamma(2, 1 / states, (parts, components, labels, states, states)),
            times=rng.exponential(0.3, (parts, branches, classes)),
            root=rng.random((parts, classes, states)) + 0.1,
            invariant=rng.random((parts, states)) + 0.1,
        )

    def plan_anew(self):
        patterns, self.sites = compress(self.codes, self.allowed)
        self.plan = make_plan(patterns, self.tree.parents, self.setup, self.labels)

    def matrices(self, parameters, part, k):
        rates, times = parameters.rates[part], parameters.times[part]
        own = rates[k // (times.shape[1] // len(rates))]
        return [
            linalg.expm(plain.generator(own[label]) * t)
            for label, t in zip(self.labels, times[:, k], strict=True)
        ]

    def expected(self, parameters):
        parameters, sites = jax.tree.map(np.asarray, parameters), []
        for part, codes in enumerate(self.codes):
            tips = self.allowed[codes].astype(float)
            terms = [
                np.exp(
                    plain.prune(tips, self.tree.parents, self.matrices(parameters, part, k), root)
                )
                for k, root in enumerate(parameters.root[part])
            ]
            sites.append(np.log(sum(terms) + tips.min(axis=0) @ parameters.invariant[part]))
        return np.concatenate(sites)
