"""The profile mixtures of a model string: `+C20`, `+CF4`, `+FMIX{file}` and `+FO8`."""

import re
from typing import Any

import numpy as np
from jaxtyping import Float

from phylojax._models import protein_files, protein_mixtures
from phylojax._models.fixing import fix, fix_fields, free
from phylojax._models.mixtures import Mixture
from phylojax._models.parameters import fixed_names
from phylojax._models.protein_mixtures import Profiles, published_profiles
from phylojax._models.strings.terms import Term
from phylojax._util.errors import InputError, whole_number

PUBLISHED = re.compile(r"C[1-6]0(OPT)?|CF4")
OPTION = re.compile(rf"{PUBLISHED.pattern}|FMIX|FO[0-9]{{1,99}}")


def implied_by(option: Term) -> list[Term]:
    """The options that the published profiles bring along, as in IQ-TREE."""
    if option.name == "CF4":
        return [Term("F"), Term("G4")]
    return [Term("G4")] if PUBLISHED.fullmatch(option.name) else []


def mixture(option: Term, matrix: Any, adds_own: bool) -> Mixture:
    """The matrix under these profiles, and first under its own frequencies if it `adds_own`."""
    profiles, weights = _profiles(option)
    is_learnt = option.name.startswith("FO")
    if is_learnt and adds_own:
        raise InputError(f"+{option.name} estimates all the profiles. Drop the other +F option.")
    if not adds_own:
        matrix = (free if is_learnt else fix)(matrix, "frequencies")
        holds_weights = weights is not None and not option.name.endswith("OPT")
        held = ["weights"] if holds_weights else []
        return fix_fields(Mixture(matrix, weights, frequencies=profiles), held)
    if weights is not None:
        weights = np.append(weights.sum() / (len(weights) + 1), weights)
        weights /= weights.sum()
    if "frequencies" in fixed_names(matrix):
        return Mixture(matrix, weights, frequencies=np.vstack([matrix.frequencies, profiles]))
    others = Mixture(fix(matrix, "frequencies"), frequencies=profiles).models
    return Mixture([matrix, *others], weights, shared=["exchangeabilities"])


def _profiles(option: Term) -> tuple[Profiles, Float[np.ndarray, " profile"] | None]:
    if option.name == "FMIX":
        if not option.braces:
            raise InputError("+FMIX needs a file of profiles, as in LG+FMIX{profiles.nex}.")
        return protein_files.read_profiles(option.braces.strip()), None
    option._replace(written=f"+{option.written}").values(0)
    if option.name.startswith("FO"):
        most = protein_mixtures.MOST_ESTIMATED
        count = whole_number(int(option.name[2:]), "The number of estimated profiles", 2, most)
        return protein_mixtures.starting_profiles(count), None
    return published_profiles(option.name.removesuffix("OPT"))


def options_of(mixture: Mixture, components: list[Any]) -> list[str] | None:
    """The options that give a mixture's profiles, or None if no model string has such."""
    is_fixed = ["frequencies" in fixed_names(x) for x in components]
    holds_weights = "weights" in fixed_names(mixture)
    if not any(is_fixed) and not holds_weights:
        return [f"FO{len(components)}"]
    frequencies = np.array([x.frequencies for x in components])
    for name in protein_mixtures.PROFILES:
        profiles, weights = published_profiles(name)
        added = len(frequencies) - len(profiles)
        if added not in (0, 1) or not all(is_fixed[added:]):
            continue
        if not np.allclose(frequencies[added:], profiles, atol=0):
            continue
        if added and not holds_weights:
            return [name, "F" if is_fixed[0] else "FO"]
        if not added and weights is not None:
            if not holds_weights:
                return [f"{name}Opt"]
            return [name] if np.allclose(mixture.weights, weights, atol=0) else None
    return None
