"""Substitution matrices and gap costs, and the encoding of letters as their indices."""

from collections.abc import Iterable, Mapping
from importlib import resources
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from phylojax._util.errors import InputError, is_traced
from phylojax.dp._wavefronts import Cell


class Scoring(eqx.Module):
    """A scoring matrix with affine gap costs: k letters cost `gap_open + (k - 1) * gap_extend`.

    Args:
        matrix: The score of each query letter (a row) with each target letter (a column).
        letters: The letters of the matrix, in order. Not needed for a Biopython matrix.
        gap_open: The cost of the first letter of a gap, 0 or more.
        gap_extend: The cost of each further letter of a gap, 0 or more.
    """

    matrix: Float[Array, "letter letter"]
    gap_open: Float[Array, ""]
    gap_extend: Float[Array, ""]
    letters: str = eqx.field(static=True)
    _aliases: tuple[tuple[str, str], ...] = eqx.field(static=True)

    def __init__(
        self,
        matrix: Any,
        letters: str | None = None,
        *,
        gap_open: ArrayLike,
        gap_extend: ArrayLike,
        _aliases: Iterable[tuple[str, str]] = (),
    ) -> None:
        given: Any = getattr(matrix, "alphabet", None) if letters is None else letters
        self.letters, self._aliases = "".join(map(str, given or "")).upper(), tuple(_aliases)
        count, is_printable = len(self.letters), all("!" <= x <= "~" for x in self.letters)
        if not (0 < count == len(set(self.letters)) and is_printable):
            raise InputError(f"`letters` must be the matrix's distinct letters, not {given!r:.60}.")
        rule = f"matrix must be {count} by {count} finite numbers"
        self.matrix = _numbers(matrix, (count, count), -np.inf, rule)
        rule = "is a cost, so it must be a number from 0"
        self.gap_open = _numbers(gap_open, (), 0, f"gap_open {rule}")
        self.gap_extend = _numbers(gap_extend, (), 0, f"gap_extend {rule}")

    @classmethod
    def dna(
        cls,
        match: ArrayLike = 2,
        mismatch: ArrayLike = -3,
        *,
        gap_open: ArrayLike = 5,
        gap_extend: ArrayLike = 2,
    ) -> "Scoring":
        """Scores for DNA. `U` is read as `T`, and ambiguity codes as `N`, which never matches."""
        if not is_traced((match, mismatch)) and np.any(np.greater(mismatch, match)):
            raise InputError("mismatch is a score, and not a cost, so it must not be above match.")
        matrix = jnp.where(np.diag([True] * 4 + [False]), match, mismatch)
        aliases = ("U", "T"), *((x, "N") for x in "RYSWKMBDHV")
        return cls(matrix, "ACGTN", gap_open=gap_open, gap_extend=gap_extend, _aliases=aliases)

    @classmethod
    def blosum62(cls, *, gap_open: ArrayLike = 11, gap_extend: ArrayLike = 1) -> "Scoring":
        """BLOSUM62, with `B`, `Z`, `X` and `*`. The letters `J`, `O` and `U` are read as `X`."""
        lines = (resources.files(__package__) / "blosum62.txt").read_text("ascii").splitlines()
        matrix, letters = np.loadtxt(lines), "".join(lines[1].split()[1:])
        aliases = [(x, "X") for x in "JOU"]
        return cls(matrix, letters, gap_open=gap_open, gap_extend=gap_extend, _aliases=aliases)

    @property
    def _codes(self) -> dict[str, int]:
        codes = {letter: k for k, letter in enumerate(self.letters)}
        return codes | {alias: codes[letter] for alias, letter in self._aliases}

    def _pair(self, at: Cell) -> Float[Array, ""]:
        return look_up(self.matrix, *at.items)

    def _moves(self, j: Array) -> Float[Array, "3 3"]:
        gaps = jnp.where(np.eye(3, dtype=bool), -self.gap_extend, -self.gap_open)
        return gaps.at[:, 0].set(0)


def look_up(matrix: Array, row: Array, column: Array) -> Array:
    """`matrix[row, column]`, without the bounds checks that would double its time."""
    place = row.astype(np.uint32) * matrix.shape[1] + column.astype(np.uint32)
    return jnp.ravel(matrix).at[place].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _numbers(given: Any, shape: tuple[int, ...], least: float, rule: str) -> Array:
    try:
        values = jnp.asarray(given, float) if is_traced(given) else np.array(given, float)
    except (TypeError, ValueError):
        values = np.array(np.nan)
    is_valid = is_traced(values) or (np.isfinite(values) & (values >= least)).all()
    if values.shape != shape or not is_valid:
        raise InputError(f"The {rule}, not {given!r:.60}.")
    return jax.device_put(values)


def as_list(given: Any, role: str) -> list[str]:
    """A list of strings, from one string or many. `role` names them in error messages."""
    if isinstance(given, Mapping):
        raise InputError(f"Give each {role} in a list, and not in a dict: list(x.values()).")
    is_many = np.iterable(given) and not hasattr(given, "upper")  # not bytes, nor a Bio.Seq
    sequences = list(given) if is_many else [given]
    for sequence in sequences:
        if not isinstance(sequence, str):
            raise InputError(f"A {role} must be a string, not {sequence!r:.60}.")
    return sequences


def encode(
    given: Any, codes: dict[str, int], role: str, advice: str, lead: int
) -> list[np.ndarray]:
    """Sequences as codes, ignoring case. Each starts with `lead` zeros, for the empty prefix."""
    if not (sequences := as_list(given, role)):
        return []
    table = np.full(256, -1, np.int8)
    for letter, code in codes.items():
        table[[ord(letter.upper()), ord(letter.lower())]] = code
    text = "".join([" " * lead + x for x in sequences]).encode("ascii", "backslashreplace")
    encoded = np.frombuffer(text.translate(table.tobytes()), np.int8).copy()
    ends = np.cumsum([lead + len(x) for x in sequences]).tolist()
    starts = [0, *ends[:-1]]
    if lead:
        encoded[starts] = 0
    if len(encoded) != ends[-1] or encoded.min(initial=0) == -1:
        for number, sequence in enumerate(sequences, 1):
            if problem := unknown_letter(sequence, codes):
                which = f"{role.capitalize()} {number}" if len(sequences) > 1 else f"The {role}"
                raise InputError(f"{which} has {problem}. {advice}")
    return [encoded[start:end] for start, end in zip(starts, ends, strict=True)]


def unknown_letter(sequence: str, known: Mapping[str, int]) -> str:
    """A description of the first letter that is not known, or "" if there is none."""
    if not (others := {x for x in set(sequence) if not x.isascii() or x.upper() not in known}):
        return ""
    place = min(map(sequence.index, others))
    return f"{sequence[place]!r} at position {place + 1}, which is not one of {''.join(known)}"
