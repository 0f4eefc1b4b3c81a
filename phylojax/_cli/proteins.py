"""The flags of `fit` and `search` for site frequencies, and for the files of learnt models."""

import argparse
import functools
import io
from collections.abc import Callable
from typing import Any

from phylojax._analysis.pmsf import DEFAULT_MIXTURE, pmsf
from phylojax._cli import outputs
from phylojax._data.alignment import Alignment
from phylojax._data.partitions import Partitions
from phylojax._io import checkpoints
from phylojax._io.site_frequencies import read_site_frequencies, write_site_frequencies
from phylojax._io.trees import read_tree
from phylojax._models.protein_files import write_matrix, write_profiles
from phylojax._models.strings import defaults
from phylojax._models.strings.choice import is_auto
from phylojax._models.strings.parse import parse_model
from phylojax._trees.tree import Tree
from phylojax._util.errors import InputError, located

_WRITERS: dict[str, Callable[..., None]] = {
    "output_site_frequencies": write_site_frequencies,
    "output_matrix": write_matrix,
    "output_profiles": write_profiles,
}


def writers(model: Any) -> dict[str, outputs.Writer]:
    return {name: functools.partial(write, model) for name, write in _WRITERS.items()}


def model_to_use(
    options: argparse.Namespace,
    files: outputs.Outputs,
    alignment: Alignment,
    partitions: Partitions | None,
) -> Any:
    """The model of --model, with site frequencies in place of its profiles if flags ask for it."""
    guide = _guide(options)
    if guide is None and not _WRITERS.keys() & files.paths:
        return options.model
    if partitions is not None:
        raise InputError("Site frequencies and the files of models are not for partitions.")
    _check_outputs(options, files, alignment, has_guide=guide is not None)
    if guide is None:
        return options.model
    if is_auto(options.model):
        raise InputError(f"Site frequencies need a named model, such as {DEFAULT_MIXTURE}.")
    with checkpoints.task("guide tree"):
        settings: Any = {"engine": options.engine, "progress": not options.quiet}
        model = pmsf(alignment, guide, options.model or DEFAULT_MIXTURE, **settings)
    if "output_site_frequencies" in files.paths:  # now, since they were dear and are final
        name = "output_site_frequencies"
        files.write({name: writers(model)[name]}, stage=0)
    return model


def _guide(options: argparse.Namespace) -> Tree | Any:
    if "guide_tree" in options and "site_frequencies" in options:
        raise InputError("Give --guide-tree or --site-frequencies, but not both.")
    if "guide_tree" in options:
        return read_tree(options.guide_tree)
    return (
        read_site_frequencies(options.site_frequencies) if "site_frequencies" in options else None
    )


def _check_outputs(
    options: argparse.Namespace, files: outputs.Outputs, alignment: Alignment, has_guide: bool
) -> None:
    """Refuse, before the work, a file that the fitted model could not be written to."""
    if "output_site_frequencies" in files.paths and not has_guide:
        raise InputError("--output-site-frequencies needs --guide-tree.")
    if "output_profiles" in files.paths and has_guide:
        raise InputError("With site frequencies there is no mixture for --output-profiles.")
    is_named = options.model is not None and not is_auto(options.model)
    text = options.model if is_named else defaults.default_model(alignment, "")
    for name in {"output_matrix", "output_profiles"} & files.paths.keys():
        model = parse_model(text, alignment)
        with located(f"--{name.replace('_', '-')}"):
            _WRITERS[name](model, io.StringIO())
