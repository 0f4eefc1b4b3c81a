"""What a user gives to a dating run besides the sequences: a trait, and the checks of the rest."""

import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from phylojax._data import taxa
from phylojax._data.alignment import Alignment, on_taxa
from phylojax._data.parts import Parts, as_parts
from phylojax._models.lowering import follows_marks
from phylojax._models.model import Model
from phylojax._models.strings.choice import choose
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, expect, listing, located, warn
from phylojax.bayes import _sequences as sequences
from phylojax.bayes._dating.model import TRAIT
from phylojax.bayes._priors.calibrations import Calibration

_ANCESTOR = re.compile(r"(?:mrca|ancestor)\((.+)\)", re.IGNORECASE)


def trait_and_model(trait: Alignment, given: Any, tree: Tree) -> tuple[Alignment, Model]:
    """A table may hold other taxa too, and lack some tips, whose states are then unknown."""
    expect(trait, Alignment, "read_traits")
    if trait.n_sites != 1:
        raise InputError(f"A trait has one site, unlike {trait!r}.")
    meant = taxa.meanings(trait.names, tree.names)
    rows = {meant[name]: row for row, name in enumerate(trait.names) if name in meant}
    if not rows:
        raise InputError(
            f"The trait names no tip of the tree: {listing(trait.names)}. If another column of the "
            "table has the tips' names, give read_traits taxa=tree.names."
        )
    if lacking := [tip for tip in tree.names if tip not in rows]:
        warn(f"These tips have no trait, so theirs counts as unknown: {listing(lacking)}.")
    trait = on_taxa(trait, tree.names, [rows.get(tip, -1) for tip in tree.names])
    with located("The trait's model"):
        model = jax.tree.map(lambda leaf: leaf, choose(given, as_parts(trait, None)))
    expect(model, Model, "parse_model")
    vars(model)["scale"] = None  # trait_rate takes its place
    return trait, model


def of_tips_and_clades(dates: Any, tree: Tree) -> tuple[Any, list[Calibration]]:
    """LSD2's tables date inner nodes too, in rows for `mrca(a,b)` or for a node's label."""
    if not hasattr(dates, "items"):
        return dates, []
    known = tree.names, tree.labels
    found = {name: clade for name in dict(dates.items()) if (clade := clade_of(name, *known))}
    of_tips = {name: date for name, date in dates.items() if name not in found}
    of_clades = [Calibration(found[x], date=dates[x]) for x in found if dates[x] is not None]
    return (None if found and not of_tips else of_tips), of_clades


def clade_of(name: Any, tips: Sequence[str], labels: Sequence[str]) -> list[str]:
    """What a row of dates names, if that is an inner node."""
    if not isinstance(name, str) or not name or name in tips:
        return []
    if match := _ANCESTOR.fullmatch(name):
        return [tip.strip() for tip in match[1].split(",")]
    return [name] if name in labels and not re.fullmatch(r"[\d./]+", name) else []


def check_time_scale(dates: Any, calibrations: list[Calibration]) -> None:
    """For a run in which neither the dates nor a known rate set it."""
    if not calibrations:
        raise InputError(
            f"The tips have {'no dates' if dates is None else 'no spread in their dates'}, so rate "
            "and time cannot be told apart. Give dates that differ, a calibration, or a known "
            "clock_rate (--clock-rate in a shell)."
        )
    if all(np.isinf(x._likely[0 if x._is_date else 1]) for x in calibrations):
        warn("No calibration gives a greatest age, so the time scale rests on the priors alone.")


def check_marks(tree: Tree, clock: str, model: Any, is_rerooted: bool) -> None:
    marks = tree.marks
    if clock != "local":
        if marks.any() and not follows_marks(model):
            warn("The tree's marks have no effect. For a rate on each, choose the local clock.")
    elif unused := set(range(marks.max())) - set(marks.tolist()):
        raise InputError(f"A local clock needs marks from 0 on, but no branch has {min(unused)}.")
    elif is_rerooted and marks[tree.parents == len(tree.parents)].any():
        warn("The best root lies among the marked branches, so they are no clade. Root the tree.")


def labels(
    model: Any, parts: Parts, trait: tuple[Alignment, Model] | None, tree: Tree
) -> dict[str, list[str]]:
    """For some sites, what their first axis runs over: marks, parts or states."""
    found = {"clock_factors": [str(mark + 1) for mark in range(tree.marks.max())]}
    of_trait = sequences.labels(trait[1], trait[0]) if trait else {}
    found |= {TRAIT + name: own for name, own in of_trait.items() if own}
    return found | sequences.labels(model, parts.alignments[0])
