"""From a spelling to a model."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np

from phylojax._data.alignment import Alignment, apply_assumptions
from phylojax._models.fixing import fix
from phylojax._models.gamma import Gamma
from phylojax._models.model import LEWIS, VARIABLE, Ascertainment, Model
from phylojax._models.rates import MOST_CATEGORIES, AbstractRates, FreeRates
from phylojax._models.strings import families, substitutions
from phylojax._models.strings.terms import Term, split_outside_braces, terms_of
from phylojax._models.structures import Mixture
from phylojax._models.substitution import AbstractProcess
from phylojax._util.errors import InputError, located, suggestion, whole_number

_OPTIONS = {
    "frequencies": re.compile(r"F[OQUCE]?|F61|F[13]X4"),
    "invariant": re.compile(r"I[OU]?"),
    "scale": re.compile(r"B[OU]?"),
    "rates": re.compile(r"G[0-9]{0,99}[AM]?|R[0-9]{0,99}"),
    "ascertainment": re.compile(r"ASC(_LEWIS|_VAR|_FELS|_STAM)?"),
}
_STARTS = {"invariant": 0.1, "scale": 1.0}
_SUGGESTED = "F FO FQ F1X4 F3X4 I G G4 G4a R4 B ASC ASC_VAR ASC_FELS ASC_STAM"


def parse_model(text: str, alignment: Alignment | None = None) -> Model:
    """The model that IQ-TREE spells so, such as `"GTR+F+G4"` or `"HKY{2.5}+FO+I"`.

    Args:
        text: The spelling. Values in braces are fixed, as are observed frequencies.
        alignment: It supplies those frequencies and the number of states, and can be left out when
            neither is needed.
    """
    if not isinstance(text, str):
        raise InputError(f"A model's spelling is text, such as 'GTR+G4', not {text!r:.60}.")
    if not isinstance(alignment, Alignment | None):
        raise InputError(f"Expected an Alignment, not {alignment!r:.60}. See read_alignment.")
    if alignment is not None:
        alignment, _ = apply_assumptions(alignment)  # so that +F counts what is analysed
    with located(f"Model {text!r:.200}"):
        family, options = read(text)
        ascertainment = _ascertainment(options.get("ascertainment"))
        frequencies = substitutions.Frequencies(
            options.get("frequencies"), alignment, ascertainment
        )
        substitution = _substitution(family, frequencies)
        rates = _rates(options["rates"]) if "rates" in options else None
        if alignment is not None and alignment.alphabet._labelled:
            options.setdefault("scale", Term("B"))  # the tree's lengths are not in its changes
        numbers = {name: start for name, start in _STARTS.items() if name in options}
        held = {
            name: options[name].values(1)[0] for name in numbers if options[name].braces is not None
        }
        model = Model(substitution, rates, ascertainment=ascertainment, **(numbers | held))
        vars(model)["_fixed"] = frozenset(held)
        return model


def read(text: str) -> tuple[Term, dict[str, Term]]:
    """The family under its usual name, and the options by kind."""
    first, *rest = terms_of(text)
    family, *implied = families.canonical(first)
    return family, _by_kind(implied) | _by_kind(rest)


def _by_kind(terms: Iterable[Term]) -> dict[str, Term]:
    options: dict[str, Term] = {}
    for term in terms:
        kind = next((k for k, pattern in _OPTIONS.items() if pattern.fullmatch(term.name)), None)
        if kind is None:
            known = [f"+{name}" for name in _SUGGESTED.split()]
            advice = families.advice_on(term.name) or suggestion(f"+{term.name}", known)
            raise InputError(f"There is no option +{term.name}. {advice}")
        if options.get(kind, term) != term:  # IQ-TREE 2.2 prints +I twice before +R
            raise InputError(f"It has both +{options[kind].name} and +{term.name}. Keep one.")
        options[kind] = term
    return options


def _substitution(family: Term, frequencies: substitutions.Frequencies) -> AbstractProcess:
    if family.name != "MIX":
        return substitutions.build(family, frequencies)
    if not family.braces:
        raise InputError("A mixture looks like 'MIX{JC,HKY+FO}+G4'.")
    models, numbers = [], []
    for component in split_outside_braces(family.braces, ","):
        spelling, *given = split_outside_braces(component, ":")
        member, options = read(spelling)
        if set(options) - {"frequencies"}:
            raise InputError("Put +I, +G, +R and +ASC after a mixture, not inside it.")
        option = options.get("frequencies", frequencies.option)
        own = substitutions.Frequencies(option, frequencies.alignment, frequencies.counts)
        models.append(_substitution(member, own))
        numbers.append(Term(spelling, ",".join(given)).values())
    if {len(given) for given in numbers} not in ({0}, {1}, {2}):
        raise InputError("Write every component as 'name', 'name:rate' or 'name:rate:weight'.")
    given_by_name: dict[str, Any] = dict(
        zip(("rates", "weights"), np.transpose(numbers), strict=False)
    )
    mixture = Mixture(models, **given_by_name)
    vars(mixture)["_fixed"] = frozenset(given_by_name)
    return mixture


def _rates(term: Term) -> AbstractRates:
    categories = int(term.name[1:].rstrip("AM") or 4)
    whole_number(categories, "The number of rate categories", 1, MOST_CATEGORIES)
    term = term._replace(written=f"+{term.written}")
    if term.name[1] == "G":
        shape: Any = term.values(1)[0] if term.braces is not None else 1.0
        gamma = Gamma(shape, categories, median=term.name.endswith("A"))
        return gamma if term.braces is None else fix(gamma)
    if term.braces is None:
        return FreeRates(np.ones(categories) / categories)
    values = np.array(term.values(2 * categories))
    if "}" in term.braces:  # RAxML-NG's {rates}{weights}
        return fix(FreeRates(values[categories:], values[:categories]))
    return fix(FreeRates(values[::2], values[1::2]))


def _ascertainment(term: Term | None) -> Ascertainment:
    if term is None:
        return None
    if term.name == "ASC_FELS":
        return term.values(1)[0]
    if term.name != "ASC_STAM":
        term.values(0)
        return VARIABLE if term.name == "ASC_VAR" else LEWIS
    if not term.braces:
        raise InputError("+ASC_STAM needs the number of constant sites of each state, in braces.")
    return tuple(term.values())
