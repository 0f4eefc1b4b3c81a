"""Alphabets: the states of a character, and the symbols that stand for sets of them."""

import functools
import itertools
import numbers
import string
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Shaped, UInt8

from phylojax._data.genetic_codes import STOP, translation
from phylojax._util.errors import InputError, suggestion

MISSING = "-?"
DISCRETE_STATES = string.digits + string.ascii_uppercase
NAMES = ("dna", "protein", "codon", "binary", "morphology", "genotype", "mixed")


class Alphabet:
    """The states that a site can take.

    Args:
        states: One symbol for each state, all of one length: `"012"` or `["00", "01", "11"]`.
        ambiguous: Further symbols, each with the states that it allows, or with a dict of its
            probability given each state. By default there are none but `-` and `?`, repeated to
            the length of a symbol, which always allow every state.
        name: What messages call the alphabet. The default is `"custom"`.

    Attributes:
        is_labelled: Whether the states are the labels of a trait, which may be any text.
    """

    _genetic_code: int | None = None
    _weights: tuple[tuple[str, tuple[float, ...]], ...] = ()  # of the states that a symbol allows
    is_labelled = False

    def __init__(
        self,
        states: Sequence[str],
        ambiguous: Mapping[str, Sequence[str] | Mapping[str, float]] | None = None,
        *,
        name: str = "custom",
    ) -> None:
        states = _upper(states)
        if len(states) < 2 or len(set(states)) < len(states):
            raise InputError(f"An alphabet needs two or more distinct states, not {states}.")
        missing = {symbol * len(states[0]): states for symbol in MISSING}
        if not missing.keys().isdisjoint(states):
            raise InputError(
                "'-' and '?' mean missing data, so they cannot be states. "
                "To model gaps, write them as another symbol."
            )
        weights = {
            symbol: checked_weights(allowed, f"The symbol {symbol!r}")
            for symbol, allowed in (ambiguous or {}).items()
            if hasattr(allowed, "items")
        }
        self._weights = tuple((str(x).upper(), tuple(y.values())) for x, y in weights.items())
        others = missing | {
            str(symbol).upper(): states if allowed is states else _upper(allowed)
            for symbol, allowed in {**(ambiguous or {}), **weights}.items()
        }
        for symbol in (*states, *others):
            if len(symbol) != len(states[0]) or not all("!" <= c <= "~" for c in symbol or " "):
                raise InputError(
                    f"The symbol {symbol!r} does not fit. All symbols of an alphabet must be "
                    "printable ASCII, and of one length."
                )
        for symbol, allowed in others.items():
            if symbol in states or not allowed or not set(allowed) <= set(states):
                raise InputError(
                    f"The ambiguous symbol {symbol!r} must stand for some of the states "
                    f"{states}, and not be one of them."
                )
        self._states, self._ambiguous, self._name = states, tuple(others.items()), name

    @property
    def states(self) -> tuple[str, ...]:
        """The states, in the order of a model's frequencies and of the rows of its rate matrix."""
        return self._states

    @property
    def name(self) -> str:
        """The alphabet's name, such as `"dna"`."""
        return self._name

    @property
    def genetic_code(self) -> int | None:
        """For codons, the number of their NCBI table; otherwise None."""
        return self._genetic_code

    def _key(self) -> tuple[object, ...]:
        symbols = self._ambiguous, self._weights
        return self._states, self._name, self._genetic_code, self.is_labelled, symbols

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Alphabet) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key()[:-1])  # codons have thousands of ambiguous symbols

    def __repr__(self) -> str:
        return f"Alphabet({self.name!r}, {len(self.states)} states)"

    @property
    def width(self) -> int:
        """The number of columns that one site takes."""
        return 1 if self.is_labelled else len(self.states[0])

    @functools.cached_property
    def symbols(self) -> tuple[str, ...]:
        """The states, and then the ambiguous symbols. `Alignment.codes` are positions in this."""
        return (*self.states, *(symbol for symbol, _ in self._ambiguous))

    @functools.cached_property
    def meanings(self) -> dict[str, tuple[str, ...]]:
        """The states that each symbol allows."""
        return {state: (state,) for state in self.states} | dict(self._ambiguous)

    @functools.cached_property
    def allowed(self) -> Bool[np.ndarray, "symbol state"]:
        """Whether each symbol allows each state."""
        sets = {allowed for _, allowed in self._ambiguous}
        rows = {allowed: [state in allowed for state in self.states] for allowed in sets}
        plain = np.eye(len(self.states), dtype=bool)
        return np.vstack([plain, [rows[allowed] for _, allowed in self._ambiguous]])

    @functools.cached_property
    def likelihoods(self) -> Shaped[np.ndarray, "symbol state"]:
        """The probability of each symbol given each state. Without weights, it is `allowed`."""
        table = self.allowed.astype(float) if self._weights else self.allowed
        for symbol, weights in self._weights:
            states = [self.states.index(state) for state in self.meanings[symbol]]
            table[self.symbols.index(symbol), states] = weights
        return table

    @functools.cached_property
    def is_missing(self) -> Bool[np.ndarray, " symbol"]:
        """Whether each symbol says nothing: it allows every state, with equal weights."""
        return np.asarray((self.likelihoods == self.likelihoods[:, :1]).all(axis=1))


class DerivedAlphabet(Alphabet):
    """An alphabet that phylojax makes itself. Its symbols are taken as they are, unchecked."""

    def __init__(
        self,
        states: Iterable[str],
        ambiguous: Iterable[tuple[str, tuple[str, ...]]],
        name: str,
        genetic_code: int | None = None,
        labelled: bool = False,
        weights: Iterable[tuple[str, tuple[float, ...]]] = (),
    ) -> None:
        self._states, self._ambiguous, self._name = tuple(states), tuple(ambiguous), name
        self._genetic_code, self.is_labelled, self._weights = genetic_code, labelled, tuple(weights)


def checked_weights(given: Any, owner: str) -> dict[Any, float]:
    """The probabilities of some states, without those of 0."""
    values = list(dict(given.items()).values())
    if not all(isinstance(x, numbers.Real) and 0 <= float(x) <= 1 for x in values) or not any(
        values
    ):
        raise InputError(
            f"{owner} needs probabilities from 0 to 1, not all of them 0, but has {given!r:.60}."
        )
    return {state: float(weight) for state, weight in given.items() if weight}


def _upper(symbols: object) -> tuple[str, ...]:
    return tuple(str(x).upper() for x in (symbols if isinstance(symbols, Iterable) else [symbols]))


DNA = Alphabet(
    "ACGT",
    {"U": "T", "R": "AG", "Y": "CT", "S": "CG", "W": "AT", "K": "GT", "M": "AC"}
    | {"B": "CGT", "D": "AGT", "H": "ACT", "V": "ACG", "N": "ACGT", "X": "ACGT"},
    name="dna",
)
_AMINO_ACIDS = "ARNDCQEGHILKMFPSTWYV"
PROTEIN = Alphabet(
    _AMINO_ACIDS,
    {"B": "ND", "Z": "QE", "J": "IL"} | dict.fromkeys("X*UO", _AMINO_ACIDS),
    name="protein",
)
# Unphased diploid genotypes, as IUPAC's code for their two alleles, in CellPhy's order.
GENOTYPES = Alphabet("ACGTMRWSYK", {"U": "T"} | dict.fromkeys("NX", "ACGTMRWSYK"), name="genotype")
MIXED = Alphabet(DISCRETE_STATES + "*", name="mixed")


def numbered(states: int) -> Alphabet:
    """The alphabet of morphological characters with this many states."""
    return Alphabet(DISCRETE_STATES[:states], name="morphology")


@functools.cache
def codons(genetic_code: int) -> Alphabet:
    """The alphabet of sense codons. A codon with ambiguity codes allows those it stands for.

    A stop codon is wholly missing. So is a codon with a gap, whose other bases may be out of frame.
    """
    sense = tuple(codon for codon, acid in translation(genetic_code).items() if acid != STOP)
    others, is_sense = dict.fromkeys(["---", "???"], sense), set(sense).__contains__
    for triple in map("".join, itertools.product(DNA.symbols, repeat=3)):
        if triple not in sense:
            allowed = () if "-" in triple else tuple(filter(is_sense, _codons_meant(triple)))
            others[triple] = allowed or sense
    return DerivedAlphabet(sense, others.items(), "codon", genetic_code)


@functools.cache
def amino_acids(genetic_code: int) -> UInt8[np.ndarray, " symbol"]:
    """For each symbol of the codon alphabet, its translation's position in the protein alphabet."""
    acids = translation(genetic_code)

    def acid_of(codon: str) -> str:
        if codon in ("---", "???"):
            return codon[0]
        possible = {acids[x] for x in _codons_meant(codon)}
        return possible.pop() if len(possible) == 1 and "-" not in codon else "X"

    symbols = codons(genetic_code).symbols
    return np.array([PROTEIN.symbols.index(acid_of(codon)) for codon in symbols], np.uint8)


def _codons_meant(triple: str) -> Iterable[str]:
    return map("".join, itertools.product(*map(DNA.meanings.__getitem__, triple)))


def choose(
    alphabet: str | Alphabet | None, genetic_code: int | None, counts: Mapping[str, int]
) -> Alphabet:
    """The alphabet that was asked for, or else the one that fits these counts of characters."""
    if isinstance(alphabet, str):
        alphabet = alphabet.lower()
    if alphabet == "codon" or (alphabet is None and genetic_code is not None):
        return codons(1 if genetic_code is None else genetic_code)
    if genetic_code is not None:
        raise InputError("A genetic code applies only to the alphabet 'codon'.")
    match _detect(counts) if alphabet is None else alphabet:
        case Alphabet() as given:
            return given
        case "dna":
            return DNA
        case "protein":
            return PROTEIN
        case "genotype":
            return GENOTYPES
        case "mixed":
            return MIXED
        case "discrete" if set(counts) - set(MISSING + "01"):
            return choose("morphology", None, counts)
        case "binary" | "discrete":
            return Alphabet("01", name="binary")
        case "morphology":
            return numbered(1 + max(1, *map(DISCRETE_STATES.find, counts)))
    raise InputError(f"There is no alphabet {alphabet!r}. {suggestion(alphabet, NAMES)}")


def follows_from_sample(alphabet: str | Alphabet | None, counts: Mapping[str, int]) -> bool:
    """Whether `choose` would give the same for all the characters as for a sample of them."""
    if alphabet is not None:
        return str(alphabet).lower() not in ("morphology", "discrete")
    seen = {symbol: count for symbol, count in counts.items() if symbol not in MISSING + "NX"}
    total, bases = sum(seen.values()), sum(seen.get(base, 0) for base in "ACGTU")
    is_protein = bases < total / 2 and "L" in seen and "".join(seen).isalpha()
    return total > 1000 and (bases > 0.9 * total or is_protein)


def _detect(counts: Mapping[str, int]) -> str:
    seen = {symbol: count for symbol, count in counts.items() if symbol not in MISSING + "NX!~"}

    def share(symbols: str) -> float:
        return sum(seen.get(symbol, 0) for symbol in symbols) / sum(seen.values()) if seen else 1

    # Mostly nucleotides is DNA with a stray character, which is then an error and not a protein.
    if share("ACGTU") >= 0.75:
        return "dna"
    if share(string.digits) >= 0.5:
        return "binary" if share("01") == 1 else "morphology"
    if not set(seen) <= set(DNA.symbols):
        return "protein"
    if share("ACGTU") < 0.5:
        raise InputError(
            "These sequences could be protein, or DNA in which most symbols are ambiguity codes. "
            "Give the alphabet, 'dna' or 'protein'."
        )
    return "dna"
