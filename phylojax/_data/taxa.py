"""Matching taxa by name."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from phylojax._util.errors import InputError, check_names, listing, suggestion


def match(tips: Sequence[str], rows: Sequence[str], partly: bool = False) -> list[int]:
    """For each tip of a tree, its position among the names of an alignment.

    Names match exactly or, failing that, with underscore and space taken as equal. If the
    alignment may cover the tree only `partly`, a tip that it lacks gets -1.
    """
    unmatched = {name: position for position, name in enumerate(rows)}
    matched = {tip: unmatched.pop(tip) for tip in tips if tip in unmatched}
    loose = {name.replace(" ", "_"): name for name in unmatched}
    key_counts = Counter(name.replace(" ", "_") for name in [*unmatched, *set(tips) - set(matched)])
    for tip in tips:
        key = tip.replace(" ", "_")
        if tip not in matched and key in loose and key_counts[key] == 2:
            matched[tip] = unmatched.pop(loose[key])
    lost = [tip for tip in tips if tip not in matched]
    if unmatched or (lost and not partly):
        raise mismatch([] if partly else lost, list(unmatched))
    return [matched.get(tip, -1) for tip in tips]


def meanings(names: Collection[str], tips: Sequence[str]) -> dict[str, str]:
    """The tip that each name matches, exactly or with underscore and space taken as equal."""
    exact = {tip: tip for tip in set(names).intersection(tips)}
    loose = {tip.replace(" ", "_"): tip for tip in tips if tip not in exact}
    keys = {name: str(name).replace(" ", "_") for name in names if name not in exact}
    return exact | {name: loose.pop(text) for name, text in keys.items() if text in loose}


def unshared(names: Collection[str], tips: Sequence[str]) -> list[str]:
    """The taxa that only one of the two lists has."""
    meant = meanings(names, tips)
    return sorted({*names} - {*meant} | {*tips} - {*meant.values()})


def union(lists: Iterable[Sequence[str]]) -> list[str]:
    """The taxa of all the lists, each under the first form of its name."""
    names: list[str] = []
    for taxa in lists:
        known = meanings(taxa, names)
        names += [name for name in taxa if name not in known]
    return names


def positions_of(taxa: str | Iterable[str], names: Sequence[str], holder: str) -> list[int]:
    """Where each of the taxa is among the names of a tree or an alignment."""
    if not isinstance(taxa, Iterable):
        raise InputError(f"Taxa are given by their names, not as {taxa!r:.60}.")
    positions = {name.replace(" ", "_"): k for k, name in enumerate(names)}
    positions |= {name: k for k, name in enumerate(names)}
    chosen = []
    for taxon in [taxa] if isinstance(taxa, str) else taxa:
        position = positions.get(str(taxon), positions.get(str(taxon).replace(" ", "_")))
        if position is None or not isinstance(taxon, str):
            kind = "tip" if holder == "tree" else "taxon"
            raise InputError(f"The {holder} has no {kind} {taxon!r}. {suggestion(taxon, names)}")
        chosen.append(position)
    if not chosen:
        raise InputError("Name at least one taxon.")
    return chosen


def renamed(names: Sequence[str], new: Mapping[str, str], holder: str) -> tuple[str, ...]:
    if not isinstance(new, Mapping):
        raise InputError(f"Expected a dict of old names and new ones, not {new!r:.60}.")
    changes = {name: new[old] for old, name in meanings(new, names).items()}
    if new and not changes:
        raise InputError(f"The {holder} has none of the names {listing(list(new))}.")
    check_names(result := tuple(changes.get(name, name) for name in names))
    return result


def mismatch(tips: Sequence[str], rows: Sequence[str]) -> InputError:
    """The error for tips that have no sequence, and sequences that have no tip."""
    sides = {"the tree but not in the alignment": tips, "the alignment but not in the tree": rows}
    problems = [f"In {side}: {listing(names)}." for side, names in sides.items() if names]
    if not {re.sub(r"[#$]\d+$", "", tip) for tip in tips}.isdisjoint(rows):
        problems.append("A mark such as '#1' needs a space between it and the name.")
    if rows and tips and all(tip.isdigit() for tip in tips):
        problems.append(
            "Tips that are numbered, as PAML allows, need their names: see Tree.rename."
        )
    return InputError(
        f"The taxa differ. {' '.join(problems)} Rename them, or keep those that both have, with "
        "common_taxa (--prune in a shell)."
    )
