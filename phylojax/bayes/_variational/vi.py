"""`vi`, which runs short chains and then has the driver run `Resampler`."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, within_limits
from phylojax.bayes._arguments import positive
from phylojax.bayes._inference import driver
from phylojax.bayes._topology.kernel import TreeKernel
from phylojax.bayes._topology.mcmc import Init, inits_of
from phylojax.bayes._topology.result import TreePosterior
from phylojax.bayes._variational import pilot as pilots
from phylojax.bayes._variational.families import SplitFamily
from phylojax.bayes._variational.guide import Approximated, Family
from phylojax.bayes._variational.resampler import Resampler


def vi(
    model: Callable[..., Any],
    *arguments: Any,
    draws: int = 1000,
    chains: int = 4,
    warmup: int = 1000,
    learning_rate: float = 0.01,
    family: Callable[[SplitFamily], Family] | None = None,
    support: Iterable[Tree] | None = None,
    pilot: int = 250,
    coupled: int = 4,
    heating: float | None = None,
    moves: int | None = None,
    lengths: str = "lengths",
    target_error: float | None = None,
    target_ess: float | None = None,
    max_draws: int = 10_000,
    target_accept: float = 0.8,
    seed: int = 0,
    init: Init | Sequence[Init] | None = None,
    chain_method: str | None = None,
    resume: TreePosterior | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_every: float = 10,
    overwrite: bool = False,
    progress: bool | None = None,
) -> TreePosterior:
    """Approximate a numpyro model that calls `sample_topology`, and correct that by its weights.

    Short chains give a `SubsplitNetwork` and a `SplitFamily` their start, and Adam trains them on
    `multi_sample_bound`. Each draw is then chosen by importance weight, from the draw before and
    16 new trees, so the draws have equal weights. All the trees give the marginal likelihood.

    Args:
        model: A function that calls numpyro.
        arguments: The positional arguments of the model.
        draws: The number of draws that each run keeps.
        chains: The number of independent runs, both of the short chains and of the draws.
        warmup: The number of training steps, each on 32 trees.
        learning_rate: Adam's first learning rate, which falls to 0.
        family: A function that takes the default family at its start, and returns another: an
            equinox module that maps `Branches` to a numpyro distribution of their lengths, whose
            draws have gradients. Bounded lengths and a time tree's heights are unconstrained.
        support: Trees whose splits or clades are the only ones allowed, such as those of a
            bootstrap. By default, those that the short chains visit.
        pilot: The number of draws of each short chain.
        coupled: The number of Metropolis-coupled short chains in a run.
        heating: The heating of the short chains, as in `mcmc`.
        moves: The number of tree moves in each of their draws, as in `mcmc`.
        lengths: The name of the site with an unrooted tree's branch lengths.
        target_error: Go on after `draws`, until no split's frequency has a larger standard error.
            By default there is no such target.
        target_ess: Go on after `draws`, until all quantities have this effective sample size, and
            an R-hat under 1.01. By default there is no such target.
        max_draws: The number of draws of each run at which to give up on the targets.
        target_accept: The acceptance rate to tune the short chains' trajectories for.
        seed: The random seed. The same seed gives the same draws.
        init: Values of any sites to start the short chains from, or such a dict for each run.
        chain_method: `"vectorized"` or `"parallel"`, as in `mcmc`.
        resume: An earlier result to extend.
        checkpoint: A file that holds the run from the first training steps on. If it exists, the
            run goes on from it.
        checkpoint_every: The seconds between updates of the checkpoint.
        overwrite: Start anew even if the checkpoint exists.
        progress: Show progress bars. By default, only on a terminal or in a notebook.
    """
    options_for = functools.partial(
        driver.RunOptions,
        chains=chains,
        max_draws=max_draws,
        target_accept=target_accept,
        seed=seed,
        chain_method=chain_method,
        checkpoint_every=checkpoint_every,
        overwrite=overwrite,
    )
    targets: Any = {"target_ess": target_ess, "target_error": target_error}
    options = options_for(
        "vi", draws=draws, warmup=warmup, resume=resume, checkpoint=checkpoint, **targets
    )
    if family is not None and not callable(family):
        raise InputError("family must be a function that takes the default family, or a class.")
    chosen: Any = {"coupled": coupled, "heating": heating, "moves": moves}
    kernel = TreeKernel(model, target_accept=target_accept, lengths=lengths, **chosen)
    chosen |= {"pilot": within_limits(pilot, "pilot")}
    chosen["learning_rate"] = float(positive(learning_rate, "learning_rate"))
    options.settings |= {name: np.asarray(x).item() for name, x in chosen.items()}
    kernel._bind(pilots.WARMUP, arguments, {}, False)
    given = None if support is None else pilots.given_support(support, kernel._joint)
    own = {"support": pilots.digest(given), "family": family is not None}
    for name, value in own.items():
        if options.earlier and options.earlier._run[name] != value:
            raise InputError(f"The earlier run has another {name}. {driver.OR_ELSE}")
    options.settings |= own
    sampler = Resampler(Approximated(kernel._joint), family, options.settings)
    if options.earlier is None:
        inits = inits_of(init, chains)
        short = options_for(
            "mcmc", draws=pilot, warmup=pilots.WARMUP, target_ess=None, resume=None, checkpoint=None
        )
        sampler.start_from(pilots.run(kernel, inits, short, progress), given)
    run = driver.Run(sampler, options, model)
    return TreePosterior(run.complete(progress), *sampler.trained(run._states.shared))
