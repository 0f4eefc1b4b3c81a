"""From a model to its model string."""

from typing import Any

import numpy as np

from phylojax._models import codon, protein, protein_mixtures
from phylojax._models.covarion import Covarion
from phylojax._models.emissions import SequencingError
from phylojax._models.expcm import ExpCM
from phylojax._models.gamma import Gamma
from phylojax._models.genotypes import GenotypeError
from phylojax._models.gtr import GTR
from phylojax._models.mixtures import ByBranch, ByEpoch, BySite, Mixture
from phylojax._models.mk import Mk, MkByCharacter
from phylojax._models.model import LEWIS, VARIABLE, Ascertainment, Model
from phylojax._models.nucleotide import F81, HKY, TN93, TiedGTR
from phylojax._models.omega import M8, AbstractOmegaClasses, BranchSite
from phylojax._models.rates import FreeRates
from phylojax._models.strings import profiles
from phylojax._models.strings.families import TIES

_MOST_LISTED = 12
_WITH_EQUAL_FREQUENCIES: dict[type, str] = {F81: "JC", HKY: "K80", TN93: "TNe", GTR: "SYM"}


def name_of(model: Model) -> str:
    """The model string, without values. +F stands for any fixed, unequal frequencies."""
    is_mkv = isinstance(model.substitution, MkByCharacter) and model.ascertainment == VARIABLE
    terms = ["MKv"] if is_mkv else _substitution(model.substitution)
    if model.scale is not None:
        terms.append("B")
    if model.invariant is not None:
        terms.append("I")
    if model.ascertainment is not None and not is_mkv:
        terms.append(_ascertainment(model.ascertainment))
    if model.emission is not None:
        is_known = isinstance(model.emission, SequencingError | GenotypeError)
        terms.append("E" if is_known else "emission")
    match model.rates:
        case Gamma(categories=categories, median=median):
            terms.append(f"G{categories}a" if median else f"G{categories}")
        case FreeRates(weights=weights):
            terms.append(f"R{len(weights)}")
        case other if other is not None:
            terms.append(type(other).__name__)
        case None if any(profiles.PUBLISHED.fullmatch(term.upper()) for term in terms):
            terms.append("G1")  # or the name would imply +G4
    return "+".join(terms)


def _ascertainment(kind: Ascertainment) -> str:
    if kind == LEWIS:
        return "ASC"
    if kind == VARIABLE:
        return "ASC_VAR"
    if isinstance(kind, tuple):
        return f"ASC_STAM{{{','.join(f'{count:.15g}' for count in kind)}}}"
    return f"ASC_FELS{{{kind:.15g}}}"


def _substitution(model: Any) -> list[str]:
    """The family's name, and its frequency option if it needs one."""
    name, options = type(model).__name__, _frequency_option(model)
    match model:
        case Covarion():
            return [f"Covarion({'+'.join(_substitution(model.substitution))})"]
        case Mixture() if terms := _protein_mixture(model):
            return terms
        case ExpCM():
            return [name]
        case Mixture() | ByBranch() | ByEpoch() | BySite():
            return _structure(model)
        case AbstractOmegaClasses():
            base, *options = _substitution(model.codons)
            if isinstance(model, M8) and _is_fixed_at_one(model, "omega"):
                name = "M8a"
            elif isinstance(model, BranchSite) and _is_fixed_at_one(model, "omega2"):
                name = "BranchSiteNull"
            return [name if base == "GY94" else f"{name}({base})", *options]
        case codon.MG94() if _is_fixed_at_one(model, "kappa"):
            name = "MG"
        case Mk():
            return ["ORDERED" if model.ordered else "Poisson" if model.states == 20 else "MK"]
        case GTR() if equal_rates := _equal_rates_family(model):
            return [equal_rates, *options]
        case GTR() if options != ["FQ"] and len(model.frequencies) in (2, 20):
            name = f"GTR{len(model.frequencies)}"
        case TiedGTR() if model.ties in TIES:
            equal, unequal = TIES[model.ties]
            return [equal] if options == ["FQ"] else [unequal, *options]
        case TiedGTR():
            name = model.ties
        case protein.Empirical():
            name, known = model.name, protein.NAMES.get(model.name.upper())
            if known and np.allclose(model.frequencies, protein.published(known)[1], atol=0):
                return [name, *options] if options == ["FO"] else [name]
    if options == ["FQ"] and type(model) in _WITH_EQUAL_FREQUENCIES:
        return [_WITH_EQUAL_FREQUENCIES[type(model)]]
    return [name, *options]


def _protein_mixture(model: Mixture) -> list[str] | None:
    """The terms of a published mixture of matrices, or of one matrix under profiles."""
    components: list[Any] = model.models
    is_matrix = (isinstance(x, protein.Empirical | GTR) for x in components)
    if not all(is_matrix) or len(components[0].frequencies) != protein.STATES or model.shared_scale:
        return None
    rows, first = np.array([x.exchangeabilities for x in components]), components[0]
    for name in protein_mixtures.MATRICES:
        exchangeabilities, frequencies = protein_mixtures.published_matrices(name)
        if rows.shape == exchangeabilities.shape and np.allclose(rows, exchangeabilities, atol=0):
            is_own = np.allclose(first.frequencies, frequencies[0], atol=0)
            return [name] if is_own else [name, *_frequency_option(first)]
    is_unlinked = any(".exchangeabilities" in x.varying for _, x in model._models.layout)
    if model.rates is not None or is_unlinked or np.ptp(rows, axis=0).any():
        return None
    matrix = first.name if isinstance(first, protein.Empirical) else _equal_rates_family(first)
    options = profiles.options_of(model, components)
    if options is None and len(model._models.layout) == 1:
        options = ["FMIX"]
    return options and [matrix or "GTR20", *options]


def _structure(model: Mixture | ByBranch | ByEpoch | BySite) -> list[str]:
    count = len(model._models)
    firsts = model._models.models(range(min(count, _MOST_LISTED)))
    names = [_substitution(first) for first in firsts]
    varying = [set(stack.varying) for _, stack in model._models.layout]
    if isinstance(model, ByBranch) and names[0][0] == "GY94" and varying == [{".omega"}]:
        return ["Branch" if count == 2 else f"Branch{count}", *names[0][1:]]
    is_protein = isinstance(firsts[0], protein.Empirical) and "F" in names[0]
    if isinstance(model, BySite) and is_protein and varying == [{".frequencies"}]:
        return [names[0][0], "SSF"]  # IQ-TREE's name for site-specific frequencies
    listed = ["+".join(terms) for terms in names]
    if not isinstance(model, Mixture) and len(set(listed)) == 1:
        listed = listed[:1]
    elif count > _MOST_LISTED:
        listed = [*listed[:4], f"and {count - 4} more"]
    return [
        f"{'MIX' if isinstance(model, Mixture) else type(model).__name__}{{{','.join(listed)}}}"
    ]


def _is_fixed_at_one(model: Any, field: str) -> bool:
    return field in model._fixed and bool(np.all(np.asarray(getattr(model, field)) == 1))


def _equal_rates_family(model: GTR) -> str | None:
    """MK and ORDERED with unequal frequencies are a GTR whose exchangeabilities are fixed."""
    if "exchangeabilities" not in model._fixed:
        return None
    rows, columns = np.triu_indices(len(model.frequencies), 1)
    if _is_fixed_at_one(model, "exchangeabilities"):
        return "Poisson" if len(model.frequencies) == 20 else "MK"
    return "ORDERED" if np.array_equal(model.exchangeabilities, columns == rows + 1) else None


def _frequency_option(model: Any) -> list[str]:
    for field in ("frequencies", "root_frequencies", "codon_frequencies", "nucleotide_frequencies"):
        if field in model.__dataclass_fields__ and getattr(model, field) is not None:
            return [_frequencies(model, field)]
    return []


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
