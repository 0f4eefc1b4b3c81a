"""Lists of sites, such as `1-300\\3, 305 310-.`, as partition files write them."""

import re
from collections.abc import Callable

import numpy as np
from jaxtyping import Integer

from phylojax._data.partitions import check_end
from phylojax._util.errors import InputError

_ITEM = re.compile(
    r"""(?P<first>\d+|\.)(?:\s*-\s*(?P<last>\d+|\.))?(?:\s*[\\/]\s*(?P<step>\d+))?(?=[\s,]|$)
    |(?P<name>'(?:[^']|'')*'|"[^"]*"|[^\s,]+)""",
    re.VERBOSE | re.ASCII,
)
_MOST_DIGITS = 15


def parse(
    text: str, part: str, columns: int, named: Callable[[str], np.ndarray] | None = None
) -> Integer[np.ndarray, " site"]:
    """The listed sites, from 0. `named` gives the sites of a named set, if names are allowed."""
    pieces = []
    for item in _ITEM.finditer(re.sub("[\u2010-\u2015\u2212]", "-", text).replace("\xa0", " ")):
        if item["name"] and named:
            pieces.append(named(item["name"]))
            continue
        numbers = item["first"], item["last"] or item["first"], item["step"] or "1"
        if item["name"] or max(map(len, numbers)) > _MOST_DIGITS:
            raise InputError(
                f"Partition {part!r} has {item[0][:30]!r} where sites should be, as in 1-300\\3."
            )
        first, last, step = (columns if x == "." else int(x) for x in numbers)
        if not item["last"] and item["step"]:
            raise InputError(f"In partition {part!r}, {item[0]!r} has a stride but no last site.")
        check_end(part, max(first, last - (last - first) % max(step, 1)), columns)
        if not 1 <= first <= last or step < 1:
            raise InputError(
                f"The range {item[0]!r} of partition {part!r} is empty. Sites count from 1, upward."
            )
        pieces.append(np.arange(first - 1, last, step))
    if not sum(map(len, pieces)):
        raise InputError(f"Partition {part!r} has no sites.")
    return np.concatenate(pieces)


def write(sites: Integer[np.ndarray, " site"]) -> list[str]:
    """The sites as ranges, with a stride of 2 or 3 if that makes fewer of them."""

    def runs(step: int) -> list[tuple[int, int]]:
        firsts, lasts = (sites[~np.isin(sites + shift, sites)] + 1 for shift in (-step, step))
        ends = (sorted(x.tolist(), key=lambda site: site % step) for x in (firsts, lasts))
        return sorted(zip(*ends, strict=True))

    step, spans = min(((step, runs(step)) for step in (1, 3, 2)), key=lambda pair: len(pair[1]))
    stride = f"\\{step}" if step > 1 else ""
    return [f"{first}-{last}{stride}" if last > first else str(first) for first, last in spans]
