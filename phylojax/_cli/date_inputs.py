"""Reads what the flags of `date` say of the tree, and of its times and traits."""

import argparse
from collections.abc import Sequence
from typing import Any

import phylojax
from phylojax._cli.data import listed
from phylojax._data import taxa
from phylojax._io.dates import dates_from_names, read_dates
from phylojax._io.traits import read_traits
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError


def read(options: argparse.Namespace, tree: Tree) -> dict[str, Any]:
    """As arguments of `bayes.date`."""
    found = read_times(options, tree.names, tree.labels)
    for clade in options.local_clade or ():
        names = clade if clade in tree.names else listed(clade)
        tree = tree.mark(names, int(tree.marks.max()) + 1, clade=True)
    if options.local_clade:
        if options.clock not in (None, "local"):
            raise InputError(f"--local-clade is for the local clock, not the {options.clock} one.")
        found["clock"] = "local"
    return found | {"tree": tree}


def read_times(
    options: argparse.Namespace, tips: Sequence[str], labels: Sequence[str] = ()
) -> dict[str, Any]:
    """All that does not need the tree."""
    found = {"dates": _dates(options, tips, labels), "trait": _trait(options, tips)}
    found |= {"priors": priors(options), "trust_dates": options.trust_dates}
    found["monophyletic"] = [listed(clade) for clade in options.monophyletic or ()]
    for clade in found["monophyletic"]:
        taxa.positions_of(clade, tips, "tree")
    found["calibrations"] = [
        phylojax.bayes.Calibration(listed(clade), **{kind: _value(value)})
        for kind in ("age", "date")
        for clade, value in _pairs(getattr(options, f"clade_{kind}"), f"--clade-{kind}")
    ]
    return found


def _dates(options: argparse.Namespace, tips: Sequence[str], labels: Sequence[str]) -> Any:
    from phylojax.bayes._dating.inputs import clade_of

    ages = options.ages or None
    if options.dates_from_names or options.date_pattern is not None:
        if options.dates is not None:
            raise InputError("Take the dates from --dates or from the names, but not from both.")
        return dates_from_names(tips, options.date_pattern, ages=ages)
    if options.dates is None:
        if ages:
            raise InputError("--ages needs --dates or --dates-from-names.")
        return None
    dates = read_dates(options.dates, options.date_column, ages=ages, taxa=tips)
    if not (options.ignore_extra_dates or options.prune):
        return dates
    if not (meant := taxa.meanings(dates, tips)):
        raise InputError(f"The dates name no tip. Tips have names such as {tips[0]!r}.")
    return {x: date for x, date in dates.items() if x in meant or clade_of(x, tips, labels)}


def _trait(options: argparse.Namespace, tips: Sequence[str]) -> Any:
    if options.traits is None and options.trait is None:
        return None
    if (table := options.traits or options.dates) is None:
        raise InputError("--trait names a column of the table that --traits or --dates gives.")
    return read_traits(table, options.trait, taxa=tips)


def priors(options: argparse.Namespace) -> dict[str, str]:
    pairs = _pairs(options.prior or [], "--prior")
    if (rate := getattr(options, "clock_rate", None)) is not None:
        pairs.append(("clock_rate", rate))
    if len(found := dict(pairs)) < len(pairs):
        raise InputError("A parameter has two priors, or a prior and a value. Give it one.")
    return found


def _pairs(items: list[str], flag: str) -> list[tuple[str, str]]:
    pairs = [tuple(part.strip() for part in item.partition("=")) for item in items]
    for item, (name, _, value) in zip(items, pairs, strict=True):
        if not name or not value:
            raise InputError(f"{flag} takes a name, '=' and a value, unlike {item!r}.")
    return [(name, value) for name, _, value in pairs]


def _value(text: str) -> Any:
    return (
        tuple(end.strip() or None for end in text.strip("[]").split(":")) if ":" in text else text
    )
