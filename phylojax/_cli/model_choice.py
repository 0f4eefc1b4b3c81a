"""The flags of `fit` and `search` that settle the model and the partitions before the main work."""

import argparse
import functools
from typing import Any

import equinox as eqx

from phylojax._cli import figures, outputs, proteins
from phylojax._data.alignment import Alignment
from phylojax._fit.model_selection import choose_model
from phylojax._io import checkpoints
from phylojax._io.partitions import write_partitions
from phylojax._io.preferences import read_preferences
from phylojax._models.expcm import ExpCM
from phylojax._models.model import Model
from phylojax._models.strings.choice import is_auto
from phylojax._models.strings.parse import parse_model
from phylojax._search.schemes import merge_partitions
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError


def check(options: argparse.Namespace) -> None:
    """Refuse flags that do not go together, before anything is read."""
    if options.plot is not None:
        figures.check(options.plot, several=False)
    if "preferences" in options:
        options.model = options.model or "ExpCM"
    if "merge" in options and not (options.model is None or is_auto(options.model)):
        raise InputError("--merge chooses the models, so it takes no --model.")
    if "merge" in options and (
        options.branch_lengths not in (None, "proportional") or options.shared
    ):
        raise InputError("--merge is for proportional branch lengths, without shared parameters.")
    if options.output_partitions is not None and "merge" not in options:
        raise InputError("--output-partitions needs --merge.")
    if options.output_ranking is not None and not is_auto(options.model):
        raise InputError("--output-ranking needs --model auto.")
    options.record.chooses_model = "merge" in options or is_auto(options.model)


def choose(
    options: argparse.Namespace,
    files: outputs.Outputs,
    alignment: Alignment,
    tree: Tree | None,
    partitions: Any,
) -> Any:
    """Set `options.model` to the model to fit, and give the partitions to use."""
    common: Any = {"criterion": options.criterion, "engine": options.engine}
    common["progress"] = not options.quiet
    if options.output_ranking is not None and partitions is not None:
        raise InputError("--output-ranking is not for partitions. The summary has their models.")
    options.model = proteins.model_to_use(options, files, alignment, partitions)
    if "preferences" in options:
        options.model = _with_preferences(options, alignment)
    if "merge" in options:
        options.model, partitions = None, merge_partitions(alignment, partitions, tree, **common)
        files.write_early({"output_partitions": functools.partial(write_partitions, partitions)})
    elif options.output_ranking is not None:
        with checkpoints.task("ranking"):
            held = getattr(options, "fix_lengths", False)
            ranking = choose_model(alignment, tree, fix_lengths=held, **common)
        options.model = next(iter(ranking.fits))
        options.record.tables.append(repr(ranking))
        files.write_early({"output_ranking": ranking.write_csv})
    return partitions


def _with_preferences(options: argparse.Namespace, alignment: Alignment) -> Model:
    """ExpCM, with any options of --model, such as +G4."""
    name, plus, rest = str(options.model).partition("+")
    if name.strip().upper() != "EXPCM" or "+F" in f"+{rest}".upper().replace(" ", ""):
        raise InputError("--preferences are for --model ExpCM, which has no option of frequencies.")
    model, preferences = (
        parse_model(f"M0{plus}{rest}", alignment),
        read_preferences(options.preferences),
    )
    if len(preferences) != alignment.n_sites:
        raise InputError(
            f"{options.preferences} has {len(preferences)} sites, but the alignment has "
            f"{alignment.n_sites} codons."
        )
    substitution = ExpCM(preferences, genetic_code=alignment.alphabet.genetic_code or 1)
    return eqx.tree_at(lambda x: x.substitution, model, substitution)
