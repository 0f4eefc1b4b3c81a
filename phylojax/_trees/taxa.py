"""Matching taxa by name."""

from collections import Counter
from collections.abc import Sequence

from phylojax._errors import InputError, listing


def match(tips: Sequence[str], rows: Sequence[str]) -> list[int]:
    """For each tip of a tree, its position among the names of an alignment.

    Names match exactly or, failing that, with underscore and space taken as equal.
    """
    unmatched = {name: position for position, name in enumerate(rows)}
    found = {tip: unmatched.pop(tip) for tip in tips if tip in unmatched}
    loose = {name.replace(" ", "_"): name for name in unmatched}
    spellings = Counter(name.replace(" ", "_") for name in [*unmatched, *set(tips) - set(found)])
    for tip in tips:
        spelling = tip.replace(" ", "_")
        if tip not in found and spelling in loose and spellings[spelling] == 2:
            found[tip] = unmatched.pop(loose[spelling])
    problems = []
    if lost := [tip for tip in tips if tip not in found]:
        problems.append(f"In the tree but not in the alignment: {listing(lost)}.")
    if unmatched:
        problems.append(f"In the alignment but not in the tree: {listing(list(unmatched))}.")
    if problems:
        raise InputError(f"The taxa differ. {' '.join(problems)} Rename or remove them.")
    return [found[tip] for tip in tips]
