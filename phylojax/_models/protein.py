"""Empirical models of amino acids."""

import functools
import os
import re
from pathlib import Path

import equinox as eqx
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from phylojax._models.parameters import as_array, parameter
from phylojax._models.substitution import AbstractReversible, reversible
from phylojax._util import files
from phylojax._util.errors import InputError, suggestion

FOLDER = Path(__file__).with_name("matrices")
_FILES = {path.stem: path for path in sorted(FOLDER.glob("*.dat"))}
_ALIASES = {"DCMut": "Dayhoff-DCMut", "JTTDCMut": "JTT-DCMut", "mtREV24": "mtREV"}
NAMES = {name.upper(): name for name in _FILES} | {k.upper(): v for k, v in _ALIASES.items()}
_PAIRS, STATES = 190, 20
_OUTDATED = "Q.LG", "Q.pfam_gb"  # steps on the way to Q.pfam, which ModelFinder does not try
CANDIDATES = ["LG", *(name for name in _FILES if name not in ("LG", *_OUTDATED))]


class Empirical(AbstractReversible):
    """An empirical model of amino acids. The published values are fixed until they are freed.

    Args:
        matrix: A name such as `"LG"` (the default) or `"WAG"`, or the path of a PAML `.dat` file.
        frequencies: The starting values of 20 frequencies to estimate, in the order
            `ARNDCQEGHILKMFPSTWYV`. By default the matrix's own are used.
    """

    name: str = eqx.field(static=True)
    exchangeabilities: Float[Array, "190"] = parameter("relative", shape=(_PAIRS,))
    frequencies: Float[Array, "20"] = parameter("simplex", shape=(STATES,))

    def __init__(
        self, matrix: str | os.PathLike[str] = "LG", frequencies: ArrayLike | None = None
    ) -> None:
        if isinstance(matrix, str) and matrix.upper() in NAMES:
            self.name = NAMES[matrix.upper()]
            numbers = published(self.name)
        elif isinstance(matrix, os.PathLike) or (isinstance(matrix, str) and is_path(matrix)):
            self.name, numbers = Path(matrix).name, read_matrix(matrix)
        else:
            raise InputError(f"There is no matrix {matrix!r:.60}. {suggestion(matrix, _FILES)}")
        self._fixed = frozenset({"exchangeabilities"})
        if frequencies is None:
            frequencies, self._fixed = numbers[1], self._fixed | {"frequencies"}
        self.exchangeabilities = as_array(numbers[0], "Empirical's exchangeabilities")
        self.frequencies = as_array(frequencies, "Empirical's frequencies")

    def rate_matrix(self) -> Float[Array, "20 20"]:
        return reversible(self.exchangeabilities, self.frequencies)


def is_path(name: str) -> bool:
    """Whether a matrix is given as a file. A dot does not tell, since some model names have one."""
    return os.sep in name or name.lower().endswith((".dat", ".txt")) or os.path.isfile(name)


@functools.cache
def published(name: str) -> tuple[np.ndarray, np.ndarray]:
    return read_matrix(_FILES[name])


def read_matrix(path: str | os.PathLike[str]) -> tuple[np.ndarray, np.ndarray]:
    """The exchangeabilities and frequencies in a PAML file, which may end in remarks."""
    numbers = []
    for word in re.sub(r"(#|//).*", "", files.read(path)).split()[: _PAIRS + STATES]:
        try:
            numbers.append(float(word))
        except ValueError:
            break
    frequencies = np.array(numbers[_PAIRS:])
    if len(frequencies) < STATES:
        raise InputError(
            f"{path}: A PAML matrix starts with {_PAIRS} exchangeabilities and {STATES} "
            f"frequencies, but this starts with {len(numbers)} numbers. If it has the models of "
            "partitions, read it with read_partitions (--partitions in a shell)."
        )
    if not abs(frequencies.sum() - 1) < 0.01 or not all(0 <= x < np.inf for x in numbers):
        raise InputError(
            f"{path}: A PAML matrix is a lower triangle without its diagonal, and then frequencies "
            f"that sum to 1, with nothing negative. These frequencies sum to {frequencies.sum():g}."
        )
    lower = np.zeros((STATES, STATES))
    lower[np.tril_indices(STATES, -1)] = numbers[:_PAIRS]
    return lower.T[np.triu_indices(STATES, 1)], frequencies / frequencies.sum()
