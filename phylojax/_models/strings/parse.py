"""From a model string to a model."""

import math
import re
from collections.abc import Collection, Iterable
from typing import Any

import equinox as eqx
import numpy as np

from phylojax._data.alignment import Alignment, apply_assumptions
from phylojax._data.alphabets import Alphabet
from phylojax._models import codon, omega, protein, protein_mixtures
from phylojax._models.emissions import AbstractEmission, SequencingError
from phylojax._models.fixing import fix, fix_fields, free
from phylojax._models.gamma import Gamma
from phylojax._models.genotypes import GT10, GT16, AbstractDiploid, GenotypeError
from phylojax._models.gtr import GTR
from phylojax._models.mixtures import ByBranch, Mixture
from phylojax._models.mk import Mk, MkByCharacter
from phylojax._models.model import LEWIS, VARIABLE, Ascertainment, Model
from phylojax._models.nucleotide import F81, HKY, JC, K80, TN93, TiedGTR, positions_of
from phylojax._models.parameters import components
from phylojax._models.rates import MOST_CATEGORIES, AbstractRates, FreeRates
from phylojax._models.strings import families, profiles
from phylojax._models.strings.frequencies import Frequencies
from phylojax._models.strings.terms import Term, split_outside_braces, terms_of
from phylojax._models.substitution import AbstractProcess
from phylojax._models.unrestricted import UNREST
from phylojax._util.errors import InputError, located, suggestion, whole_number

_OPTIONS = {
    "frequencies": re.compile(r"F[OQUCE]?|F61|F[13]X4"),
    "profiles": profiles.OPTION,
    "invariant": re.compile(r"I[OU]?"),
    "scale": re.compile(r"B[OU]?"),
    "emission": re.compile(r"E"),
    "rates": re.compile(r"G[0-9]{0,99}[AM]?|R[0-9]{0,99}"),
    "ascertainment": re.compile(r"ASC(_LEWIS|_VAR|_FELS|_STAM)?"),
}
_STARTS = {"invariant": 0.1, "scale": 1.0}
_SUGGESTED = "F FO FQ I G G4 G4a R4 B E ASC ASC_VAR ASC_FELS ASC_STAM"
_SUGGESTED_FOR = {"codon": ["F1X4", "F3X4"], "protein": [*protein_mixtures.PROFILES, "FMIX"]}
_STATES = {"GTR2": 2, "JC2": 2, "GTR20": 20, "POISSON": 20}
_MOST_BRANCH_CLASSES = 1000


def parse_model(text: str, alignment: Alignment | None = None) -> Model:
    """Build a model from a model string in IQ-TREE's notation.

    Args:
        text: The model string, such as `"GTR+F+G4"` or `"HKY{2.5}+FO+I"`. Values in braces are
            fixed, and so are observed frequencies.
        alignment: The alignment that gives the observed frequencies and the number of states. It
            can be left out if the model needs neither.
    """
    if not isinstance(text, str):
        raise InputError(f"A model string is text, such as 'GTR+G4', not {text!r:.60}.")
    if not isinstance(alignment, Alignment | None):
        raise InputError(f"Expected an Alignment, not {alignment!r:.60}. See read_alignment.")
    if alignment is not None:
        alignment, _ = apply_assumptions(alignment)  # so that +F counts what is analysed
    with located(f"Model {text!r:.200}"):
        family, options = read(text, None if alignment is None else alignment.alphabet)
        ascertainment = _ascertainment(options.get("ascertainment"))
        frequencies = Frequencies(options.get("frequencies"), alignment, ascertainment)
        rates = _rates(options["rates"]) if "rates" in options else None
        if "profiles" in options:
            substitution = _profile_mixture(family, options["profiles"], frequencies)
            rates = None if options.get("rates") == Term("G1") else rates
        elif family.name in protein_mixtures.OWN_RATES:
            _check_own_rates(family, options["rates"])
            substitution, rates = _matrix_mixture(family, frequencies, rates), None
        else:
            substitution = _substitution(family, frequencies)
        if alignment is not None and alignment.alphabet.is_labelled:
            options.setdefault("scale", Term("B"))  # a trait has a rate of its own
        numbers = {name: start for name, start in _STARTS.items() if name in options}
        held = {
            name: options[name].values(1)[0] for name in numbers if options[name].braces is not None
        }
        numbers |= held
        emission = _errors(options["emission"], substitution) if "emission" in options else None
        others: Any = {"ascertainment": ascertainment, "emission": emission, "_fixed": set(held)}
        return Model(substitution, rates, **others, **numbers)


def read(text: str, alphabet: Alphabet | None = None) -> tuple[Term, dict[str, Term]]:
    """The family under its usual name, and the options by kind. The alphabet guides advice."""
    first, *rest = terms_of(text)
    family, *implied = families.canonical(first)
    options = _by_kind(implied, alphabet) | _by_kind(rest, alphabet)
    if "profiles" in options:
        options = _by_kind(profiles.implied_by(options["profiles"]), alphabet) | options
    return family, options


def _by_kind(terms: Iterable[Term], alphabet: Alphabet | None) -> dict[str, Term]:
    options: dict[str, Term] = {}
    for term in terms:
        kind = next((k for k, pattern in _OPTIONS.items() if pattern.fullmatch(term.name)), None)
        if kind is None:
            kinds = _SUGGESTED_FOR if alphabet is None else [alphabet.name]
            special = (name for kind in kinds for name in _SUGGESTED_FOR.get(kind, ()))
            known = [f"+{name}" for name in (*_SUGGESTED.split(), *special)]
            advice = families.advice_on(term.name) or suggestion(f"+{term.name}", known)
            raise InputError(f"There is no option +{term.name}. {advice}")
        if options.get(kind, term) != term:  # IQ-TREE 2.2 prints +I twice before +R
            raise InputError(f"It has both +{options[kind].name} and +{term.name}. Keep one.")
        options[kind] = term
    return options


def _mixture(family: Term, frequencies: Frequencies) -> AbstractProcess:
    if not family.braces:
        raise InputError("A mixture looks like 'MIX{JC,HKY+FO}+G4'.")
    models, numbers = [], []
    for component in split_outside_braces(family.braces, ","):
        text, *given = split_outside_braces(component, ":")
        component_family, options = read(text, frequencies.alphabet)
        if "profiles" in options or component_family.name in protein_mixtures.OWN_RATES:
            raise InputError(f"{text} is a mixture itself, and cannot be inside MIX.")
        if set(options) - {"frequencies"}:
            raise InputError("Put +I, +G, +R and +ASC after a mixture, not inside it.")
        option = options.get("frequencies", frequencies.option)
        models.append(_substitution(component_family, frequencies._replace(option=option)))
        numbers.append(Term(text, ",".join(given)).values())
    if {len(given) for given in numbers} not in ({0}, {1}, {2}):
        raise InputError("Write every component as 'name', 'name:rate' or 'name:rate:weight'.")
    fixed: dict[str, Any] = dict(zip(("rates", "weights"), np.transpose(numbers), strict=False))
    return fix_fields(Mixture(models, **fixed), fixed)


def _profile_mixture(family: Term, option: Term, frequencies: Frequencies) -> AbstractProcess:
    kind = frequencies.kind("none")
    if kind not in ("none", "F", "FO"):
        raise InputError(f"+F or +FO adds a profile to +{option.written}, but +{kind} cannot.")
    _states(Term(f"+{option.written}"), protein.STATES, frequencies.alignment)
    family = family._replace(written="GTR20") if family.name == "GTR" else family
    is_other = families.kind_of_data(str(family)) != "protein" and families.is_known(str(family))
    if is_other or family.name in ("MIX", *protein_mixtures.MATRICES):
        raise InputError(f"+{option.written} needs one amino-acid matrix, such as LG or GTR20.")
    own = frequencies._replace(option=frequencies.option or Term("FQ"))
    matrix = protein_mixtures.common_matrix(_substitution(family, own))
    if family.name == "GTR20" and family.braces is None:
        start = protein.Empirical("LG").exchangeabilities
        matrix = eqx.tree_at(lambda x: x.exchangeabilities, matrix, start)
    return profiles.mixture(option, matrix, adds_own=kind != "none")


def _matrix_mixture(
    family: Term, frequencies: Frequencies, rates: AbstractRates | None = None
) -> AbstractProcess:
    family.values(0)
    _states(family, protein.STATES, frequencies.alignment)
    kind = frequencies.kind("own")
    values = None if kind == "own" else frequencies.values(kind, protein.STATES)
    mixture = protein_mixtures.of_matrices(family.name, rates, values)
    return free(mixture, "frequencies") if kind == "FO" else mixture


def _check_own_rates(family: Term, given: Term) -> None:
    own = protein_mixtures.OWN_RATES[family.name]
    if given.name.rstrip("AM") not in (own, own[0]):
        raise InputError(
            f"{family.name} has one matrix for each rate of +{own}, so it takes no +{given.name}."
        )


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


def _errors(term: Term, substitution: AbstractProcess) -> AbstractEmission:
    is_diploid, term = bool(components(substitution, AbstractDiploid)), term._replace(written="+E")
    values = () if term.braces is None else term.values(1 + is_diploid)
    errors = (GenotypeError if is_diploid else SequencingError)(*values)
    return fix(errors) if values else errors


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


def _substitution(family: Term, frequencies: Frequencies) -> AbstractProcess:
    name = family.name
    if name == "MIX":
        return _mixture(family, frequencies)
    if name in protein_mixtures.RATES:
        return _matrix_mixture(family, frequencies)
    if name in families.DIPLOID:
        return _genotypes(family, frequencies)
    if families.is_codon(name):
        return _codons(family, frequencies)
    if name in families.ANY_STATES or name in _STATES:
        return _general(family, frequencies)
    if name in families.NUCLEOTIDE or re.fullmatch("[0-9]{6}", name):
        return _nucleotides(family, frequencies)
    if name not in protein.NAMES and not protein.is_path(family.written):
        known = families.suited_to(frequencies.alphabet)
        advice = families.advice_on(name) or suggestion(name, known, cutoff=0.5)
        raise InputError(f"There is no model {family.written}. {advice}")
    family.values(0)
    _states(family, 20, frequencies.alignment)
    if (kind := frequencies.kind("own")) == "own" or frequencies.option == Term("FU"):
        return protein.Empirical(family.written)
    return _fix_given(protein.Empirical(family.written, frequencies.values(kind, 20)), kind)


def _fix_given(model: Any, kind: str, *others: str, field: str = "frequencies") -> Any:
    """The model with `others` fixed, and its frequencies too unless their `kind` is FO."""
    return _fixed(model, others if kind == "FO" else [*others, field])


def _fixed(model: Any, names: Collection[str]) -> Any:
    return fix(model, *names) if names else model


def _states(family: Term, states: int | None, alignment: Alignment | None) -> int | None:
    if alignment is None:
        return states
    alphabet = alignment.alphabet
    if states not in (None, len(alphabet.states)):
        raise InputError(
            f"{family.written} is a model of {states} states, but the alignment is "
            f"{alphabet.name}, with {len(alphabet.states)}. Choose a model for that alphabet, or "
            "give another alphabet."
        )
    return len(alphabet.states)


def _ratios(family: Term, count: int) -> list[float] | None:
    """The relative rates in the family's braces, if any. The last is 1 unless it is given."""
    return None if family.braces is None else [*family.values(count - 1, count), 1.0][:count]


def _general(family: Term, frequencies: Frequencies) -> AbstractProcess:
    name, given = family.name, len(family.values())
    by_values = math.isqrt((1 if name == "UNREST" else 2) * (given + 1)) + 1 if given else None
    named_states = family.states or _STATES.get(name)
    states = _states(family, named_states, frequencies.alignment) or by_values
    if name in ("MK", "ORDERED", "JC2", "POISSON", "MKBYCHARACTER"):
        family.values(0)
        if states is None:
            raise InputError("Give parse_model the alignment, which has the number of states.")
        if name == "MKBYCHARACTER":
            if frequencies.kind("FQ") != "FQ":
                raise InputError("The states of MKv have equal frequencies. For others, use MK.")
            return MkByCharacter(states)
        model: Any = Mk(states, ordered=name == "ORDERED")
        if (kind := frequencies.kind("FQ")) == "FQ":
            return model
        pairs = np.asarray(model.rate_matrix())[np.triu_indices(states, 1)]
        return _fix_given(GTR(pairs, frequencies.values(kind, states)), kind, "exchangeabilities")
    states = states or 4
    if name == "UNREST":
        rates = _ratios(family, states * (states - 1))
        kind, held = frequencies.kind("FO"), [] if rates is None else ["rates"]
        root = frequencies.option and frequencies.values(kind, states)
        model = UNREST(rates or np.ones(states * (states - 1)), root)
        return _fix_given(model, kind, *held, field="root_frequencies")
    rates = _ratios(family, math.comb(states, 2))
    kind = frequencies.kind(_default_frequencies(name, frequencies.alignment))
    held = [] if rates is None else ["exchangeabilities"]
    return _fix_given(GTR(rates, frequencies.values(kind, states)), kind, *held)


def _default_frequencies(name: str, alignment: Alignment | None) -> str:
    """The frequency option that IQ-TREE gives a general reversible model that names none."""
    is_morphology = alignment is not None and alignment.alphabet.name == "morphology"
    if name in ("SYM", "GTRX") or (name == "GTR" and is_morphology):
        return "FQ"
    return "FO" if name == "GTR2" else "F"


def _in_iqtree_order(family: Term, ties: str) -> Term:
    """RAxML-NG lists tied rates as they first appear. IQ-TREE gives their ratios to that of GT."""
    order = list(dict.fromkeys(positions_of(ties).tolist()))
    if not family.lists_all_rates(len(order)):
        return family
    *others, last = np.array(family.values())[np.argsort(order)].tolist()
    if not last > 0:
        raise InputError(f"The rates of {family.written} are relative to GT's, which is {last}.")
    return family._replace(braces=",".join(repr(rate / last) for rate in others))


def _nucleotides(family: Term, frequencies: Frequencies) -> AbstractProcess:
    _states(family, 4, frequencies.alignment)
    ties, equal = families.NUCLEOTIDE.get(family.name, (family.name, False))
    family, kind = _in_iqtree_order(family, ties), frequencies.kind("FQ" if equal else "F")
    values = frequencies.values(kind, 4)
    kappas = {"000000": [], "010010": ["kappa"], "010020": ["purine_kappa", "pyrimidine_kappa"]}
    if ties not in kappas:
        rates = _ratios(family, len(set(ties)))
        held = ["exchangeabilities"] if rates else []
        return _fix_given(TiedGTR(ties, rates, values), kind, *held)
    names = kappas[ties] if family.braces is not None else []
    given = dict(zip(names, family.values(len(names)), strict=True))
    if equal and kind == "FQ" and ties != "010020":
        return _fixed((JC, K80)[len(kappas[ties])](**given), given)
    return _fix_given(
        (F81, HKY, TN93)[len(kappas[ties])](**given, frequencies=values), kind, *given
    )


def _genotypes(family: Term, frequencies: Frequencies) -> AbstractProcess:
    _states(family, 10, frequencies.alignment)
    kind, rates = frequencies.kind("FO"), _ratios(family, 6)
    is_phased = family.name == "GT16"
    if is_phased and kind in ("F", "FO") and frequencies.alignment is not None:
        unphased = frequencies.values(kind, 10)
        values = np.concatenate([unphased[:4], unphased[4:] / 2, unphased[4:] / 2])
    else:
        values = frequencies.values(kind, 16 if is_phased else 10)
    model = (GT16 if is_phased else GT10)(rates or np.ones(6), values)
    return _fix_given(model, kind, *(["exchangeabilities"] if rates else []))


def _codons(family: Term, frequencies: Frequencies) -> AbstractProcess:
    name, alignment = family.name, frequencies.alignment
    code = 1 if alignment is None else alignment.alphabet.genetic_code
    if code is None:
        raise InputError(
            f"{family.written} is a model of codons. Read the alignment with the alphabet 'codon'."
        )
    plain = name in ("GY", "MG", "MGK", "M0")
    values = family.values(1, 2, 0) if plain else family.values(0)
    given: dict[str, Any] = dict(zip(("omega", "kappa"), values, strict=False))
    if name == "MG":
        given.setdefault("kappa", 1.0)
    kind = frequencies.kind("F" if name == "GY" else "F3X4")
    make = _muse_gaut if name.startswith("MG") else _goldman_yang
    model = _fixed(make(kind, frequencies, code, given), given)
    if plain:
        return model
    if name in ("M8A", "BRANCHSITENULL"):
        field, make_null = ("omega", omega.M8) if name == "M8A" else ("omega2", omega.BranchSite)
        return fix(make_null(model, **{field: 1.0}), field)
    if sites := [known for known in families.SITE_MODELS if known.upper() == name]:
        return getattr(omega, sites[0])(model)
    classes = int(name.removeprefix("BRANCH") or 2)
    whole_number(classes, "The number of branch classes", 1, _MOST_BRANCH_CLASSES)
    return ByBranch(model, omega=np.full(classes, model.omega))


def _goldman_yang(kind: str, frequencies: Frequencies, code: int, given: dict[str, Any]) -> Any:
    if kind in ("F1X4", "F3X4"):
        values = codon.from_positions(_by_position(kind, frequencies), code)
    else:
        values = frequencies.values(kind, len(codon.from_positions(np.ones(4), code)))
    return _fix_given(codon.GY94(**given, frequencies=values, genetic_code=code), kind)


def _muse_gaut(kind: str, frequencies: Frequencies, code: int, given: dict[str, Any]) -> Any:
    if kind in ("F", "FU"):
        values = frequencies.values(kind, len(codon.from_positions(np.ones(4), code)))
        model = codon.MG94(**given, codon_frequencies=values, genetic_code=code)
        return fix(model, "codon_frequencies")
    values = _by_position(kind, frequencies) if "X" in kind else np.full((3, 4), 0.25)
    model = codon.MG94(**given, nucleotide_frequencies=values, genetic_code=code)
    return _fix_given(model, kind, field="nucleotide_frequencies")


def _by_position(kind: str, frequencies: Frequencies) -> np.ndarray:
    if frequencies.option is not None and frequencies.option.braces is not None:
        shape = (4,) if kind == "F1X4" else (3, 4)
        return np.reshape(frequencies.option.values(math.prod(shape)), shape)
    return codon.nucleotide_frequencies(frequencies.data(), kind)
