"""The frequency option of a model string, such as `+F` or `+FO`."""

from typing import Any, NamedTuple

import numpy as np

from phylojax._data.alignment import Alignment, frequencies_with
from phylojax._data.alphabets import Alphabet
from phylojax._models.strings.terms import Term
from phylojax._util.errors import InputError

_LEAST_START = 0.01  # of an estimated frequency, as a share of the mean


class Frequencies(NamedTuple):
    """A frequency option, and the data that it may refer to."""

    option: Term | None
    alignment: Alignment | None
    constant_sites: Any  # the ascertainment correction, which may give a count for each state

    def kind(self, default: str) -> str:
        """The option's name: F (observed), FO (estimated), FQ (equal), FU (given), F1X4 or F3X4."""
        if self.option is None:
            return default
        name = {"FC": "F", "F61": "F", "FE": "FQ"}.get(self.option.name, self.option.name)
        if name == "FQ":
            self._given(0)
        return "FU" if self.option.braces is not None and name in ("F", "FO") else name

    def _given(self, count: int) -> Any:
        """The values in the option's braces, which must number `count`; None without an option."""
        return self.option and self.option._replace(written=f"+{self.option.written}").values(count)

    @property
    def alphabet(self) -> Alphabet | None:
        return None if self.alignment is None else self.alignment.alphabet

    def data(self) -> Alignment:
        if self.alignment is None:
            raise InputError(
                "It uses observed frequencies. Give parse_model the alignment, or add +FO, +FQ or "
                "+F{...}."
            )
        return self.alignment

    def values(self, kind: str, states: int) -> Any:
        if kind in ("F1X4", "F3X4"):
            raise InputError(f"+{kind} is for the codon models, such as GY and MG.")
        if values := self._given(states if kind == "FU" else 0):
            return values
        if kind == "FQ" or (kind == "FO" and self.alignment is None):
            return np.full(states, 1 / states)
        counts = self.constant_sites if np.shape(self.constant_sites) == (states,) else ()
        observed = frequencies_with(self.data(), counts)
        return observed if kind == "F" else np.maximum(observed, _LEAST_START / states)
