"""The two strands of DNA."""

_BASES, _PARTNERS = "ACGTURYKMBVDH", "TGCAAYRMKVBHD"
_COMPLEMENTS = str.maketrans(_BASES + _BASES.lower(), _PARTNERS + _PARTNERS.lower())


def reverse_complement(sequence: str) -> str:
    """The other strand, as DNA. Case is kept, and so are S, W, N, gaps and unknown letters."""
    return sequence.translate(_COMPLEMENTS)[::-1]
