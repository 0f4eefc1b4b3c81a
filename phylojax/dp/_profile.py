"""Profile hidden Markov models."""

import functools
import numbers
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from phylojax._data import alphabets
from phylojax._data.alignment import Alignment
from phylojax._data.alphabets import Alphabet
from phylojax._models.parameters import as_array, shape_of
from phylojax._util.errors import InputError, expect, is_traced, one_of
from phylojax.dp import _affine_gaps as affine
from phylojax.dp._hmm import TOLERANCE
from phylojax.dp._pairwise import PairwiseAlignment, Sequences, with_cigar
from phylojax.dp._scoring import Scoring, encode, look_up
from phylojax.dp._wavefronts import Cell

# Long deletions are cheap, since a sequence often lacks a whole gene.
_PRIOR_MOVES = np.array([[0.96, 0.02, 0.02], [0.3, 0.69, 0.01], [0.1, 0.01, 0.89]])


class ProfileHMM(eqx.Module):
    """A profile HMM: a row of nodes, each with a match, an insert and a silent delete state.

    Node 0 has no column, and its match state is the start. The end acts as the match state that
    follows the last node.

    Args:
        emissions: The emission probabilities of the match states, as `[column, letter]`.
        background: The emission probabilities of every insert state.
        transitions: Probabilities as `[node, from, to]`: from the node's match, insert and delete
            state, to the next match state, the node's insert state and the next delete state.
        alphabet: `"dna"`, `"protein"`, or an `Alphabet` of single letters.
    """

    emissions: Float[Array, "column state"]
    background: Float[Array, " state"]
    transitions: Float[Array, "column+1 3 3"]
    alphabet: Alphabet = eqx.field(static=True)

    def __init__(
        self,
        emissions: ArrayLike,
        background: ArrayLike,
        transitions: ArrayLike,
        alphabet: str | Alphabet = "dna",
    ) -> None:
        self.alphabet = _of_letters(alphabets.choose(alphabet, None, {}))
        states, columns = len(self.alphabet.states), max(shape_of(emissions)[:1], default=0)
        self.emissions = _probabilities(emissions, (columns, states), "emissions")
        self.background = _probabilities(background, (states,), "background")
        self.transitions = _probabilities(transitions, (columns + 1, 3, 3), "transitions")
        if not is_traced(background) and not np.all(np.asarray(self.background) > 0):
            raise InputError("Every probability of the background must be above 0.")
        if not is_traced(transitions) and np.any(np.asarray(self.transitions)[-1, :, -1]):
            raise InputError("No delete state follows the last node, so transitions to it are 0.")

    @classmethod
    def from_alignment(
        cls, alignment: Alignment, *, occupancy: float = 0.5, strength: float = 6.0
    ) -> "ProfileHMM":
        """Estimate a profile from an alignment, giving less weight to similar sequences.

        Args:
            alignment: An alignment of DNA, protein or other single letters.
            occupancy: The least fraction of sequences with a letter for a column to be a node.
            strength: The most sequences that the data count as, beside a prior that counts as one.
                Raise it if the queries are close relatives of the aligned sequences.
        """
        expect(alignment, Alignment, "read_alignment")
        alphabet = _of_letters(alignment.alphabet)
        if not all(isinstance(x, numbers.Real) and 0 <= x < np.inf for x in (occupancy, strength)):
            raise InputError(
                f"occupancy and strength are numbers from 0, not {occupancy!r} and {strength!r}."
            )
        codes = np.asarray(alignment.codes)
        has_letter = ~np.isin(alphabet.symbols, list(alphabets.MISSING))[codes]
        is_node = has_letter.mean(axis=0) >= occupancy
        if not is_node.any():
            raise InputError(
                f"No column has letters in {occupancy} of the sequences. Lower occupancy."
            )
        weights = _weights(codes[:, is_node], has_letter[:, is_node])
        shares = alphabet.allowed / alphabet.allowed.sum(axis=1, keepdims=True)
        shares *= ~alphabet.is_missing[:, None]
        counts = np.stack([weights @ share[codes[:, is_node]] for share in shares.T], axis=1)
        background = _normalised(counts.sum(axis=0) + 1)
        prior = _normalised(counts @ _replacements(alphabet, background) + 1e-9 * background)
        seen = shares.any(axis=1)[codes[:, is_node]].sum(axis=0)
        emissions = _normalised(_scaled(counts, np.minimum(seen, strength)) + prior)
        moves, seen = _moves(has_letter, is_node, weights)
        moves = _scaled(moves, np.minimum(seen, strength)) + _PRIOR_MOVES
        moves[-1, :, affine.DELETION] = 0
        return cls(emissions, background, _normalised(moves), alphabet)

    def log_odds(self, sequences: Sequences, *, mode: str = "global") -> Any:
        """The log of each sequence's forward probability over its background probability.

        `mode` is `"global"`; `"infix"`, for all of the sequence within the profile; `"local"`; or
        `"semi-global"`, with free end gaps. Any start or end that the mode allows costs nothing.
        """
        odds = self._each(sequences, mode, functools.partial(affine.totals, is_sum=True))
        odds = jnp.where(jnp.asarray(odds) < affine.NEVER / 2, -jnp.inf, jnp.asarray(odds))
        is_valid = jnp.array([_are_valid(x).all() for x in jax.tree.leaves(self)]).all()
        return odds * jnp.where(is_valid, 1, jnp.nan)

    def log_likelihood(self, sequences: Sequences) -> Any:
        """The log probability that a path from the start to the end emits each sequence."""
        size = len(self.alphabet.symbols)
        counts = [np.bincount(x, minlength=size) for x in self._encoded(sequences, lead=0)]
        logs = np.reshape(counts, (-1, size)) @ jnp.log(self.alphabet.allowed @ self.background)
        return self.log_odds(sequences) + (logs[0] if isinstance(sequences, str) else logs)

    def align(self, sequences: Sequences, *, mode: str = "global") -> Any:
        """The Viterbi path of each sequence as a `PairwiseAlignment`, scored by its log-odds.

        `mode` is `"global"`; `"infix"`, for all of the sequence within the profile; `"local"`; or
        `"semi-global"`, with free end gaps. The target is the profile.
        """

        def alignments(*arguments: Any) -> list[PairwiseAlignment]:
            return [with_cigar(path, path.states, "MID") for path in affine.best(*arguments)]

        return self._each(sequences, mode, alignments)

    def _encoded(self, sequences: Sequences, lead: int) -> list[np.ndarray]:
        symbols = enumerate(self.alphabet.symbols)
        codes = {x: k for k, x in symbols if x != "-" and len(x) == 1}
        return encode(sequences, codes, "sequence", "Remove any gaps.", lead)

    def _each(self, sequences: Sequences, mode: str, function: Any) -> Any:
        one_of(mode, affine.MODES, "mode")
        if not (queries := self._encoded(sequences, lead=1)):
            return []
        results = function(_scorer(self), queries, [len(self.transitions)] * len(queries), mode)
        return results[0] if isinstance(sequences, str) else results


class _ProfileScorer(NamedTuple):
    odds: Float[Array, "node symbol"]
    moves: Float[Array, "node 3 3"]

    def _pair(self, at: Cell) -> Float[Array, ""]:
        return look_up(self.odds, jnp.clip(at.index[1], 0, len(self.odds) - 1), at.items[0])

    def _moves(self, j: Array) -> Float[Array, "3 3"]:
        return self.moves.at[j].get(mode="clip", wrap_negative_indices=False)


@jax.jit
def _scorer(profile: ProfileHMM) -> _ProfileScorer:
    def log(x: Array) -> Array:
        return jnp.where(x == 0, affine.NEVER, jnp.log(jnp.where(x == 0, 1, x)))

    allowed = profile.alphabet.allowed.T.astype(profile.emissions.dtype)
    odds = log(profile.emissions @ allowed) - log(profile.background @ allowed)[None]
    return _ProfileScorer(jnp.pad(odds, ((1, 0), (0, 0))), log(profile.transitions))


def _of_letters(alphabet: Alphabet) -> Alphabet:
    if alphabet.width > 1 or alphabet.is_labelled or alphabet.name == "mixed":
        raise InputError(
            f"A profile is of single letters, such as DNA or protein, not {alphabet.name}."
        )
    return alphabet


def _are_valid(rows: Any) -> Any:
    return (rows >= 0).all(axis=-1) & (abs(rows.sum(axis=-1) - 1) <= TOLERANCE)


def _probabilities(given: Any, shape: tuple[int, ...], name: str) -> Array:
    values = as_array(given, name)
    if values.shape != shape:
        raise InputError(f"The {name} must have shape {shape}, not {values.shape}.")
    if not is_traced(values):
        rows = np.asarray(values)
        if not (is_valid := _are_valid(rows)).all():
            place = np.argwhere(~is_valid)[0].tolist()
            raise InputError(
                f"The probabilities of {name}{place or ''} are {rows[tuple(place)]}. They must be "
                "from 0 to 1, and sum to 1."
            )
    return values


def _normalised(counts: np.ndarray) -> np.ndarray:
    return _scaled(counts, np.ones(()))


def _scaled(counts: np.ndarray, totals: np.ndarray) -> np.ndarray:
    return counts * (totals / np.maximum(counts.sum(axis=-1), 1e-300))[..., None]


def _weights(codes: np.ndarray, has_letter: Bool[np.ndarray, "taxon node"]) -> np.ndarray:
    """Henikoff's weights: a column's vote is split among its symbols, then among their taxa."""
    columns = np.arange(codes.shape[1])
    counts = np.stack([((codes == x) & has_letter).sum(axis=0) for x in range(codes.max() + 1)])
    votes = 1 / np.maximum(counts * (counts > 0).sum(axis=0), 1)
    weights = (votes[codes, columns] * has_letter).sum(axis=1)
    weights /= np.maximum(has_letter.sum(axis=1), 1)
    return weights / max(weights.sum(), 1e-300)


def _replacements(alphabet: Alphabet, background: np.ndarray) -> Float[np.ndarray, "state state"]:
    """The probability that a relative has each letter (a column) in place of each (a row)."""
    if alphabet != alphabets.PROTEIN:
        return np.tile(background, (len(background), 1))
    return _normalised(background * 2 ** (np.asarray(Scoring.blosum62().matrix)[:20, :20] / 2))


def _moves(
    has_letter: Bool[np.ndarray, "taxon site"], is_node: np.ndarray, weights: np.ndarray
) -> tuple[Float[np.ndarray, "node 3 3"], np.ndarray]:
    """The weighted count of each transition, and the unweighted count out of each state."""
    edges = ((0, 0), (1, 1))
    states = np.pad(np.where(has_letter[:, is_node], affine.PAIR, affine.DELETION), edges)
    inserted = np.pad(np.cumsum(has_letter & ~is_node, axis=1), edges, "edge")
    inserted[:, 0] = 0
    inserted = np.diff(inserted[:, np.pad(is_node, 1, constant_values=True)], axis=1)
    has, nodes = inserted > 0, 9 * np.arange(inserted.shape[1])
    into_insert = nodes + 3 * states[:, :-1] + affine.INSERTION
    into_next = nodes + 3 * np.where(has, affine.INSERTION, states[:, :-1]) + states[:, 1:]

    def counted(weights: np.ndarray) -> np.ndarray:
        uses = (into_insert, has * weights), (into_next, np.broadcast_to(weights, has.shape))
        counts = sum(np.bincount(x.ravel(), y.ravel(), 9 * len(nodes)) for x, y in uses)
        moves = np.reshape(counts, (-1, 3, 3))
        moves[:, affine.INSERTION, affine.INSERTION] = ((inserted - has) * weights).sum(axis=0)
        return moves

    return counted(weights[:, None]), counted(np.ones(1)).sum(axis=-1)
