"""What pairs of letters score, and what gaps cost."""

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
    """A substitution matrix and affine gaps: k letters cost `gap_open + (k - 1) * gap_extend`.

    Args:
        matrix: The score of each letter of the query (a row) with each of the target.
        letters: Those of the matrix, in order. One of Biopython's matrices has its own.
        gap_open: The cost of a gap's first letter, from 0.
        gap_extend: The cost of each further one.
    """

    matrix: Float[Array, "letter letter"]
    gap_open: Float[Array, ""]
    gap_extend: Float[Array, ""]
    letters: str = eqx.field(static=True)
    _aliases: tuple[tuple[str, str], ...] = eqx.field(static=True)

    def __init__(
        self, matrix: Any, letters: str | None = None, *, gap_open: ArrayLike, gap_extend: ArrayLike
    ) -> None:
        given: Any = getattr(matrix, "alphabet", None) if letters is None else letters
        self.letters, self._aliases = "".join(map(str, given or "")).upper(), ()
        count = len(self.letters)
        if not 0 < count == len(set(self.letters)) or not all(
            "!" <= x <= "~" for x in self.letters
        ):
            raise InputError(f"`letters` must be the matrix's distinct letters, not {given!r:.60}.")
        self.matrix = _numbers(
            matrix, (count, count), -np.inf, f"matrix must be {count} by {count} finite numbers"
        )
        self.gap_open, self.gap_extend = (
            _numbers(cost, (), 0, f"{name} is a cost, so it must be a number from 0")
            for name, cost in (("gap_open", gap_open), ("gap_extend", gap_extend))
        )

    @classmethod
    def dna(
        cls,
        match: ArrayLike = 2,
        mismatch: ArrayLike = -3,
        *,
        gap_open: ArrayLike = 5,
        gap_extend: ArrayLike = 2,
    ) -> "Scoring":
        """`U` is `T`. Ambiguity codes are `N`, which matches nothing, not even itself."""
        if not is_traced((match, mismatch)) and np.any(np.greater(mismatch, match)):
            raise InputError("mismatch is a score, and not a cost, so it must not be above match.")
        matrix = jnp.where(np.diag([True] * 4 + [False]), match, mismatch)
        scoring = cls(matrix, "ACGTN", gap_open=gap_open, gap_extend=gap_extend)
        vars(scoring)["_aliases"] = ("U", "T"), *((x, "N") for x in "RYSWKMBDHV")
        return scoring

    @classmethod
    def blosum62(cls, *, gap_open: ArrayLike = 11, gap_extend: ArrayLike = 1) -> "Scoring":
        """For proteins, with `B`, `Z`, `X` and `*`. `J`, `O` and `U` are `X`."""
        lines = (resources.files(__package__) / "blosum62.txt").read_text("ascii").splitlines()
        letters = "".join(lines[1].split()[1:])
        scoring = cls(np.loadtxt(lines), letters, gap_open=gap_open, gap_extend=gap_extend)
        vars(scoring)["_aliases"] = tuple((x, "X") for x in "JOU")
        return scoring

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
    """Without the checks of bounds that would double its time."""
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
