"""Hidden Markov models with named states."""

import graphlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer

from phylojax._models.parameters import as_array
from phylojax._util.errors import InputError, is_traced, listing, located, one_of
from phylojax.dp import _hmm_recursions as recursions
from phylojax.dp._hmm_sequences import Observations, of_log_emissions, of_symbols

Names = tuple[str, ...]

TOLERANCE = 1e-5  # for sums of probabilities, which may have been in single precision


class StatePath(eqx.Module):
    """The most probable path through an `HMM`, for one sequence or for each of a batch.

    Attributes:
        log_probability: The joint log probability of path and sequence; -inf if there is no path.
        states: The index of the state that emits each site; -1 in padding, or if there is no path.
    """

    log_probability: Float[Array, "*sequence"]
    states: Any
    _hops: Integer[Array, "state+1 state+1"] = eqx.field(repr=False)
    _names: Names = eqx.field(static=True, repr=False)

    @property
    def names(self) -> list:
        """The names of all states on the path, including silent ones. Not available in jit."""
        states = self.states if isinstance(self.states, list) else np.asarray(self.states)
        return self._names_on_path(np.asarray(self.log_probability), states, np.asarray(self._hops))

    def _names_on_path(self, score: np.ndarray, states: Any, hops: np.ndarray) -> list:
        if score.ndim:
            each = hops if hops.ndim > 2 else [hops] * len(score)  # vmap gives them an axis
            return list(map(self._names_on_path, score, states, each))
        if not score > -np.inf:
            return []
        path, outside = [], len(self._names)
        for state, goal in pairwise([outside, *states[states >= 0].tolist(), outside]):
            while (state := hops[state, goal]) != goal:
                path.append(state)
            path.append(goal)
        return [self._names[state] for state in path[:-1]]


class HMM(eqx.Module):
    """A hidden Markov model: a pytree of its probabilities, which works with jit, vmap and grad.

    Each table, and each of its rows, is an array or a dict by name, whose missing entries are zero.

    The methods take a sequence as a string, a list of symbols, or an array of symbol indices. A
    batch is a list of sequences, or one padded array with `lengths`. Instead of sequences they can
    take `log_emissions` of shape `[site, state]`, or a list or padded array of those.

    Args:
        start: The probability of starting in each state.
        transitions: For each state, the probability of each next state.
        emissions: For each state, the probability of each symbol. A state without any is silent.
            Omit the argument if the methods will be given `log_emissions`.
        end: The probability of ending after each state. With that state's transitions, it sums to
            1. By default, a path ends at the last site.
        states: The names of the states. By default, the keys of `transitions` and then of `end`.
        symbols: The names of the symbols. By default, the keys of the emissions.
    """

    start: Float[Array, " state"]
    transitions: Float[Array, "state state"]
    emissions: Float[Array, "state symbol"] | None
    end: Float[Array, " state"] | None
    states: Names = eqx.field(static=True)
    symbols: Names = eqx.field(static=True)
    _silent: tuple[int, ...] = eqx.field(static=True, repr=False)

    def __init__(
        self,
        start: Any,
        transitions: Any,
        emissions: Any = None,
        *,
        end: Any = None,
        states: Iterable[str] | None = None,
        symbols: Iterable[str] | None = None,
    ) -> None:
        self.states = states = _names_of(states, [transitions, end], "state")
        start = _as_row(start, states, "state", "The start probabilities")
        _check_sum(start, "The start probabilities")
        moves = _as_rows(transitions, states, states, "state", "The transitions")
        if end is not None:
            end = _as_row(end, states, "state", "The end probabilities")
        for k, state in enumerate(states):
            title = f"The transitions{'' if end is None else ' and end'} of {state!r}"
            _check_sum(moves[k], title, 0.0 if end is None else end[k])
        self.symbols, emissions, self._silent = _emitting(emissions, states, symbols)
        _check_no_cycle(moves, self._silent, states)
        self.start, self.transitions = as_array(start, "start"), as_array(moves, "transitions")
        self.emissions = None if emissions is None else as_array(emissions, "emissions")
        self.end = None if end is None else as_array(end, "end")

    def log_likelihood(
        self, sequences: Any = None, *, lengths: Any = None, log_emissions: Any = None
    ) -> Float[Array, "*sequence"]:
        """The log probability of each sequence, summed over all paths; -inf if there is none."""
        given = self._observations(sequences, lengths, log_emissions)
        chain, _ = _log_chain(self, best=False)
        return given.map(lambda *x: (recursions.forward(chain, *x), None), len(self.states))[0]

    def viterbi(
        self, sequences: Any = None, *, lengths: Any = None, log_emissions: Any = None
    ) -> StatePath:
        """The most probable path of each sequence."""
        given = self._observations(sequences, lengths, log_emissions)
        chain, hops = _log_chain(self, best=True)
        scores, states = given.map(lambda *x: recursions.viterbi(chain, *x), len(self.states))
        return StatePath(scores, states, hops, self.states)

    def posterior(
        self, sequences: Any = None, *, lengths: Any = None, log_emissions: Any = None
    ) -> Any:
        """The probability that each state emits each site, as `[site, state]`.

        A list of sequences gives a list. Padding and impossible sequences have rows of zeros.
        """
        given = self._observations(sequences, lengths, log_emissions)
        chain, _ = _log_chain(self, best=False)
        return given.map(lambda *x: (None, recursions.posterior(chain, *x)), len(self.states))[1]

    def _observations(self, sequences: Any, lengths: Any, log_emissions: Any) -> Observations:
        if self.start.ndim != 1:
            raise InputError("This is a stack of models. Use jax.vmap to run it.")
        if (sequences is None) == (log_emissions is None):
            raise InputError("Give either sequences or log_emissions.")
        if log_emissions is not None:
            return of_log_emissions(log_emissions, lengths, len(self.states))
        if self.emissions is None:
            raise InputError("This model has no emissions. Give it some, or give log_emissions=.")
        return of_symbols(sequences, lengths, self.symbols)


def _emitting(
    emissions: Any, states: Names, symbols: Iterable[str] | None
) -> tuple[Names, list[Any] | None, tuple[int, ...]]:
    """The symbols, a row of emissions for each state, and which states are silent."""
    if emissions is None:
        if symbols:
            raise InputError("There are symbols but no emissions. Give both, or neither.")
        return (), None, ()
    keyed = list(emissions.values()) if isinstance(emissions, Mapping) else emissions
    symbols = _names_of(symbols, keyed if isinstance(keyed, list) else [], "symbol")
    rows = _as_rows(emissions, states, symbols, "symbol", "The emissions")
    silent = tuple(k for k, row in enumerate(rows) if not is_traced(row) and not row.any())
    if len(silent) == len(states):
        raise InputError("Every state is silent. Give some of them emissions.")
    for k, state in enumerate(states):
        if k not in silent:
            _check_sum(rows[k], f"The emissions of {state!r}")
    return symbols, rows, silent


@eqx.filter_jit
def _log_chain(hmm: HMM, best: bool) -> tuple[recursions.Chain, Array]:
    """The chain for summing over paths or for the `best` path, and its hops via silent states."""
    emits = ~np.isin(np.arange(len(hmm.states)), hmm._silent)
    emissions = jnp.asarray(emits[:, None], float) if hmm.emissions is None else hmm.emissions
    end = jnp.zeros(len(emits)) if hmm.end is None else hmm.end
    edges = jnp.block([[hmm.transitions, end[:, None]], [hmm.start[None], jnp.zeros((1, 1))]])
    errors = jnp.concatenate([edges.sum(axis=1) - 1, emissions.sum(axis=1) - emits])
    valid = (abs(errors) <= TOLERANCE).all()
    valid &= (edges >= 0).all() & (emissions >= 0).all()
    if hmm.end is None:
        edges = edges.at[:, -1].set(np.append(emits, True).astype(float))
    logs, hops, acyclic = recursions.bypass_silent(recursions.log(edges), hmm._silent, best)
    return recursions.Chain(logs, recursions.log(emissions), valid & acyclic), hops


def _names_of(given: Iterable[str] | None, keyed: Sequence[Any], kind: str) -> Names:
    """The given names, or else the keys of the dicts in `keyed`, in order of first appearance."""
    keys = (key for table in keyed if isinstance(table, Mapping) for key in table)
    if not isinstance(given, Iterable | None):
        raise InputError(f"{kind}s must be a list of names, not {given!r:.60}.")
    names = tuple(dict.fromkeys(keys) if given is None else given)
    if not names:
        raise InputError(f"The {kind}s have no names. Give {kind}s=, or probabilities as dicts.")
    if others := [name for name in names if not isinstance(name, str)]:
        raise InputError(f"The name of a {kind} must be text, not {listing(others)}.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"Duplicate {kind} {listing(repeated)}. Give each {kind} its own name.")
    return tuple(map(str, names))


def _as_row(given: Any, names: Names, kind: str, title: str) -> Any:
    """A vector of probabilities, from a list or from a dict whose missing entries are zero."""
    if isinstance(given, Mapping):
        given = _in_order(given, names, kind, title, 0.0)
    row: Any = as_array(given, title)
    if row.shape != (len(names),):
        raise InputError(
            f"{title} must have one number for each {kind}, {len(names)} in all, but have shape "
            f"{row.shape}."
        )
    if is_traced(row):
        return row
    row = np.asarray(row)
    if not (row >= 0).all():
        k = np.argmin(row >= 0)
        raise InputError(f"{title} must be from 0 to 1, but that of {names[k]!r} is {row[k]}.")
    return row


def _as_rows(given: Any, states: Names, names: Names, kind: str, title: str) -> list[Any]:
    """A row for each state. They are not stacked, so that the untraced ones can be checked."""
    if isinstance(given, Mapping):
        given = _in_order(given, states, "state", title, {})
    elif not isinstance(given, list | tuple):
        given = as_array(given, title)
        given = list(given if is_traced(given) else np.asarray(given)) if given.ndim else []
    if len(given) != len(states):
        raise InputError(f"{title} must have a row for each of the {len(states)} states.")
    return [
        _as_row(row, names, kind, f"{title} of {state!r}")
        for state, row in zip(states, given, strict=True)
    ]


def _in_order(given: Mapping, names: Names, kind: str, title: str, absent: Any) -> list:
    with located(title):
        for key in given.keys() - set(names):
            one_of(key, names, kind)
    return [given.get(name, absent) for name in names]


def _check_sum(row: Any, title: str, rest: Any = 0.0) -> None:
    if not is_traced((row, rest)) and not abs((total := row.sum() + rest) - 1) <= TOLERANCE:
        raise InputError(f"{title} sum to {total:.7g}. They must sum to 1.")


def _check_no_cycle(transitions: list[Any], silent: Sequence[int], states: Names) -> None:
    visible = [k for k in silent if not is_traced(transitions[k])]
    sources = {states[j]: [states[i] for i in visible if transitions[i][j] > 0] for j in silent}
    try:
        graphlib.TopologicalSorter(sources).prepare()
    except graphlib.CycleError as error:
        raise InputError(
            f"The silent states {' -> '.join(map(repr, error.args[1]))} form a cycle. Give one of "
            "them emissions, or remove a transition."
        ) from None
