"""The files of learnt amino-acid models, which model strings name: a matrix, and profiles."""

import re
from typing import Any

import numpy as np
from jaxtyping import ArrayLike

from phylojax._models import protein_mixtures
from phylojax._models.mixtures import BySite, Mixture
from phylojax._models.model import as_model
from phylojax._models.protein import STATES
from phylojax._models.protein_mixtures import Profiles
from phylojax._util import files
from phylojax._util.errors import InputError

_LEAST_WRITTEN = 1e-9  # IQ-TREE drops a state of frequency 1e-10, and its likelihood is then wrong
_PROFILE = re.compile(r"(?<![^\s;])frequency\s+([^\s=;]+)\s*=([^;]*)", re.IGNORECASE)


def write_matrix(model: Any, destination: files.Destination, *, overwrite: bool = False) -> None:
    """Write an amino-acid model's exchangeabilities and frequencies, in PAML's format.

    The file's path then serves as the name of a matrix, here and in IQ-TREE.

    Args:
        model: A model with one set of exchangeabilities, such as `result.model` of a fit. Of
            profiles, the mean is written.
        destination: A path or an open file.
        overwrite: Replace the file if it exists.
    """
    matrix, substitution = protein_mixtures.common_matrix(model), as_model(model).substitution
    frequencies = np.asarray(matrix.frequencies)
    _check_states(frequencies)
    if isinstance(substitution, Mixture | BySite):
        weights = substitution.weights if isinstance(substitution, Mixture) else None
        frequencies = np.average(protein_mixtures.profiles_of(model), axis=0, weights=weights)
    upper = np.zeros((STATES, STATES))
    upper[np.triu_indices(STATES, 1)] = matrix.exchangeabilities / matrix.exchangeabilities.mean()
    rows = [upper[:state, state] for state in range(1, STATES)]
    lines = [*map(_in_a_row, rows), "", as_text(frequencies), ""]
    files.write("\n".join(lines), destination, overwrite)


def write_profiles(model: Any, destination: files.Destination, *, overwrite: bool = False) -> None:
    """Write the profiles of an amino-acid mixture, as a NEXUS file of IQ-TREE's models.

    `LG+FMIX{path}` then uses them. In IQ-TREE, give `-mdef path -m LG+PROFILES`.

    Args:
        model: A mixture, such as `result.model` of a fit.
        destination: A path or an open file.
        overwrite: Replace the file if it exists.
    """
    mixture = as_model(model).substitution
    if not isinstance(mixture, Mixture):
        raise InputError("This model is no mixture of profiles, as LG+FO8+G4 is.")
    profiles = np.asarray(protein_mixtures.profiles_of(model))
    _check_states(profiles)
    named = {f"profile{number}": row for number, row in enumerate(profiles, 1)}
    lines = [f"frequency {name} = {as_text(row)};" for name, row in named.items()]
    lines.append(f"model PROFILES = FMIX{{{','.join(named)}}};")
    files.write("\n".join(["#nexus", "begin models;", *lines, "end;", ""]), destination, overwrite)


def read_profiles(source: files.Source) -> Profiles:
    """The profile of each `frequency` command in a NEXUS file of IQ-TREE's models."""
    with files.opened(source) as text:
        commands = _PROFILE.findall(re.sub(r"\[[^][]*\]", " ", text.whole()))
        if len(commands) < 2:
            raise InputError(
                f"A mixture needs two or more profiles, but this file has {len(commands)}. Each "
                f"is written as 'frequency NAME = ...;', with {STATES} numbers."
            )
        return np.array([as_profile(row.split(), f"The profile {name}") for name, row in commands])


def as_profile(words: list[str], subject: str, states: int = STATES) -> np.ndarray:
    try:
        profile = np.array(words, float)
    except ValueError as error:
        raise InputError(f"{subject} must have only numbers: {error!s:.100}.") from None
    if len(profile) != states:
        raise InputError(f"{subject} has {len(profile)} frequencies, but needs {states}.")
    if not (profile >= 0).all() or not abs(profile.sum() - 1) < 0.01:
        raise InputError(
            f"{subject} must have frequencies that sum to 1, and none below 0. They sum to "
            f"{profile.sum():g}, and the least is {profile.min():g}."
        )
    return profile / profile.sum()


def as_text(profile: np.ndarray) -> str:
    return _in_a_row(np.maximum(profile / profile.sum(), _LEAST_WRITTEN))


def _in_a_row(values: ArrayLike) -> str:
    return " ".join(f"{value:.10g}" for value in np.asarray(values).tolist())


def _check_states(frequencies: np.ndarray) -> None:
    if (states := frequencies.shape[-1]) != STATES:
        raise InputError(f"This file is for amino acids, but the model has {states} states.")
