"""IQ-TREE's `.sitefreq` file: on each line, the number of a site and then its frequencies."""

import numpy as np
from jaxtyping import Float

from phylojax._models.mixtures import BySite
from phylojax._models.model import Model, as_model
from phylojax._models.protein_files import as_profile, as_text
from phylojax._models.protein_mixtures import profiles_of
from phylojax._util import files
from phylojax._util.errors import InputError


def read_site_frequencies(source: files.Source) -> Float[np.ndarray, "site state"]:
    """Read the frequencies of each site, as IQ-TREE's `-ft` writes them. `pmsf` takes the result.

    Args:
        source: A path or an open file. Each line has the number of a site, from 1, and then its
            frequencies, with spaces between. No site may be left out.
    """
    profiles: dict[int, np.ndarray] = {}
    with files.opened(source) as text:
        lines = enumerate(map(str.split, text.whole().splitlines()), 1)
        rows = [(number, words) for number, words in lines if words]
        for number, (site, *words) in rows:
            if not (site.isdecimal() and len(site) < 10 and int(site) and words):
                raise InputError(
                    f"Line {number} must have the number of one site, from 1, and then its "
                    f"frequencies, with spaces between. It starts with {site!r:.40}."
                )
            if int(site) in profiles:
                raise InputError(f"Line {number} repeats site {site}.")
            profiles[int(site)] = as_profile(words, f"Line {number}", len(rows[0][1]) - 1)
        sites = range(1, max(len(profiles), 1) + 1)
        if missing := next((site for site in sites if site not in profiles), None):
            raise InputError(f"It has no frequencies for site {missing}. Each site needs a line.")
    return np.array([profiles[site] for site in sites])


def write_site_frequencies(
    model: Model, destination: files.Destination, *, overwrite: bool = False
) -> None:
    """Write the frequencies of each site, as IQ-TREE's `-fs` reads them.

    Args:
        model: A `BySite` model, such as `pmsf` returns.
        destination: A path or an open file.
        overwrite: Replace the file if it exists.
    """
    if not isinstance(as_model(model).substitution, BySite):
        raise InputError("This model has no frequencies for each site. pmsf gives one that has.")
    rows = enumerate(np.asarray(profiles_of(model)), 1)
    files.write((f"{site} {as_text(row)}\n" for site, row in rows), destination, overwrite)
