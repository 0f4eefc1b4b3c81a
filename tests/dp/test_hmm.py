import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hmmlearn.hmm import CategoricalHMM
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

import phylojax as pj

# Most models have five states and three symbols, so that they share compiled code.
STATES, SYMBOLS, SILENT = tuple("pqrst"), "ABC", (3, 1)
SHORT = ["", "B", "CA", "ABC", "CCAB", "BABA", "AA", "C"]
COINS = {
    "start": {"fair": 0.5, "loaded": 0.5},
    "transitions": {"fair": {"fair": 0.95, "loaded": 0.05}, "loaded": {"fair": 0.1, "loaded": 0.9}},
    "emissions": {"fair": {"H": 0.5, "T": 0.5}, "loaded": {"H": 0.9, "T": 0.1}},
}


def random_hmm(seed, silent=(), ends=False, zeros=0.25, states=STATES):
    random, n = np.random.default_rng(seed), len(states)

    def rows(*shape):
        weights = random.random(shape) * (random.random(shape) >= zeros)
        weights[..., 0] += 0.1
        return weights

    def shares(weights):
        return weights / weights.sum(axis=-1, keepdims=True)

    moves, emissions = rows(n, n + ends), shares(rows(n, 3))
    for k, state in enumerate(silent):
        moves[state, list(silent[: k + 1])], emissions[state] = 0, 0
    moves = shares(moves)
    end = moves[:, n] if ends else None
    return pj.dp.HMM(
        shares(rows(n)), moves[:, :n], emissions, end=end, states=states, symbols=SYMBOLS
    )


def codes(text):
    return np.array([SYMBOLS.index(letter) for letter in text], int)


def emitted(hmm, text):
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(hmm.emissions).T[codes(text)])


def all_paths(hmm, logs):
    """Each possible path, with its log probability."""
    hmm = jax.device_get(hmm)

    def extend(path, site, score):
        if site == len(logs) and hmm.end is None:
            yield path, score
            return
        if site == len(logs) and path and hmm.end[path[-1]] > 0:
            yield path, score + math.log(hmm.end[path[-1]])
        for state, chance in enumerate(hmm.transitions[path[-1]] if path else hmm.start):
            if chance > 0 and not hmm.emissions[state].any():
                yield from extend((*path, state), site, score + math.log(chance))
            elif chance > 0 and site < len(logs) and logs[site, state] > -np.inf:
                gain = math.log(chance) + logs[site, state]
                yield from extend((*path, state), site + 1, score + gain)

    return dict(extend((), 0, 0.0))


def assert_equal_to_brute_force(hmm, all_logs, **given):
    totals, best = hmm.log_likelihood(**given), hmm.viterbi(**given)
    posteriors, emits = hmm.posterior(**given), np.asarray(hmm.emissions).any(axis=1)
    for k, logs in enumerate(all_logs):
        paths = all_paths(hmm, logs)
        total, expected = logsumexp([-np.inf, *paths.values()]), np.zeros(logs.shape)
        for path, score in paths.items():
            expected[range(len(logs)), [x for x in path if emits[x]]] += math.exp(score - total)
        assert_allclose(np.asarray(totals)[k], total, rtol=1e-12, atol=1e-14)
        assert_allclose(posteriors[k], expected, atol=1e-11)
        top = max(paths.values(), default=-np.inf)
        assert_allclose(np.asarray(best.log_probability)[k], top, rtol=1e-12)
        path = tuple(map(STATES.index, best.names[k]))
        if paths:  # two paths can tie
            assert_allclose(paths[path], top, rtol=1e-12)
            assert best.states[k].tolist() == [x for x in path if emits[x]]
        else:
            assert (path, best.states[k].tolist()) == ((), [-1] * len(logs))


@pytest.mark.parametrize("ends", [False, True])
@pytest.mark.parametrize("silent", [(), SILENT])
def test_symbols_equal_brute_force(silent, ends):
    for seed in range(8):
        hmm = random_hmm(seed, silent, ends, zeros=0.25 + 0.35 * (seed % 2))
        assert_equal_to_brute_force(hmm, [emitted(hmm, x) for x in SHORT], sequences=SHORT)


@pytest.mark.parametrize("spread", [1, 3000])
@pytest.mark.parametrize(("silent", "ends"), [((), False), (SILENT, True)])
def test_log_emissions_equal_brute_force_however_far_apart(silent, ends, spread):
    for seed in range(4):
        random = np.random.default_rng(seed)
        logs = [spread * random.normal(size=(len(text), 5)) for text in SHORT]
        logs[3][1, 0] = logs[4][2] = -np.inf
        assert_equal_to_brute_force(random_hmm(seed, silent, ends, 0.5), logs, log_emissions=logs)


@pytest.mark.parametrize("states", [STATES, tuple("abcdefghi")])
def test_results_equal_hmmlearns(states):
    hmm, random = random_hmm(1, states=states, zeros=0), np.random.default_rng(0)
    peer = CategoricalHMM(len(states), n_features=3)
    peer.startprob_, peer.transmat_, peer.emissionprob_ = map(np.array, jax.tree.leaves(hmm))
    rows = [random.integers(3, size=size) for size in random.integers(195, 256, 260)]
    assert_allclose(hmm.log_likelihood(rows), [peer.score(x[:, None]) for x in rows], rtol=1e-12)
    if states == STATES:
        best, posteriors = jax.device_get(hmm.viterbi(rows)), hmm.posterior(rows)
        for k, row in enumerate(rows):
            score = peer.decode(row[:, None])[0]
            assert_allclose(best.log_probability[k], score, rtol=1e-12)
            assert_allclose(posteriors[k], peer.predict_proba(row[:, None]), atol=1e-11)
            ours = best.states[k]  # the same steps in another order can tie, so it is rescored
            steps = peer.transmat_[ours[:-1], ours[1:]], peer.emissionprob_[ours, row]
            rescored = np.log(np.hstack([peer.startprob_[ours[0]], *steps])).sum()
            assert_allclose(rescored, score, rtol=1e-12)


def test_every_form_of_a_sequence_gives_the_same():
    hmm = random_hmm(0, zeros=0)
    expected = logsumexp(list(all_paths(hmm, emitted(hmm, "CCAB")).values()))
    numbers = codes("CCAB")
    forms = "CCAB", list("CCAB"), np.array(list("CCAB")), [2, 2, 0, 1], jnp.asarray(numbers)
    for form in forms:
        assert hmm.log_likelihood(form).shape == ()
        assert_allclose(hmm.log_likelihood(form), expected)
    assert_allclose(hmm.log_likelihood([*forms, "", [], "A"])[:5], expected)
    assert hmm.log_likelihood([]).shape == (0,)
    assert hmm.posterior([]) == hmm.viterbi([]).names == []


def test_symbols_may_be_words_or_any_letters():
    coins = pj.dp.HMM(**COINS)
    start, transitions, emissions = jax.tree.leaves(coins)
    assert (coins.states, coins.symbols) == (("fair", "loaded"), ("H", "T"))
    assert_array_equal(emissions, [[0.5, 0.5], [0.9, 0.1]])
    for symbols, sequence in [(["heads", "tails"], ["tails", "heads"]), ("☺♞", "♞☺")]:
        hmm = pj.dp.HMM(start, transitions, emissions, states=coins.states, symbols=symbols)
        by_hand = 0.25 * (0.95 * 0.5 + 0.05 * 0.9) + 0.05 * (0.1 * 0.5 + 0.9 * 0.9)
        assert_allclose(hmm.log_likelihood(sequence), math.log(by_hand))


def test_padded_arrays_work_under_jit_and_padding_is_ignored():
    hmm, lengths = random_hmm(0, SILENT, True, zeros=0), np.array(list(map(len, SHORT)))
    padded = np.array([np.pad(codes(x), (0, 4 - len(x)), constant_values=99) for x in SHORT])

    @jax.jit
    def run(hmm, padded, lengths):
        methods = hmm.log_likelihood, hmm.viterbi, hmm.posterior
        return [method(padded, lengths=lengths) for method in methods]

    totals, best, posteriors = jax.device_get(run(hmm, padded, lengths))
    assert_allclose(totals, hmm.log_likelihood(SHORT))
    assert best.names == hmm.viterbi(SHORT).names
    assert_array_equal(best.states == -1, padded == 99)
    for found, expected in zip(posteriors, hmm.posterior(SHORT), strict=True):
        assert_allclose(found, np.pad(expected, [(0, 4 - len(expected)), (0, 0)]), atol=1e-14)

    padded[2, 0], lengths[4] = 3, 5
    totals, best, posteriors = jax.device_get(run(hmm, padded, lengths))
    for spoiled in totals, best.log_probability, posteriors.sum(axis=(1, 2)):
        assert np.flatnonzero(np.isnan(spoiled)).tolist() == [2, 4]


def test_a_stack_of_models_can_be_vmapped():
    models = [random_hmm(seed, SILENT, True, zeros=0) for seed in range(2)]
    stack = jax.tree.map(lambda *x: np.stack(x), *models)
    totals, best = jax.jit(jax.vmap(lambda x: (x.log_likelihood("CA"), x.viterbi("CA"))))(stack)
    for k, hmm in enumerate(models):
        assert_allclose(totals[k], hmm.log_likelihood(SHORT)[2])
        assert best.names[k] == hmm.viterbi(SHORT).names[2]
    with pytest.raises(pj.InputError, match=r"jax\.vmap"):
        stack.log_likelihood("CA")


@jax.jit
@jax.grad
def slopes_of(hmm):
    return hmm.log_likelihood(SHORT).sum()


@pytest.mark.parametrize("seed", range(6))
def test_gradients_give_the_expected_counts_despite_zeros_and_impossible_sequences(seed):
    hmm = random_hmm(seed, SILENT, True, zeros=0.5)
    counts = jax.tree.map(np.zeros_like, jax.device_get(hmm))
    for text in SHORT:
        paths = all_paths(hmm, emitted(hmm, text))
        for path, score in paths.items():
            weight = math.exp(score - logsumexp(list(paths.values())))
            counts.start[path[0]] += weight
            counts.end[path[-1]] += weight
            np.add.at(counts.transitions, (list(path[:-1]), list(path[1:])), weight)
            emitting = np.array([x for x in path if x not in SILENT], int)
            np.add.at(counts.emissions, (emitting, codes(text)), weight)
    for value, slope, count in zip(
        *map(jax.tree.leaves, (hmm, slopes_of(hmm), counts)), strict=True
    ):
        assert_allclose(np.asarray(value) * np.asarray(slope), count, atol=1e-12)


def test_a_model_built_from_traced_values_is_differentiable_and_checked():
    @jax.jit
    @jax.value_and_grad
    def score(free):
        stay, leave, back = free
        transitions = {"a": {"a": stay, "b": leave}, "b": {"a": 1 - back, "b": back}}
        hmm = pj.dp.HMM({"a": 1}, transitions, {"a": {"x": 1}})
        return hmm.log_likelihood(log_emissions=np.zeros((3, 2)) - 1)

    value, slopes = score(np.array([0.7, 0.3, 0.0]))
    assert_allclose(value, -3)
    assert_allclose(slopes[:2], [2, 2])  # of 2 log(stay + leave)
    for free in [0.7, 0.4, 0.0], [1.1, -0.1, 0.0], [0.7, 0.3, 0.5]:  # the last is a silent cycle
        value, slopes = score(np.array(free))
        assert np.isnan(value)
        assert np.isnan(slopes[0])


def test_a_path_that_falls_far_behind_is_not_lost():
    """Only `rare` can emit the last letter, and by then it is 10^-30,000 times as likely."""
    hmm = pj.dp.HMM(
        {"common": 0.5, "rare": 0.5},
        {"common": {"common": 1}, "rare": {"rare": 1}},
        {"common": {"A": 1}, "rare": {"A": 0.001, "B": 0.999}},
    )
    text = "A" * 10_000
    expected = math.log(0.5 * 0.999) + 10_000 * math.log(0.001)
    assert_allclose(hmm.log_likelihood(text + "B"), expected, rtol=1e-12)
    assert_allclose(hmm.log_likelihood(text), math.log(0.5))
    assert_allclose(hmm.posterior(text + "B"), np.tile([0, 1], (10_001, 1)), atol=1e-12)


def test_a_long_run_of_silent_states_does_not_underflow():
    names = [f"D{k}" for k in range(6)]
    transitions = {a: {b: 1e-100, "M": 1} for a, b in zip(names, [*names[1:], "N"], strict=True)}
    transitions |= {"M": {"M": 1}, "N": {"N": 1}}
    hmm = pj.dp.HMM({"D0": 1}, transitions, {"M": {"A": 1}, "N": {"C": 1}})
    assert_allclose(hmm.log_likelihood("CC"), -600 * math.log(10))


SILENT_LOOP = {"fair": {"x": 1}, "loaded": {"x": 1}, "x": {"y": 1}, "y": {"x": 0.5, "fair": 0.5}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"start": {"fair": 0.6}}, "start probabilities sum to 0.6"),
        ({"start": {"fair": 1.5, "loaded": -0.5}}, "'loaded' is -0.5"),
        ({"start": {"fair": 1, "loaded": math.nan}}, "'loaded' is nan"),
        ({"start": {"fare": 1}}, "no state 'fare'. Did you mean 'fair'"),
        ({"start": [1]}, "one number for each state"),
        ({"start": {"fair": "all"}}, "must be numeric"),
        ({"transitions": {"fair": [1, 0], "loaded": [0.5, 0.6]}}, "of 'loaded' sum to 1.1"),
        ({"transitions": np.eye(2)}, "Give states="),
        ({"transitions": np.eye(3), "states": ["fair", "loaded"]}, "row for each of the 2"),
        ({"transitions": SILENT_LOOP}, "'x' -> 'y' -> 'x' form a cycle"),
        ({"end": {"loaded": 0.1}}, "transitions and end of 'loaded' sum to 1.1"),
        ({"emissions": {"fair": {"H": 0.4, "T": 0.5}}}, "emissions of 'fair' sum to 0.9"),
        ({"emissions": {"fair": {1: 1.0}}}, "symbol must be text"),
        ({"emissions": {"fair": {"H": 0}}}, "Every state is silent"),
        ({"emissions": np.eye(2)}, "Give symbols="),
        ({"symbols": "HTH"}, "Duplicate symbol 'H'"),
        ({"symbols": "H"}, "emissions of 'fair': There is no symbol 'T'"),
    ],
)
def test_a_bad_model_is_refused_by_name(change, message):
    with pytest.raises(pj.InputError, match=message):
        pj.dp.HMM(**COINS | change)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"sequences": "HTX"}, "no symbol 'X', which is at site 3 "),
        ({"sequences": ["HT", "", "éH"]}, "no symbol 'é', which is at site 1 of sequence 3"),
        ({"sequences": ["H", "h"]}, "no symbol 'h', which is at site 2 .* Did you mean 'H'"),
        ({"sequences": [[0], [1, 256]]}, "no symbol number 256"),
        ({"sequences": np.array([[0, -1]])}, "no symbol number -1"),
        ({"sequences": np.zeros((3, 2))}, "as log_emissions="),
        ({"sequences": {"read": "HT"}}, "must be a string"),
        ({"sequences": np.zeros((2, 3), int), "lengths": [1, 4]}, "from 0 to 3 for each of the 2"),
        ({"sequences": ["HT"], "lengths": [1]}, "padded array"),
        ({"log_emissions": np.zeros((2, 3))}, r"shape \(sites, 2\)"),
        ({"log_emissions": [[0, math.nan]]}, "NaN"),
        ({}, "either"),
    ],
)
def test_bad_sequences_are_refused(given, message):
    with pytest.raises(pj.InputError, match=message):
        pj.dp.HMM(**COINS).log_likelihood(**given)


def test_a_model_without_emissions_asks_for_them():
    with pytest.raises(pj.InputError, match="log_emissions="):
        pj.dp.HMM(COINS["start"], COINS["transitions"]).viterbi("HT")
