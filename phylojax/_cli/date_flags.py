"""The flags that only `phylojax date` has."""

import argparse
from collections.abc import Callable
from typing import Any


def add_times(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--tree", metavar="FILE", help="Newick or NEXUS, rooted or not; by default, it is sampled")
    add("--dates", metavar="FILE", help="a table of names and sampling dates")
    add("--date-column", metavar="NAME", help="its column of dates, if that is not plain")
    add("--ignore-extra-dates", action="store_true", help="skip its rows that name no tip")
    add("--dates-from-names", action="store_true", help="take the date in each tip's name")
    add("--date-pattern", metavar="REGEX", help="or that which its one group finds in the name")
    add("--ages", action="store_true", help="the dates are times before the present")
    add("--trust-dates", action="store_true", help="go on even if they seem to run backwards")
    many: dict[str, Any] = {"metavar": "CLADE=VALUE", "action": "append", "default": []}
    add("--clade-age", **many, help="such as 'Homo,Pan=6:8', 'root=:90' or 'a,b=Normal(7,1)'")
    add("--clade-date", **many, help="the same, on the scale of the dates")
    add("--monophyletic", metavar="TAXA", action="append", help="keep a,b,... as a clade")
    add(
        "--local-clade", metavar="TAXA", action="append", help="give the clade of a,b a local clock"
    )
    add("--traits", metavar="FILE", help="a table with a discrete trait, such as location")
    add("--trait", metavar="COLUMN", help="its column there, or in the table of dates")


def add_model(add: Callable[..., Any]) -> None:
    add("--gamma-medians", action="store_true", help="discretise the gamma as BEAST does")
    add("--clock", metavar="NAME", help="strict (the default), lognormal, autocorrelated or local")
    add(
        "--tree-prior",
        metavar="NAME",
        help="constant (the default), exponential, skygrid, yule, birth-death, birth-death-skyline",
    )
    add("--epochs", metavar="N", type=int, help="how many a skygrid or a skyline has")
    add("--cutoff", metavar="AGE", type=float, help="where their oldest begins")
    add(
        "--easing",
        metavar="SHARE",
        type=float,
        help="of an epoch; it affects only the speed",
    )
    add("--prior", metavar="NAME=PRIOR", action="append", help="such as 'kappa=LogNormal(1,1.25)'")
    add("--clock-rate", metavar="RATE", help="hold it at this value; or its prior")
    add("--trait-model", metavar="TEXT", help="MK (the default), SYM or UNREST")
    add("--prior-only", action="store_true", help="leave the data out of the posterior")
    add("--reroot", action="store_true", default=None, help="infer the root of a rooted tree too")
    add("--polytomies", metavar="RULE", help="resolve (the default), or keep on a fixed topology")
    add("--sample-topology", action="store_true", default=None, help="take --tree only as a start")
    add(
        "--fix-topology",
        dest="sample_topology",
        action="store_false",
        default=None,
        help="keep every branch of --tree; by default, those without support are sampled",
    )
    add("--method", metavar="NAME", help="nuts (the default), or svi on a fixed topology")
