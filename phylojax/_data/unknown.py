"""The words that tables use for a value that is not known."""

import re

# INSDC's terms, as in "missing: lab stock", and those of R, pandas, spreadsheets and people.
_UNKNOWN = re.compile(
    r"[?.\-\N{EN DASH}\N{EM DASH}]*|#?n/a|na|n\.[ad]\.?|<na>|nan|null|no[ _]data|missing(?::.*)?"
    r"|missing[ _]data|unk|un(?:known|determined|specified|available)|restricted[ _]access"
    r"|not[ _](?:applicable|available|collected|determined|known|provided|recorded|reported)",
    re.IGNORECASE,
)


def means_unknown(text: str) -> bool:
    return bool(_UNKNOWN.fullmatch(text))
