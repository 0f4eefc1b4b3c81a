"""What a user gives to a dating run: its models, and the checks of the rest."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from phylojax import _taxa as taxa
from phylojax._data.alignment import Alignment, on_taxa
from phylojax._data.parts import Parts, as_parts
from phylojax._errors import InputError, expect, listing, located, warn
from phylojax._models.gamma import Gamma
from phylojax._models.lowering import follows_marks
from phylojax._models.model import Model
from phylojax._models.partitioned import Partitioned
from phylojax._models.spelling.choice import choose
from phylojax._trees.tree import Tree
from phylojax.bayes._calibrations import Calibration
from phylojax.bayes._dating.model import TRAIT
from phylojax.bayes._priors import free_parameters

_DNA_MODEL = "HKY+FO+G4"


def sequence_model(
    given: Any, parts: Parts, shared: Iterable[str], medians: bool
) -> Model | Partitioned:
    if shared and not parts.names:
        raise InputError("shared ties parts together, so it needs partitions.")
    if isinstance(given, str) and given.lower() == "auto":
        raise InputError(
            "Choose the model first, with choose_model or `phylojax fit --model auto`."
        )
    if given is None:
        plain = [
            name
            for name, data, own in zip(
                parts.names or [""], parts.alignments, parts.models, strict=True
            )
            if data.alphabet.name == "dna" and (own or "DNA").upper() == "DNA"
        ]
        given = (dict.fromkeys(plain, _DNA_MODEL) if parts.names else _DNA_MODEL) if plain else None
    model = choose(given, parts, proportional=len(parts.names) > 1, shared=shared)
    return _with_medians(model) if medians else model


def _with_medians(model: Any) -> Any:
    model = jax.tree.map(lambda leaf: leaf, model)  # new modules, which are ours to change
    nodes = jax.tree.leaves(model, is_leaf=lambda node: isinstance(node, Gamma))
    if not (gammas := [node for node in nodes if isinstance(node, Gamma)]):
        warn("The model has no +G, so gamma medians have no effect.")
    for gamma in gammas:
        vars(gamma)["median"] = True
    return model


def trait_and_model(trait: Alignment, given: Any, tree: Tree) -> tuple[Alignment, Model]:
    """A table may hold other taxa too, and lack some tips, whose states are then unknown."""
    expect(trait, Alignment, "read_traits")
    if trait.n_sites != 1:
        raise InputError(f"A trait has one site, unlike {trait!r}.")
    meant = taxa.meanings(trait.names, tree.names)
    rows = {meant[name]: row for row, name in enumerate(trait.names) if name in meant}
    if not rows:
        raise InputError(f"The trait names no tip of the tree: {listing(trait.names)}.")
    if lacking := [tip for tip in tree.names if tip not in rows]:
        warn(f"These tips have no trait, so theirs counts as unknown: {listing(lacking)}.")
    trait = on_taxa(trait, tree.names, [rows.get(tip, -1) for tip in tree.names])
    with located("The trait's model"):
        model = jax.tree.map(lambda leaf: leaf, choose(given, as_parts(trait, None)))
    expect(model, Model, "parse_model")
    vars(model)["scale"] = None  # trait_rate takes its place
    return trait, model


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
    found["part_rates"] = list(getattr(model, "names", ()))
    owners = [("", model, parts.alignments[0])] + ([(TRAIT, *trait[::-1])] if trait else [])
    for prefix, owner, data in owners:
        for entry in free_parameters(owner):
            names = entry.parts
            if isinstance(entry.owner, Partitioned):
                names = owner.names
            elif entry.name == "frequencies" and isinstance(owner, Model) and not entry.stacked:
                names = data.alphabet.states
            if names and entry.key == entry.name:
                found[prefix + entry.key] = list(names)
    return found
