"""The flags that only `phylojax date` has."""

import argparse
import functools
from collections.abc import Callable
from typing import Any


def add_times(parser: argparse.ArgumentParser) -> None:
    def add(flag: str, metavar: str, help: str, **more: Any) -> None:
        parser.add_argument(flag, metavar=metavar, help=help, **more)

    switch = functools.partial(parser.add_argument, action="store_true")
    add("--tree", "FILE", "a Newick or NEXUS tree, rooted or not; without one, it is sampled")
    add("--dates", "FILE", "a table of tip names and sampling dates")
    add("--date-column", "NAME", "the heading of its column of dates; by default, detected")
    switch("--ignore-extra-dates", help="skip rows of --dates that name no tip")
    switch("--dates-from-names", help="read each tip's date from its name")
    add("--date-pattern", "REGEX", "read each tip's date from its name, as the pattern's one group")
    switch("--ages", help="read the dates as times before the present")
    switch("--trust-dates", help="go on even if the dates seem to run backwards")
    many: dict[str, Any] = {"action": "append", "default": []}
    examples = "'Homo,Pan=6:8', 'root=:90' or 'a,b=Normal(7,1)'"
    add("--clade-age", "CLADE=VALUE", f"calibrate a clade's age, such as {examples}", **many)
    add("--clade-date", "CLADE=VALUE", "calibrate a clade's date, such as 'root=1990:2000'", **many)
    add("--monophyletic", "TAXA", "keep the tips a,b,... as a clade in every draw", action="append")
    add("--local-clade", "TAXA", "give the clade of a,b,... its own clock rate", action="append")
    add("--traits", "FILE", "a table with a discrete trait of the tips, such as location")
    add("--trait", "COLUMN", "the trait's column in --traits, or else in --dates")


def add_model(add_argument: Callable[..., Any]) -> None:
    def add(flag: str, metavar: str, help: str, **more: Any) -> None:
        add_argument(flag, metavar=metavar, help=help, **more)

    switch = functools.partial(add_argument, action="store_true")
    switch("--gamma-medians", help="use the medians of the gamma rate categories, as BEAST does")
    add("--clock", "NAME", "strict (the default), lognormal, autocorrelated or local")
    others = "exponential, skygrid, yule, birth-death or birth-death-skyline"
    add("--tree-prior", "NAME", f"constant (the default), {others}")
    add("--epochs", "N", "number of epochs of a skygrid (default 10) or a skyline (5)", type=int)
    add("--cutoff", "AGE", "age at which the oldest epoch begins; by default, guessed", type=float)
    easing = "share of an epoch over which the sampler smooths a jump (default 0.3)"
    add("--easing", "SHARE", f"{easing}; it affects only the speed", type=float)
    prior = "set a parameter's prior or value, such as 'kappa=LogNormal(1,1.25)'"
    add("--prior", "NAME=PRIOR", prior, action="append")
    add("--clock-rate", "RATE", "a known rate per site and unit of time, or a prior for it")
    add("--trait-model", "TEXT", "the trait's model: MK (the default), SYM or UNREST")
    switch("--prior-only", help="sample the prior, without the likelihood of the data")
    switch("--reroot", default=None, help="infer the root even if --tree is rooted")
    add("--polytomies", "RULE", "resolve (the default), or keep, which fixes the topology")
    switch("--sample-topology", default=None, help="sample the whole topology, starting at --tree")
    add_argument(
        "--fix-topology",
        dest="sample_topology",
        action="store_false",
        default=None,
        help="keep every branch of --tree; by default, those without support are sampled",
    )
    add("--method", "NAME", "nuts (the default), or svi for an approximation on a fixed topology")
