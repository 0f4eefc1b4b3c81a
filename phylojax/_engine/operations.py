"""Pruning for a tree that keeps changing, as a program of operations on kept partials.

A message is the partial likelihood of every pattern at one end of a branch, given all the data
beyond the other end. Messages live in the numbered slots of a buffer, which goes into each call and
comes out changed. An operation is `(kind, out, a, b, c, d, length)`, where `length` is a row of the
table of lengths:

    SEND   slot `out` becomes `P(length) @ (a * b)`; a length of -1 stands for no branch
    SCORE  the log-likelihood at a node where `a`, `b` and `c` meet
    FIT    `length` becomes the best between `a * b` and `c * d`, with the log-likelihood there; if
           `out` is 1, both may be rough

The first slots hold the tips' own data, then ones, and then the root's weights. Those weights enter
a score wherever no message has brought them along. A message that has them runs against time, so
its matrix is transposed. A program therefore need not know which way is up.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
from jaxtyping import Array, Bool, Float, Int32

from phylojax._engine.contract import Parameters, Patterns

Buffers = list[Any]  # one for each group, in the engine's own form

SEND, SCORE, FIT = range(3)
FIELDS = 7
TOO_LARGE = "Use fewer sites, taxa or rate categories."
SHORTEST, LONGEST = 1e-8, 100.0  # of the lengths that a fit gives


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Slots:
    """The numbers of slots in a buffer. A light slot holds only the message from a single tip."""

    tips: int
    light: int
    dense: int
    spare: int = 0  # the last dense ones. Any other holds a message only while its sources do.

    @property
    def nothing(self) -> int:
        return self.tips

    @property
    def prior(self) -> int:
        return self.tips + 1

    @property
    def first_light(self) -> int:
        return self.tips + 2

    @property
    def first_dense(self) -> int:
        return self.first_light + self.light

    @property
    def slots(self) -> int:
        return self.first_dense + self.dense


class GroupData(NamedTuple):
    """The patterns of one group of partitions, and the model that a program scores them under."""

    patterns: Patterns
    weights: Float[Array, " pattern"]
    columns: Int32[Array, " part"]  # of the lengths
    parameters: Parameters  # for one branch, of length 1 and label 0


class Program(NamedTuple):
    instructions: Int32[Array, "instruction 7"]
    count: Int32[Array, ""]  # type: ignore[assignment]
    lengths: Float[Array, "length column"]


class ProgramResults(NamedTuple):
    lengths: Float[Array, "length column"]
    scores: Float[Array, " instruction"]
    log_likelihoods: list[Float[Array, " pattern"]]  # by group, if the program ends with a SCORE
    has_underflowed: Bool[Array, ""]  # or may have, on the way to a SCORE; see jax/underflow.py
