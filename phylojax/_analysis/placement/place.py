"""`place`: from unaligned sequences to their placements on a reference tree."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import equinox as eqx
import numpy as np

from phylojax._analysis.placement import query_alignment
from phylojax._analysis.placement.attachment import QuerySites, Reference
from phylojax._analysis.placement.candidates import Placer
from phylojax._analysis.placement.result import Placement, Placements
from phylojax._data.alignment import Alignment, assumptions_in, from_codes, with_assumptions
from phylojax._data.decoding import decode
from phylojax._data.partitioned_data import Parts, as_parts
from phylojax._data.partitions import Partitions
from phylojax._fit.estimate import FixedLengths
from phylojax._fit.fit import fit
from phylojax._fit.result import FitResult
from phylojax._io import checkpoints
from phylojax._likelihood.likelihood import choose_setup
from phylojax._likelihood.prepared import prepare
from phylojax._models.lowering import follows_marks, has_epochs, is_per_site, is_reversible
from phylojax._models.strings.choice import ModelChoice
from phylojax._trees.tree import Tree
from phylojax._util import progress as bars
from phylojax._util.errors import InputError, check_names, expect, warn, whole_number

_LEAST_WEIGHT = 1e-3


def place(
    alignment: Alignment,
    tree: Tree,
    queries: Mapping[str, str],
    model: ModelChoice = None,
    *,
    partitions: Partitions | None = None,
    shared: Iterable[str] = (),
    fix_lengths: FixedLengths = False,
    aligned: bool = False,
    thorough: bool = False,
    max_placements: int = 7,
    engine: str = "auto",
    progress: bool | None = None,
) -> Placements:
    """Fit the reference, align each query to it, and find the branches where the query belongs.

    Args:
        alignment: The reference alignment, of DNA, codons or protein.
        tree: The reference tree.
        queries: Sequences by name, as from `read_sequences`. DNA may be of either strand.
        model: A model or a model string. The default suits the data, and is `GTR+G4` for DNA.
        partitions: The sites of each partition, by name. All must have the same alphabet.
        shared: The names of the parameters that have one value in all partitions.
        fix_lengths: Keep the tree's branch lengths instead of fitting them.
        aligned: Whether the queries are already aligned to the reference's columns.
        thorough: Optimise the attachment on every branch, not only on the promising ones.
        max_placements: The most placements to keep per query. Weights under 0.001 are dropped.
        engine: The likelihood engine: `"auto"`, `"native"`, `"jax"` or `"cuda"`.
        progress: Whether to show progress. By default, only on a terminal or in a notebook.
    """
    expect(alignment, Alignment, "read_alignment")
    most = whole_number(max_placements, "max_placements", least=1)
    parts, queries = as_parts(alignment, partitions), _checked(queries)
    if len({piece.alphabet for piece in parts.alignments}) > 1:
        raise InputError("To place queries, all partitions must have one alphabet.")
    letters, distinct = query_alignment.in_letters(alignment), list(dict.fromkeys(queries.values()))
    options: Any = {"partitions": partitions, "shared": shared, "fix_lengths": fix_lengths}
    fitted = fit(alignment, tree, model, engine=engine, progress=progress, **options)
    reference = _reference(parts, fitted, engine)

    with bars.counter(progress, "Aligning", len(distinct)) as bar:
        if aligned:
            results = [query_alignment.as_given(x, letters) for x in distinct]
        else:
            results = query_alignment.aligned(distinct, letters, bar.update)
    by_sequence = dict(zip(distinct, results, strict=True))
    rows = {name: by_sequence[query] for name, query in queries.items()}
    unplaced = {name: row.problem for name, row in rows.items() if row.problem}
    placements, in_columns = {}, None
    if usable := {name: row.letters for name, row in rows.items() if not row.problem}:
        in_columns = from_codes(tuple(usable), *decode(usable, alignment.alphabet, None))
        excluding = with_assumptions(in_columns, assumptions_in(alignment).with_deleted(()))
        query_parts = as_parts(excluding, partitions)
        places = _places(reference, query_parts, fitted, bool(thorough), most, progress)
        placements = {name: ranked for name, ranked in zip(usable, places, strict=True) if ranked}
        unplaced |= {x: "it covers no site that is modelled" for x in usable if x not in placements}
        in_columns = in_columns.select(placements) if placements else None
    if unplaced:
        name, problem = next(iter(unplaced.items()))
        warn(
            f"{len(unplaced)} of the {len(queries)} queries were not placed. The first is "
            f"{name!r}: {problem}."
        )
    reverse = [name for name in placements if rows[name].is_reversed]
    return Placements(
        placements=placements, unplaced=unplaced, reversed=reverse, queries=in_columns, fit=fitted
    )


def _checked(queries: Any) -> Mapping[str, str]:
    queries = queries.to_dict() if isinstance(queries, Alignment) else queries
    if not isinstance(queries, Mapping) or not all(isinstance(x, str) for x in queries.values()):
        raise InputError(
            f"The queries are a dict of sequences, as from read_sequences, not {queries!r:.60}."
        )
    if not queries:
        raise InputError("There are no queries.")
    check_names(list(queries))
    return queries


def _reference(parts: Parts, fitted: FitResult, engine: str) -> Reference:
    model = fitted.model
    # An ascertainment correction concerns the reference's columns, so it is the same everywhere.
    if is_per_site(model) or follows_marks(model) or has_epochs(model):
        raise InputError("Placement takes no model by site, by branch or by epoch.")
    prepared = prepare(parts, fitted.tree, choose_setup(engine, None), per_site=False)
    reference = Reference(prepared, model, fitted.tree.lengths, np.zeros(()))
    if eqx.filter_eval_shape(lambda x: x.bound().parameters, reference).has_tip_vectors:
        raise InputError("Placement takes no errors, hidden states or probabilities at the tips.")
    return reference


def _places(
    reference: Reference,
    queries: Parts,
    fitted: FitResult,
    thorough: bool,
    most: int,
    progress: bool | None,
) -> Iterator[list[Placement]]:
    codes = np.hstack([piece.codes for piece in queries.alignments])
    allowed = queries.alignments[0].alphabet.allowed
    is_known = allowed.sum(axis=1) < allowed.shape[1]
    is_present = np.isin(np.arange(len(allowed)), codes)
    used = np.flatnonzero(is_present & is_known | (allowed.sum(axis=1) == 1))
    sets, symbols = np.unique(allowed[used], axis=0, return_inverse=True)
    symbols = np.bincount(used, symbols, len(allowed)).astype(int)
    patterns = np.asarray(reference.prepared.sites)[queries.positions].astype(int)

    def sites(row: np.ndarray) -> QuerySites:
        known = (patterns * len(sets) + symbols[row])[is_known[row]]
        pairs, counts = np.unique(known, return_counts=True)
        return QuerySites(pairs // len(sets), pairs % len(sets), counts.astype(float))

    placer = Placer(reference._replace(allowed=sets.astype(float)), thorough)
    rows = [row.tobytes() for row in codes]
    by_key = dict(zip(rows, codes, strict=True))
    distinct = {key: sites(row) for key, row in by_key.items() if is_known[row].any()}
    placements: dict[bytes, list[Any]] = {}
    keys, halves = list(distinct), _halves_of_root_branch(fitted)

    def placed(batch: list[bytes]) -> list[list[Placement]]:
        values, is_done = placer([distinct[key] for key in batch])
        if halves:  # only the better of the two counts
            for k in range(len(batch)):
                values[0, k, halves[values[0, k, halves].argmin()]] = -np.inf
        base = fitted.log_likelihood
        return [_ranked(values[:, k], is_done[k], base)[:most] for k in range(len(batch))]

    batches = [keys[start : start + placer.width] for start in range(0, len(keys), placer.width)]
    with (
        checkpoints.task(f"placing {placer.width} at once", fitted.log_likelihood) as task,
        bars.counter(progress, "Placing", len(keys)) as bar,
    ):
        task.check(lambda: hashlib.sha256(b"".join(keys)).hexdigest())
        for batch, places in zip(batches, task.map(placed, batches), strict=True):
            placements |= dict(zip(batch, places, strict=True))
            bar.update(len(batch))
    return ([Placement(*place) for place in placements.get(key, ())] for key in rows)


def _halves_of_root_branch(fitted: FitResult) -> list[int]:
    """The two branches at the root, if the model is reversible and so treats them as one."""
    at_root = np.flatnonzero(fitted.tree.parents == len(fitted.tree.parents)).tolist()
    return at_root if len(at_root) == 2 and is_reversible(fitted.model) else []


def _ranked(values: np.ndarray, is_done: np.ndarray, base: float) -> list[Placement]:
    gains, distals, pendants = values
    weights = np.exp(gains - gains.max())
    weights /= weights.sum()
    kept = np.flatnonzero(is_done & (weights >= min(_LEAST_WEIGHT, weights.max())))
    rows = np.stack([base + gains, weights, distals, pendants], axis=1)
    order = kept[np.argsort(-gains[kept], kind="stable")]
    return [Placement(branch, *rows[branch].tolist()) for branch in order.tolist()]
