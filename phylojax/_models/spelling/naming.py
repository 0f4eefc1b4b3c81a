"""From a model to its spelling."""

from typing import Any

import numpy as np

from phylojax._models import codon, protein
from phylojax._models.gamma import Gamma
from phylojax._models.mk import Mk
from phylojax._models.model import LEWIS, Model
from phylojax._models.nucleotide import TiedGTR
from phylojax._models.omega import AbstractOmegaClasses
from phylojax._models.rates import FreeRates
from phylojax._models.spelling.families import TIES
from phylojax._models.structures import ByBranch, BySite, Mixture

_MOST_LISTED = 4


def name_of(model: Model) -> str:
    """The model's spelling without its values. +F stands for any fixed, unequal frequencies."""
    terms = _substitution(model.substitution)
    if model.scale is not None:
        terms.append("B")
    if model.invariant is not None:
        terms.append("I")
    if model.ascertainment is not None:
        counts = "_STAM" if isinstance(model.ascertainment, tuple) else "_FELS"
        terms.append("ASC" + counts * (model.ascertainment != LEWIS))
    match model.rates:
        case Gamma(categories=categories, median=median):
            terms.append(f"G{categories}" + "a" * median)
        case FreeRates(weights=weights):
            terms.append(f"R{len(weights)}")
        case other if other is not None:
            terms.append(type(other).__name__)
    return "+".join(terms)


def _substitution(model: Any) -> list[str]:
    name = type(model).__name__
    match model:
        case Mixture() | ByBranch() | BySite():
            count = len(model._models)
            firsts = model._models.models(range(min(count, _MOST_LISTED)))
            listed = ["+".join(_substitution(member)) for member in firsts]
            inside = ",".join(listed + [f"and {count - len(listed)} more"] * (count > len(listed)))
            if len(set(listed)) == 1 and not isinstance(model, Mixture):
                inside = listed[0]
            return [f"{'MIX' if isinstance(model, Mixture) else name}{{{inside}}}"]
        case AbstractOmegaClasses():
            base, *options = _substitution(model.codons)
            return [name if base == "GY94" else f"{name}({base})", *options]
        case Mk():
            return ["ORDERED" if model.ordered else "MK"]
        case TiedGTR():
            name = TIES.get(model.ties, [model.ties])[-1]
        case protein.Empirical():
            name, own = model.name, protein.NAMES.get(model.name.upper())
            if own and np.allclose(model.frequencies, protein.published(own)[1], atol=0):
                return [name, *["FO"] * ("frequencies" not in model._fixed)]
    for field in ("frequencies", "root_frequencies", "codon_frequencies", "nucleotide_frequencies"):
        if field in model.__dataclass_fields__ and getattr(model, field) is not None:
            return [name, _frequencies(model, field)]
    return [name]


def _frequencies(model: Any, field: str) -> str:
    values = np.asarray(getattr(model, field))
    if field not in model._fixed:
        return "FO"
    if np.ptp(values) == 0:
        return "FQ"
    if field == "nucleotide_frequencies":
        return "F3X4" if values.ndim == 2 else "F1X4"
    if isinstance(model, codon.GY94):
        return codon.scheme_of(values, model.genetic_code)
    return "F"
