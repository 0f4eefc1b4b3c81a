"""Predictors of the rates between the states of a trait, from tables."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from phylojax._data.taxa import meanings
from phylojax._io import table
from phylojax._io.table import TableRow
from phylojax._util import files
from phylojax._util.errors import InputError, listing

Predictors = dict[str, Float[np.ndarray, "state state"]]


def read_predictors(
    sources: files.Source | Sequence[files.Source], states: Sequence[str], *, raw: bool = False
) -> Predictors:
    """Read the predictors of a `RateRegression` from CSV or TSV tables, as matrices by name.

    A table whose headings are the states is one predictor, named after its file, of the rate from
    each row's state to each column's. Any other table has a row for each state, and each of its
    columns gives two predictors: the value at the origin, and that at the destination.

    Args:
        sources: A path or an open file, or a list of them. One column names the states.
        states: The trait's states, in order, such as `trait.alphabet.states`.
        raw: Keep the values. By default a predictor whose values are all above 0 is replaced by
            its log, and then each is shifted and scaled to mean 0 and standard deviation 1.
    """
    listed: Any = sources if isinstance(sources, list | tuple) else [sources]
    predictors: Predictors = {}
    for source in listed:
        with files.opened(source) as content:
            title = Path(files.name_of(source)).name.partition(".")[0]
            for name, matrix in _of_table(table.ragged(content.whole()), list(states), title):
                name, matrix = (name, matrix) if raw else _standardised(name, matrix)
                if predictors.setdefault(name, matrix) is not matrix:
                    raise InputError(f"There is a predictor {name!r} already. Rename one.")
    return predictors


def _of_table(rows: list[TableRow], states: list[str], title: str) -> list[tuple[str, np.ndarray]]:
    header, rows, name_at = _header_and_rows(rows, states)
    columns = [k for k in range(len(header)) if k != name_at and any(row.cells[k] for row in rows)]
    headings, count = [header[k] for k in columns], len(states)
    diagonal = {row.cells[k] for row, k in zip(rows, columns, strict=False)}
    looks_square = len(columns) == count > 2 and diagonal <= {"", "0", "0.0", "-", "NA"}
    rows = [rows[k] for k in _order([row.cells[name_at] for row in rows], states, "row")]
    plain = set(map(table.plain_heading, states))
    if looks_square or 2 * sum(table.plain_heading(x) in plain for x in headings) > len(headings):
        columns = [columns[k] for k in _order(headings, states, "column")]
        matrix = [
            [0 if i == j else table.number(row, column) for j, column in enumerate(columns)]
            for i, row in enumerate(rows)
        ]
        return [(title, np.array(matrix, float))]
    by_state = np.array([[table.number(row, k) for row in rows] for k in columns])
    return [
        (f"{heading}_{end}", np.broadcast_to(np.expand_dims(values, axis), (count, count)).copy())
        for heading, values in zip(headings, by_state, strict=True)
        for end, axis in (("origin", 1), ("destination", 0))
    ]


def _header_and_rows(
    rows: list[TableRow], states: list[str]
) -> tuple[list[str], list[TableRow], int]:
    """Those below any title, and the column with the states."""
    rows = list(itertools.dropwhile(lambda row: not any(row.cells[1:]), rows))
    if len(rows) < 2:
        raise InputError(f"It needs a header, and a row of numbers for each of {listing(states)}.")
    header = rows[0]
    if len(header.cells) == len(rows[1].cells) - 1 and header.cells[0]:
        header = header._replace(cells=["", *header.cells])  # R gives row names no heading
    header, *rows = table.squared([header, *rows[1:]], len(header.cells))
    return header.cells, rows, table.matching_column(rows, list(range(len(header.cells))), states)


def _order(names: list[str], states: list[str], kind: str) -> list[int]:
    """The position of each state among the names, which must have each once and no others."""
    meant = meanings(names, states)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"It has several {kind}s for {listing(repeated)}.")
    faults = []
    if lacking := [state for state in states if state not in meant.values()]:
        faults.append(f"It has no {kind} for {listing(lacking)}.")
    if strays := [name for name in names if name not in meant]:
        faults.append(f"It has a {kind} for {listing(strays)}, which no tip has.")
    if faults:
        raise InputError(" ".join(["It does not match the trait's states.", *faults]))
    places = {state: names.index(name) for name, state in meant.items()}
    return [places[state] for state in states]


def _standardised(name: str, matrix: np.ndarray) -> tuple[str, np.ndarray]:
    is_change = ~np.eye(len(matrix), dtype=bool)
    values = matrix[is_change]
    if (values > 0).all():
        name, values = f"log({name})", np.log(values)
    if math.isclose(values.min(), values.max()):
        raise InputError(f"The predictor {name!r} is the same for all pairs, so it tells nothing.")
    matrix = np.zeros_like(matrix)
    matrix[is_change] = (values - values.mean()) / values.std()
    return name, matrix
