"""The flags that only `phylojax date` has."""

import argparse
from collections.abc import Callable
from typing import Any

_UNSET: dict[str, Any] = {"default": argparse.SUPPRESS}  # no part of a checkpoint unless given


def add_times(add: Callable[..., None]) -> None:
    add("--tree FILE", "Newick or NEXUS tree, rooted or not (default: sample the whole topology)")
    add("--dates FILE", "table of tip names and sampling dates")
    add("--date-column NAME", "heading of the column of dates in --dates (default: detected)")
    add("--ignore-extra-dates", "skip rows of --dates that name no tip")
    add("--dates-from-names", "read each tip's date from its name")
    add("--date-pattern REGEX", "read each tip's date from its name, as the pattern's one group")
    add("--ages", "read the dates as times before the present")
    add("--trust-dates", "go on even if the dates seem to run backwards")
    many: dict[str, Any] = {"action": "append", "default": []}
    examples = "'Homo,Pan=6:8', 'root=:90', 'a,b=Normal(7,1)' or the soft 'a,b=B(6,8)'"
    add("--clade-age CLADE=VALUE", f"calibrate a clade's age, such as {examples}", **many)
    add("--clade-date CLADE=VALUE", "calibrate a clade's date, such as 'root=1990:2000'", **many)
    add("--monophyletic TAXA", "keep the tips a,b,... as a clade in every draw", action="append")
    add("--local-clade TAXA", "give the clade of a,b,... its own clock rate", action="append")
    add("--traits FILE", "table with a discrete trait of the tips, such as location")
    add("--trait COLUMN", "heading of the trait's column in --traits, or else in --dates")
    predictors = "table of predictors of the trait's rates, by state or by pair; can be repeated"
    add("--predictors FILE", predictors, action="append", **_UNSET)
    add("--trait-epochs DATES", "dates at which the trait's rates change, as a,b,...", **_UNSET)


def add_model(add: Callable[..., None]) -> None:
    add("--gamma-medians", "use the medians of the gamma rate categories, as BEAST does")
    add("--clock NAME", "clock: strict, lognormal, autocorrelated or local (default: strict)")
    own = "give the partitions a,b,... a clock of their own; or 'each', for one --clock each"
    add("--partition-clock PARTS=NAME", own, action="append", **_UNSET)
    choices = (
        "constant, exponential, skygrid, yule, birth-death, birth-death-skyline or "
        "fossilised-birth-death"
    )
    add("--tree-prior NAME", f"tree prior: {choices} (default: constant)")
    add("--epochs N", "number of epochs (default: 10 for a skygrid, 5 for a skyline)", type=int)
    add("--epoch-ages AGES", "ages at which the epochs meet, as a,b,...", **_UNSET)
    add("--cutoff AGE", "age at which the oldest epoch begins (default: from the data)", type=float)
    easing = "share of an epoch over which the sampler smooths each jump between epochs"
    add("--easing SHARE", f"{easing}; it affects only the speed (default: 0.3)", type=float)
    prior = "prior or fixed value of a parameter, such as 'kappa=LogNormal(1,1.25)'"
    add("--prior NAME=PRIOR", prior, action="append")
    add("--clock-rate RATE", "known substitutions per site and unit of time, or a prior for that")
    add("--trait-model TEXT", "model of the trait: MK, SYM or UNREST (default: MK)")
    add("--prior-only", "sample the prior, without the likelihood of the data")
    add("--reroot", "infer the root even if --tree is rooted", default=None)
    add("--polytomies RULE", "resolve, or keep, which also fixes the topology (default: resolve)")
    add("--sample-topology", "sample the whole topology, starting from --tree", default=None)
    fix = "keep every branch of --tree (default: sample those that the data do not support)"
    add("--fix-topology", fix, dest="sample_topology", action="store_false", default=None)
    add("--method NAME", "nuts, or svi for an approximation on a fixed topology (default: nuts)")
