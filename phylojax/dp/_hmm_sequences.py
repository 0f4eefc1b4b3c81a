"""Checks and batches the sequences, or log emissions, that an HMM is given."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from phylojax._models.parameters import shape_of
from phylojax._util.errors import InputError, is_traced, listing, suggestion
from phylojax.dp._batches import buckets, in_order, stacked

_WIDTH, _MOST_CELLS = 256, 1 << 25


class Observations(NamedTuple):
    """A list of arrays, or one padded array with its lengths. One sequence is a batch of one."""

    rows: Any
    lengths: Any
    single: bool
    narrow: bool = False  # whether a symbol fits in a byte

    def map(self, recursion: Callable[[Any, Any], tuple[Any, Any]], states: int) -> tuple[Any, Any]:
        """Run a recursion that returns a result per sequence and one per site, or None for one."""
        if self.lengths is None:
            totals, by_site = self._in_buckets(recursion, states)
        else:
            totals, by_site = recursion(jnp.moveaxis(self.rows, 0, -1), self.lengths)
        if self.single:
            return jax.device_put(tuple(None if x is None else x[0] for x in (totals, by_site)))
        return jax.device_put(totals), by_site

    def _in_buckets(self, recursion: Callable, states: int) -> tuple[Any, list]:
        if not (rows := self.rows):
            return np.zeros(0), []
        lengths = np.fromiter(map(len, rows), int, len(rows))
        room = max(1, _MOST_CELLS // (states * int(lengths.max()) + 1))
        totals, by_site = [], [None] * len(rows)
        for bucket in buckets(lengths[:, None], min(_WIDTH, 1 << room.bit_length() - 1)):
            observed = stacked([rows[k] for k in bucket.members.tolist()], *bucket.shape)
            if self.narrow and not is_traced(observed):
                observed = observed.astype(np.uint8, "C")
            total, sites = recursion(observed.swapaxes(1, -1), lengths[bucket.members])
            totals.append((bucket, total))
            if sites is not None:
                sites = sites if is_traced(sites) else np.asarray(sites)
                for row, k in enumerate(bucket.members[: bucket.real]):
                    by_site[k] = sites[row, : lengths[k]]
        return in_order(totals), by_site


def of_symbols(given: Any, lengths: Any, symbols: tuple[str, ...]) -> Observations:
    def encoded(rows: Sequence[Any]) -> list[Any]:
        if all(isinstance(row, str) for row in rows):
            return _letters(rows, symbols)
        return [_codes(row, symbols) for row in rows]

    def check(codes: np.ndarray) -> None:
        if codes.size and not 0 <= codes.min() <= codes.max() < len(symbols):
            raise InputError(
                f"There is no symbol number {codes.min() if codes.min() < 0 else codes.max()}. "
                f"Integers are places in the model's symbols, from 0 to {len(symbols) - 1}: "
                f"{listing(symbols)}."
            )

    if isinstance(given, np.ndarray) and given.dtype.kind in "UO":
        given = given.tolist()
    single = not _is_batch(given, symbols)
    if isinstance(given, str) or (isinstance(given, list | tuple) and not single):
        batch = _ragged(encoded([given] if single else given), lengths, single, check)
    else:
        batch = _padded(_codes(given, symbols, 2 - single), lengths, single, check)
    return batch._replace(narrow=len(symbols) <= 256)


def of_log_emissions(given: Any, lengths: Any, states: int) -> Observations:
    def array(values: Any, ndim: int = 2) -> Any:
        logs = _array(values)
        if logs.dtype.kind not in "iuf" or logs.ndim != ndim or logs.shape[-1] != states:
            raise InputError(
                f"Log emissions must be numbers of shape (sites, {states}), with a column for "
                f"each state, not {logs.dtype} of shape {logs.shape}."
            )
        return logs.astype(float)

    def check(logs: np.ndarray) -> None:
        if not (logs < np.inf).all():
            raise InputError("A log emission is NaN or +inf. Each must be finite, or -inf.")

    single = len(shape_of(given)) < 3 and shape_of(given) != (0,)
    if isinstance(given, list | tuple) and not single:
        return _ragged([array(row) for row in given], lengths, single, check)
    return _padded(array(given, 3 - single), lengths, single, check)


def _is_batch(given: Any, symbols: tuple[str, ...]) -> bool:
    if not isinstance(given, list | tuple):
        return len(shape_of(given)) > 1
    if given and isinstance(given[0], str):
        letters = all(len(symbol) == 1 for symbol in symbols)
        return letters and any(shape_of(x) or len(str(x)) != 1 for x in given)
    return not given or bool(shape_of(given[0]))


def _ragged(rows: list[Any], lengths: Any, single: bool, check: Callable) -> Observations:
    if lengths is not None:
        raise InputError("lengths goes with a padded array. Strings and lists have their own.")
    if visible := [row for row in rows if isinstance(row, np.ndarray)]:
        check(np.concatenate(visible))
    return Observations(rows, None, single)


def _padded(array: Any, lengths: Any, single: bool, check: Callable) -> Observations:
    if single and lengths is None:
        return _ragged([array], None, single, check)
    wanted = () if single else array.shape[:1]
    rows = array[None] if single else array
    lengths = np.full(wanted, rows.shape[1]) if lengths is None else _array(lengths)
    if (
        lengths.shape != wanted
        or lengths.dtype.kind not in "iu"
        or not (is_traced(lengths) or ((lengths >= 0) & (lengths <= rows.shape[1])).all())
    ):
        raise InputError(
            f"lengths must have a whole number from 0 to {rows.shape[1]} for each of the "
            f"{len(rows)} sequences, not {lengths!s:.60}."
        )
    lengths = lengths.reshape(-1).astype(int)
    if not is_traced((rows, lengths)):
        check(rows[np.arange(rows.shape[1]) < lengths[:, None]])
    return Observations(rows, lengths, single)


def _array(values: Any) -> Any:
    try:
        return np.asarray(values)
    except jax.errors.TracerArrayConversionError:
        return jnp.asarray(values)
    except ValueError:
        raise InputError(f"This is not a sequence, or a list of them: {values!r:.60}.") from None


def _codes(row: Any, symbols: tuple[str, ...], ndim: int = 1) -> Any:
    if isinstance(row, str):
        return _letters([row], symbols)[0].astype(int)
    codes = _array(row)
    if codes.dtype.kind == "U" and codes.ndim == 1:
        names, places = np.unique(codes, return_inverse=True)
        if unknown := set(names.tolist()) - set(symbols):
            name = min(unknown, key=codes.tolist().index)
            raise _unknown(name, f"at site {codes.tolist().index(name) + 1}", symbols)
        return np.array([symbols.index(name) for name in names], int)[places]
    if codes.ndim != ndim or (codes.size and codes.dtype.kind not in "iu"):
        raise InputError(
            "A sequence must be a string, a list of symbols or an array of integers, and a batch "
            f"a list of those, not {row!r:.60}. Give log emissions as log_emissions=."
        )
    return codes.astype(int, copy=False)


def _letters(rows: Sequence[str], symbols: tuple[str, ...]) -> list[np.ndarray]:
    """Encode strings all at once: a NumPy call for each would cost as much as the recursion."""
    text, ends = "".join(rows), np.cumsum([len(row) for row in rows], dtype=int).tolist()
    places = {ord(symbol): k for k, symbol in enumerate(symbols) if len(symbol) == 1}
    if text.isascii() and len(symbols) < 255:
        table = bytes(places.get(k, len(symbols)) for k in range(256))
        codes = np.frombuffer(text.encode().translate(table), np.uint8)
    else:
        codes = np.array([places.get(ord(letter), len(symbols)) for letter in text], int)
    if codes.max(initial=0) == len(symbols):
        at = int(codes.argmax())
        row = int(np.searchsorted(ends, at, "right"))
        place = f"at site {at - ends[row] + len(rows[row]) + 1}"
        place += f" of sequence {row + 1}" if len(rows) > 1 else ""
        raise _unknown(text[at], place, symbols)
    return [codes[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def _unknown(symbol: str, place: str, symbols: tuple[str, ...]) -> InputError:
    return InputError(
        f"The model has no symbol {symbol!r}, which is {place} (counting from 1). "
        f"{suggestion(symbol, symbols)}"
    )
