"""Hidden Markov models with named states."""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer

from phylojax._util.errors import InputError, is_traced
from phylojax.dp import _chains as chains
from phylojax.dp import _probabilities as probabilities
from phylojax.dp._observations import Observations, of_log_emissions, of_symbols


class StatePath(eqx.Module):
    """The most probable path through an `HMM`, or that of each sequence in a batch.

    Attributes:
        log_probability: Of the path and the sequence together; -inf if there is no path.
        states: The number of the state that emits each site; -1 in padding, or if there is no path.
    """

    log_probability: Float[Array, "*sequence"]
    states: Any
    _hops: Integer[Array, "state+1 state+1"] = eqx.field(repr=False)
    _names: tuple[str, ...] = eqx.field(static=True, repr=False)

    @property
    def names(self) -> list:
        """Every state on the path by name, silent ones too. It cannot be read inside jit."""
        states = self.states if isinstance(self.states, list) else np.asarray(self.states)
        return self._spelled(np.asarray(self.log_probability), states, np.asarray(self._hops))

    def _spelled(self, score: np.ndarray, states: Any, hops: np.ndarray) -> list:
        if score.ndim:
            each = hops if hops.ndim > 2 else [hops] * len(score)  # vmap gives them an axis
            return list(map(self._spelled, score, states, each))
        if not score > -np.inf:
            return []
        path, outside = [], len(self._names)
        for state, goal in pairwise([outside, *states[states >= 0].tolist(), outside]):
            while (state := hops[state, goal]) != goal:
                path.append(state)
            path.append(goal)
        return [self._names[state] for state in path[:-1]]


class HMM(eqx.Module):
    """A hidden Markov model. It is a pytree of its probabilities, and jit, vmap and grad work.

    Each table, and each of its rows, is a dict in which what is left out is zero, or an array.

    Its methods take a sequence: a string, a list of symbols, or an array of their numbers. A batch
    is a list of those, or one padded array with `lengths`. In place of symbols, they take
    `log_emissions` of shape `[site, state]`, which are batched likewise.

    Args:
        start: The probability of each first state.
        transitions: For each state, the probability of each next one.
        emissions: For each state, that of each symbol. A state that has none is silent. Leave
            them all out for a model that is given log emissions.
        end: The probability of stopping after each state, which counts among its transitions.
            Without it, a path stops at the last site.
        states: Their names, in order. By default, the keys of `transitions` and then of `end`.
        symbols: Their names, in order. By default, the keys of the emissions.
    """

    start: Float[Array, " state"]
    transitions: Float[Array, "state state"]
    emissions: Float[Array, "state symbol"] | None
    end: Float[Array, " state"] | None
    states: tuple[str, ...] = eqx.field(static=True)
    symbols: tuple[str, ...] = eqx.field(static=True)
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
        self.states = states = probabilities.names_of(states, [transitions, end], "state")
        start = probabilities.as_row(start, states, "state", "The start probabilities")
        probabilities.check_sum(start, "The start probabilities")
        moves = probabilities.as_rows(transitions, states, states, "state", "The transitions")
        if end is not None:
            end = probabilities.as_row(end, states, "state", "The end probabilities")
        for k, state in enumerate(states):
            title = f"The transitions{'' if end is None else ' and end'} of {state!r}"
            probabilities.check_sum(moves[k], title, 0.0 if end is None else end[k])
        self.symbols, emissions, self._silent = _emitting(emissions, states, symbols)
        probabilities.check_no_cycle(moves, self._silent, states)
        tables = map(probabilities.joined, (start, moves, emissions, end))
        self.start, self.transitions, self.emissions, self.end = tables

    def log_likelihood(
        self, sequences: Any = None, *, lengths: Any = None, log_emissions: Any = None
    ) -> Float[Array, "*sequence"]:
        """The log probability of each sequence, summed over all paths; -inf if there is none."""
        given, (chain, _) = self._given(sequences, lengths, log_emissions), _lowered(self, False)
        return given.map(lambda *x: (chains.forward(chain, *x), None), len(self.states))[0]

    def viterbi(
        self, sequences: Any = None, *, lengths: Any = None, log_emissions: Any = None
    ) -> StatePath:
        """The most probable path of each sequence."""
        given, (chain, hops) = self._given(sequences, lengths, log_emissions), _lowered(self, True)
        scores, states = given.map(lambda *x: chains.viterbi(chain, *x), len(self.states))
        return StatePath(scores, states, hops, self.states)

    def posterior(
        self, sequences: Any = None, *, lengths: Any = None, log_emissions: Any = None
    ) -> Any:
        """The probability that each state emits each site, as `[site, state]`.

        A list of sequences gives a list. Padding and impossible sequences have rows of zeros.
        """
        given, (chain, _) = self._given(sequences, lengths, log_emissions), _lowered(self, False)
        return given.map(lambda *x: (None, chains.posterior(chain, *x)), len(self.states))[1]

    def _given(self, sequences: Any, lengths: Any, log_emissions: Any) -> Observations:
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
    emissions: Any, states: tuple[str, ...], symbols: Iterable[str] | None
) -> tuple[tuple[str, ...], list[Any] | None, tuple[int, ...]]:
    """The symbols, a row of emissions for each state, and which states are silent."""
    if emissions is None:
        if symbols:
            raise InputError("There are symbols but no emissions. Give both, or neither.")
        return (), None, ()
    keyed = list(emissions.values()) if isinstance(emissions, Mapping) else emissions
    symbols = probabilities.names_of(symbols, keyed if isinstance(keyed, list) else [], "symbol")
    rows = probabilities.as_rows(emissions, states, symbols, "symbol", "The emissions")
    silent = tuple(k for k, row in enumerate(rows) if not is_traced(row) and not row.any())
    if len(silent) == len(states):
        raise InputError("Every state is silent. Give some of them emissions.")
    for k, state in enumerate(states):
        if k not in silent:
            probabilities.check_sum(rows[k], f"The emissions of {state!r}")
    return symbols, rows, silent


@eqx.filter_jit
def _lowered(hmm: HMM, best: bool) -> tuple[chains.Chain, Array]:
    """The chain for sums over paths, or for the best path, with its steps through silent states."""
    emits = ~np.isin(np.arange(len(hmm.states)), hmm._silent)
    emissions = jnp.asarray(emits[:, None], float) if hmm.emissions is None else hmm.emissions
    end = jnp.zeros(len(emits)) if hmm.end is None else hmm.end
    edges = jnp.block([[hmm.transitions, end[:, None]], [hmm.start[None], jnp.zeros((1, 1))]])
    errors = jnp.concatenate([edges.sum(axis=1) - 1, emissions.sum(axis=1) - emits])
    valid = (abs(errors) <= probabilities.TOLERANCE).all()
    valid &= (edges >= 0).all() & (emissions >= 0).all()
    if hmm.end is None:
        edges = edges.at[:, -1].set(np.append(emits, True).astype(float))
    logs, hops, acyclic = chains.bridged(chains.log(edges), hmm._silent, best)
    return chains.Chain(logs, chains.log(emissions), valid & acyclic), hops
