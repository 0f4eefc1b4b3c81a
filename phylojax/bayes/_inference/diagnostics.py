"""Convergence, by the rank-normalised split statistics of Vehtari et al. (2021)."""

import numpy as np
from jaxtyping import Float
from numpyro.diagnostics import effective_sample_size, gelman_rubin
from scipy import special, stats

Draws = Float[np.ndarray, "chain draw quantity"]
Each = Float[np.ndarray, " quantity"]
_CELLS_AT_ONCE = 2**21


def diagnose(draws: Draws) -> tuple[Each, Each]:
    """The bulk effective sample size and R-hat. They are NaN for what never changes."""
    ess, r_hat = np.full((2, draws.shape[2]), np.nan)
    half = draws.shape[1] // 2
    varying = np.flatnonzero((draws != draws[:1, :1]).any(axis=(0, 1)) & (half >= 2))
    for some in np.array_split(varying, 1 + draws.size // _CELLS_AT_ONCE):
        if some.size:
            chosen = np.moveaxis(draws, 2, 0)[some]
            split = np.concatenate([chosen[..., :half], chosen[..., -half:]], axis=1).astype(float)
            bulk, size = _normal_scores(split), split[0].size
            folded = _normal_scores(abs(split - np.median(split, axis=(1, 2), keepdims=True)))
            with np.errstate(divide="ignore", invalid="ignore"):
                r_hat[some] = np.fmax(gelman_rubin(bulk), gelman_rubin(folded))
                # The bound of Stan, since short chains may give a negative autocorrelation time.
                ess[some] = 1 / np.maximum(
                    1 / effective_sample_size(bulk), 1 / size / np.log10(size)
                )
    return ess, r_hat


def _normal_scores(x: Float[np.ndarray, "quantity chain draw"]) -> Draws:
    """The normal quantile of each draw's rank. Ties share the mean of their ranks."""
    flat = x.reshape(len(x), -1)
    order, count = flat.argsort(axis=1), flat.shape[1]
    ordered, places = np.take_along_axis(flat, order, axis=1), np.arange(count)
    starts = np.diff(ordered, axis=1, prepend=np.nan) != 0
    first = np.maximum.accumulate(starts * places, axis=1)
    ends = np.where(np.roll(starts, -1, axis=1), places, count)
    last = np.minimum.accumulate(ends[:, ::-1], axis=1)[:, ::-1]
    scores = special.ndtri((np.arange(2 * count) / 2 + 5 / 8) / (count + 1 / 4))
    result = np.empty_like(flat)
    np.put_along_axis(result, order, scores[first + last], axis=1)
    return np.moveaxis(result.reshape(x.shape), 0, 2)


def pareto_k(log_weights: np.ndarray) -> float:
    """The shape of the upper tail of importance weights (Vehtari et al. 2024)."""
    count = int(min(log_weights.size / 5, 3 * np.sqrt(log_weights.size)))
    logs = np.sort(log_weights, axis=None)[-count - 1 :]
    if not np.isfinite(logs).all():
        return np.inf
    excess = np.exp(logs[1:] - logs[-1]) - np.exp(logs[0] - logs[-1])
    if not (middle := np.median(excess)) > 1e-100:  # all are equal, or a few are all there is
        return -np.inf if logs[0] == logs[-1] else np.inf
    return float(stats.genpareto.fit(excess / middle, 0.5, floc=0, scale=1)[0])


def shortest_interval(draws: Float[np.ndarray, "draw quantity"], mass: float) -> tuple[Each, Each]:
    """The highest-density interval, as BEAST's tools give it."""
    ordered, inside = np.sort(draws, axis=0), max(1, round(mass * len(draws))) - 1
    first = (ordered[inside:] - ordered[: len(draws) - inside]).argmin(axis=0)
    columns = np.arange(draws.shape[1])
    return ordered[first, columns], ordered[first + inside, columns]
