"""The names of the substitution models, and of the kinds of data that they are for."""

import re

from phylojax._data import alphabets
from phylojax._data.alphabets import Alphabet
from phylojax._models import protein, protein_mixtures
from phylojax._models.strings import profiles
from phylojax._models.strings.terms import Term
from phylojax._util.errors import whole_number

# For each tie among AC AG AT CG CT GT: the model's name with equal frequencies, and with others.
TIES = {
    "000000": ("JC", "F81"),
    "010010": ("K80", "HKY"),
    "010020": ("TNe", "TN"),
    "012210": ("K81", "K81u"),
    "010212": ("TPM2", "TPM2u"),
    "012012": ("TPM3", "TPM3u"),
    "012230": ("TIMe", "TIM"),
    "010232": ("TIM2e", "TIM2"),
    "012032": ("TIM3e", "TIM3"),
    "012314": ("TVMe", "TVM"),
    "012345": ("SYM", "GTR"),
}
NUCLEOTIDE = {name.upper(): (ties, not k) for ties, x in TIES.items() for k, name in enumerate(x)}
SITE_MODELS = ["M1a", "M2a", "M7", "M8", "M8a", "BranchSite", "BranchSiteNull"]
CODON = ["GY", "MG", "MGK", "M0", "Branch", *SITE_MODELS]
DIPLOID = ["GT10", "GT16"]
_FOR_DISCRETE = ["GTRX", "MK", "ORDERED", "MKBYCHARACTER"]
ANY_STATES = ["GTR", "SYM", "UNREST", *_FOR_DISCRETE]
EQUAL_IN_RAXML = "TIM1", "TIM2", "TIM3"  # equal frequencies there, observed in IQ-TREE
PROTEIN = [*protein.NAMES.values(), *protein_mixtures.MATRICES, "Poisson", "GTR20"]
KNOWN = [
    *(name for names in TIES.values() for name in names),
    *PROTEIN,
    *protein_mixtures.PROFILES,
    *CODON,
    *DIPLOID,
    *["GTR", "SYM", "UNREST", "MK", "ORDERED"],
    *["JC2", "GTR2", "MKv", "GY94", "MG94", "TN93", "MIX"],
]

_ALIASES = {
    "JC": "JC69",
    "K80": "K2P",
    "HKY": "HKY85",
    "TN": "TN93 TRN",
    "TNE": "TN93EF TNEF TRNE TRNEF",
    "K81": "K3P TPM1",
    "K81U": "K3PU K81UF K3PUF TPM1U TPM1UF",
    "TPM2U": "TPM2UF",
    "TPM3U": "TPM3UF",
    "TIM": "TIM1 TIM1UF",
    "TIME": "TIM1E TIMEF TIM1EF",
    "TIM2": "TIM2UF",
    "TIM2E": "TIM2EF",
    "TIM3": "TIM3UF",
    "TIM3E": "TIM3EF",
    "TVME": "TVMEF",
    "GTR": "REV",
    "GTR2": "BIN",
    "UNREST": "ARD",
    "MK": "ER",
    "GY": "GY94",
    "MGK": "MG94",
    "LG4M": "LG4",
}
_CANONICAL = {alias: name for name, aliases in _ALIASES.items() for alias in aliases.split()}

_DATA_TYPES = {"DNA": "dna", "NT": "dna", "CODON": "codon", "BINARY": "binary", "BIN": "binary"}
_DATA_TYPES |= dict.fromkeys(["AA", "PROT", "PROTEIN"], "protein")
_DATA_TYPES |= dict.fromkeys(["MORPH", "MULTI", "STANDARD"], "morphology")
_ADVICE = {
    "MFP?|TEST(ONLY|NEW)?|AUTO": "To choose a model, give fit the model 'auto', with no options.",
    "EXPCM": "A name cannot hold its preferences. Use pj.ExpCM, or `fit --preferences FILE`.",
    "PMSF|SSF": "For site frequencies, use pj.pmsf, or --guide-tree in a shell.",
    "M3": "Write it as Mixture(GY94(...), omega=[...], shared_scale=True).",
}


def canonical(family: Term) -> list[Term]:
    """The family under its usual name, and any options that its name implies."""
    name = family.name
    if name == "MKV":
        return [Term("MkByCharacter", family.braces), Term("ASC_VAR")]
    if profiles.PUBLISHED.fullmatch(name):
        return [Term("Poisson", family.braces), Term(name)]
    if name == "JTTCF4G":
        return [Term("JTT", family.braces), Term("CF4")]
    if rates := protein_mixtures.OWN_RATES.get(_CANONICAL.get(name, name)):
        return [Term(_CANONICAL.get(name, name), family.braces), Term(rates)]
    if name[:-1] in (*protein.NAMES, "DNA") and name[-1] in "FX":  # RAxML's WAGF and DNAX
        base = name[:-1].replace("DNA", "GTR")
        return [Term(base, family.braces), Term("F" if name[-1] == "F" else "FO")]
    if name.startswith("ASC_"):
        base = name.removeprefix("ASC_")
        base = {"DNA": "GTR", "MULTI": "MK"}.get(base, base)
        return [*canonical(Term(base, family.braces)), Term("ASC")]
    if old := re.fullmatch(r"(GTR|PROT)GAMMA(I?)(\w*)", name):  # RAxML's GTRGAMMAI, PROTGAMMALGF
        base = old[3] if old[1] == "PROT" else f"DNA{old[3] or 'F'}"
        options = [] if base in protein_mixtures.OWN_RATES else [Term("G4")]
        options += [Term("I")] if old[2] else []
        return [*canonical(Term(base, family.braces)), *options]
    if multi := re.fullmatch(r"MULTI(\d{1,9})_(MK|JC|GTR)", name):
        most = len(alphabets.DISCRETE_STATES)
        states = whole_number(int(multi[1]), "The number of states", 2, most)
        if multi[2] == "GTR":
            return [Term("GTR", family.braces, states), Term("FO")]
        return [Term("MK", family.braces, states)]
    if name == "PROTGTR":
        return [Term("GTR20", family.braces), Term("FO")]
    if name in EQUAL_IN_RAXML and family.lists_all_rates(4):
        return [Term(_CANONICAL[f"{name}EF"], family.braces)]
    return [Term(_CANONICAL.get(name, family.written), family.braces)]


def is_codon(name: str) -> bool:
    return re.sub(r"(?<=^BRANCH)\d{1,99}$", "", name) in map(str.upper, CODON)


def is_known(text: str) -> bool:
    """Whether a model string starts with the name of a model."""
    name = _family_of(text).name
    known = (
        name in (*map(str.upper, KNOWN), *ANY_STATES)
        or is_codon(name)
        or protein.is_path(text.split("+")[0])
    )
    return known or bool(re.fullmatch("[0-9]{6}", name))


def _family_of(text: str) -> Term:
    return canonical(Term(re.split(r"[+{]", text)[0].strip()))[0]


def advice_on(name: str) -> str | None:
    """Advice on a name that other programs accept and phylojax does not, or None."""
    return next((text for pattern, text in _ADVICE.items() if re.fullmatch(pattern, name)), None)


def suited_to(alphabet: Alphabet | None) -> list[str]:
    """The names of the models for an alphabet, or all names if it is not known."""
    if alphabet is None:
        return KNOWN
    kinds = {"MIX": alphabet.name} | ({"GTR": "discrete"} if alphabet.name != "dna" else {})
    suits = kinds_of_alphabet(alphabet)
    return [name for name in KNOWN if (kinds.get(name) or kind_of_data(name)) in suits]


def is_data_type(text: str) -> bool:
    """Whether a partition file gives only the kind of a partition's data, and no model."""
    return text.upper().rstrip("0123456789") in _DATA_TYPES


def alphabet_of(text: str) -> str | Alphabet | None:
    """The kind of data that a data type or a model string in a partition file implies, if any."""
    family = _family_of(text)
    name = family.name
    if family.states is not None:
        return alphabets.numbered(family.states)
    if code := re.fullmatch(r"CODON(\d{1,2})", name):
        return alphabets.codons(int(code[1]))
    if name in _DATA_TYPES:
        return _DATA_TYPES[name]
    if (name in NUCLEOTIDE and name not in ANY_STATES) or re.fullmatch("[0-9]{6}", name):
        return "dna"
    if name in DIPLOID:
        return "genotype"
    if name in (*protein.NAMES, *map(str.upper, PROTEIN)):
        return "protein"
    if is_codon(name) or name == "EXPCM":
        return "codon"
    return "binary" if name in ("JC2", "GTR2") else None


def kind_of_data(text: str) -> str | None:
    """The kind of data that a model string is meant for, if the data are of several kinds."""
    family = _family_of(text)
    if family.name == "MIX":
        return kind_of_data(re.split("[,:}]", text.partition("{")[2])[0])
    if family.states or family.name in _FOR_DISCRETE:
        return "discrete"
    if family.name in ANY_STATES:
        return "dna"
    if protein.is_path(text.split("+")[0].split("{")[0]):
        return "protein"
    alphabet = alphabet_of(text)
    return alphabet.name if isinstance(alphabet, Alphabet) else alphabet


def kinds_of_alphabet(alphabet: Alphabet) -> set[str]:
    """The values of `kind_of_data` whose models suit this alphabet."""
    is_sequence = alphabet.name in ("dna", "protein", "codon")
    return {alphabet.name} if is_sequence else {alphabet.name, "discrete"}
