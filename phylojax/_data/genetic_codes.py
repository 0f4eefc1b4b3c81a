"""The NCBI genetic codes."""

import itertools

from phylojax._util.errors import InputError

CODONS = tuple("".join(bases) for bases in itertools.product("ACGT", repeat=3))
STOP = "*"

_STANDARD = "KNKNTTTTRSRSIIMIQHQHPPPPRRRRLLLLEDEDAAAAGGGGVVVV*Y*YSSSS*CWCLFLF"
_DIFFERENCES = {
    1: "",
    2: "AGA* AGG* ATAM TGAW",
    3: "ATAM CTAT CTCT CTGT CTTT TGAW",
    4: "TGAW",
    5: "AGAS AGGS ATAM TGAW",
    6: "TAAQ TAGQ",
    9: "AAAN AGAS AGGS TGAW",
    10: "TGAC",
    11: "",
    12: "CTGS",
    13: "AGAG AGGG ATAM TGAW",
    14: "AAAN AGAS AGGS TAAY TGAW",
    15: "TAGQ",
    16: "TAGL",
    21: "AAAN AGAS AGGS ATAM TGAW",
    22: "TAGL TCA*",
    23: "TTA*",
    24: "AGAS AGGK TGAW",
    25: "TGAG",
    26: "CTGA",
    27: "TAAQ TAGQ TGAW",
    28: "TAAQ TAGQ TGAW",
    29: "TAAY TAGY",
    30: "TAAE TAGE",
    31: "TAAE TAGE TGAW",
    32: "TAGW",
    33: "AGAS AGGK TAAY TGAW",
}


def translation(genetic_code: int) -> dict[str, str]:
    """The amino acid of each codon, or `STOP`, in dictionary order of the codons."""
    if genetic_code not in _DIFFERENCES:
        raise InputError(
            f"There is no genetic code {genetic_code!r}. Give the number of an NCBI table: "
            f"{', '.join(map(str, _DIFFERENCES))}."
        )
    changes = {entry[:3]: entry[3] for entry in _DIFFERENCES[genetic_code].split()}
    return dict(zip(CODONS, _STANDARD, strict=True)) | changes
