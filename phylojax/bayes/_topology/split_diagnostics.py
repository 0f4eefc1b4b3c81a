"""How well the runs agree on the frequencies of splits."""

import numpy as np
from jaxtyping import Float, Integer

from phylojax._trees import splits
from phylojax.bayes._inference.posterior import estimate

_COMMON = 0.1  # a split counts towards the deviation if it is this frequent in some run
_MOST_CHECKED = 200  # splits whose standard errors are found: those with frequencies nearest a half


class SplitRecord:
    """The inner branches of each draw of each run."""

    def __init__(self, tips: int, rooted: bool) -> None:
        self._tips, self._rooted = tips, rooted
        self.numbers: dict[int, int] = {}  # of the sets of tips, in order of appearance
        self._pieces: list[Integer[np.ndarray, "chain _draw inner"]] = []

    def update(self, parents: Integer[np.ndarray, "chain draw branch"]) -> "SplitRecord":
        """With the draws that it has not seen yet."""
        new = parents[:, sum(piece.shape[1] for piece in self._pieces) :]
        found = [
            self.numbers.setdefault(tips, len(self.numbers))
            for row in np.concatenate(new)
            for tips in splits.of_branches(row, range(self._tips), self._rooted)[self._tips :]
        ]
        self._pieces.append(np.array(found, np.int32).reshape(new[:, :, self._tips :].shape))
        return self

    def frequencies(self) -> Float[np.ndarray, "chain split"]:
        draws = np.concatenate(self._pieces, axis=1)
        counts = [np.bincount(own.ravel(), minlength=len(self.numbers)) for own in draws]
        return np.array(counts) / draws.shape[1]

    def deviation(self) -> float | None:
        """The average standard deviation of split frequencies, as MrBayes defines it."""
        shares = self.frequencies()
        common = shares[:, (shares >= _COMMON).any(axis=0)]
        if len(shares) < 2:
            return None
        return float(common.std(axis=0, ddof=1).mean()) if common.size else 0.0

    def error(self) -> float:
        """The greatest Monte Carlo standard error of a frequency."""
        draws, shares = np.concatenate(self._pieces, axis=1), self.frequencies().mean(axis=0)
        nearest = np.argsort(abs(shares - 0.5))[:_MOST_CHECKED]
        uncertain = nearest[abs(shares[nearest] - 0.5) < 0.49]
        each = [estimate((draws == split).any(axis=2), is_chain=True) for split in uncertain]
        return float(np.nanmax([0, *(own.sd / np.sqrt(own.ess) for own in each)]))
