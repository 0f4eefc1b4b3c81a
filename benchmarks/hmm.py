"""Time the forward algorithm on a batch of sequences beside hmmlearn's, on one core."""

from collections.abc import Callable

import hmmlearn
import jax
import numpy as np
from common import heading, keep_to_cores, show
from hmmlearn.hmm import CategoricalHMM
from measure import fastest_times

import phylojax as pj

SEQUENCES, SHORTEST, LONGEST, LETTERS = 1000, 100, 500, "ACGT"
HEADINGS = "states", "hmmlearn", "its ms", "strings ms", "arrays ms", "strings", "arrays"


def compare(states: int, arrays: list[np.ndarray], random: np.random.Generator) -> None:
    start = random.dirichlet(np.ones(states))
    transitions = random.dirichlet(np.ones(states), states)
    emissions = random.dirichlet(np.ones(len(LETTERS)), states)
    names = [f"state {k}" for k in range(states)]
    hmm = pj.dp.HMM(start, transitions, emissions, states=names, symbols=LETTERS)
    strings = ["".join(LETTERS[k] for k in codes) for codes in arrays]
    # hmmlearn is given its own form ready made, while phylojax starts from Python lists.
    joined, lengths = np.concatenate(arrays)[:, None], list(map(len, arrays))

    def peer(implementation: str) -> Callable[[], object]:
        model = CategoricalHMM(states, n_features=len(LETTERS), implementation=implementation)
        model.startprob_, model.transmat_, model.emissionprob_ = start, transitions, emissions
        return lambda: model.score(joined, lengths)

    peers = {name: peer(name) for name in ("scaling", "log")}
    calls = {
        "strings": lambda: np.asarray(hmm.log_likelihood(strings)).sum(),
        "arrays": lambda: np.asarray(hmm.log_likelihood(arrays)).sum(),
        **peers,
    }
    values = np.array([call() for call in calls.values()])
    if not np.allclose(values, values[0], rtol=1e-11, atol=0):
        raise RuntimeError(f"{list(calls)} disagree: {values}")
    times = fastest_times(calls)
    faster, ours = min(peers, key=times.__getitem__), ("strings", "arrays")
    show(
        str(states),
        faster,
        *(f"{times[name] * 1e3:.1f}" for name in (faster, *ours)),
        *(f"{times[faster] / times[name]:.1f}x" for name in ours),
    )


def main() -> None:
    keep_to_cores()
    random = np.random.default_rng(0)
    sizes = random.integers(SHORTEST, LONGEST + 1, SEQUENCES)
    arrays = [random.integers(len(LETTERS), size=size) for size in sizes]
    print(
        f"JAX {jax.__version__}, hmmlearn {hmmlearn.__version__}, 1 core; {SEQUENCES} sequences "
        f"of {SHORTEST} to {LONGEST} letters"
    )
    heading(*HEADINGS)
    for states in (2, 4, 8, 16):
        compare(states, arrays, random)


if __name__ == "__main__":
    main()
