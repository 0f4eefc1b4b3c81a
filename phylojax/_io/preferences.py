"""Amino-acid preferences at each site, as deep mutational scanning measures them."""

import numpy as np
from jaxtyping import Float

from phylojax._data.alphabets import PROTEIN
from phylojax._io import table
from phylojax._util import files
from phylojax._util.errors import InputError, listing


def read_preferences(source: files.Source) -> Float[np.ndarray, "site 20"]:
    """Read a CSV or TSV table of preferences, as phydms does, for `ExpCM`.

    The result has the sites in order and the amino acids as `ARNDCQEGHILKMFPSTWYV`. Each row sums
    to 1.

    Args:
        source: A path or an open file. It has a column `site`, which numbers the codons from 1, and
            one for each amino acid, headed by its letter. Other columns are ignored.
    """
    with files.opened(source) as content:
        header, *rows = table.parse(content.whole())
        headings = [table.plain_heading(cell).upper() for cell in header.cells]
        wanted = ["SITE", *PROTEIN.states]
        if lacking := [name.capitalize() for name in wanted if headings.count(name) != 1]:
            raise InputError(f"It needs exactly one column for each of {listing(lacking)}.")
        columns = list(map(headings.index, wanted))
        numbers = np.array([[table.number(row, k, 0) for k in columns] for row in rows]).reshape(
            -1, 21
        )
        sites, preferences = numbers[:, 0], numbers[np.argsort(numbers[:, 0]), 1:]
        if absent := sorted(set(range(1, max(len(rows), 1) + 1)) - set(sites)):
            raise InputError(
                f"Its sites must be 1, 2 and so on, each once, but it lacks {absent[0]}."
            )
        if not preferences.all():
            site, acid = np.argwhere(preferences == 0)[0]
            raise InputError(
                f"Site {site + 1} has the preference 0 for {PROTEIN.states[acid]}, which could "
                "then never occur. Raise all preferences to a floor, such as 0.001."
            )
        return preferences / preferences.sum(axis=1, keepdims=True)
