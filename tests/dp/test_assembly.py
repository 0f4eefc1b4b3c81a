import io
from collections import Counter, defaultdict

import numpy as np
import pytest
from Bio.Seq import reverse_complement

import phylojax as pj


def dna(rng, size):
    return "".join(rng.choice(list("ACGT"), size))


def tiled(source, step=2, size=100):
    """Reads without errors, of each strand in turn."""
    reads = [source[at : at + size] for at in range(0, len(source) - size + 1, step)]
    return [reverse_complement(read) if k % 2 else read for k, read in enumerate(reads)]


def simulated(rng, source, depth, size=100):
    """With 1% of their bases wrong."""
    starts = rng.integers(0, len(source) - size + 1, depth * len(source) // size)
    codes = np.array(["ACGT".index(x) for x in source])[starts[:, None] + np.arange(size)]
    codes = (codes + (rng.random(codes.shape) < 0.01) * rng.integers(1, 4, codes.shape)) % 4
    reads = [row.tobytes().decode() for row in np.frombuffer(b"ACGT", np.uint8)[codes]]
    return [reverse_complement(read) if rng.random() < 0.5 else read for read in reads]


def copies(rng, size):
    """Two sequences that share so many bases exactly, from position 300."""
    repeat = dna(rng, size)
    return [dna(rng, 299) + base + repeat + base + dna(rng, 299) for base in "AC"]


def plain_table(reads, k):
    before, after = defaultdict(Counter), defaultdict(Counter)
    for read in [*reads, *map(reverse_complement, reads)]:
        for at in range(len(read) - k):
            if "N" not in (word := read[at : at + k + 1]):
                after[word[:-1]][word[-1]] += 1
                before[word[1:]][word[0]] += 1
    return before, after


def plain_walk(contig, table, k, min_depth):
    """To the right, with one k and all the reads. With no errors, any two reads make a fork."""
    sequence, (before, after) = contig, table
    while True:
        kmer = sequence[-k:]
        (base, most), (_, second) = [*after[kmer].most_common(2), ("", 0), ("", 0)][:2]
        if kmer in sequence[:-1]:
            return sequence[len(contig) :], "loop"
        if second >= 2 or any(n >= 2 for x, n in before[kmer].items() if x != sequence[-k - 1]):
            return sequence[len(contig) :], "fork"
        if most - second < min_depth:
            return sequence[len(contig) :], "low depth"
        sequence += base


@pytest.mark.parametrize(("k", "min_depth"), [(17, 1), (21, 2), (33, 2), (40, 3)])
def test_walks_are_those_of_a_plain_dict(k, min_depth):
    rng, contigs, reads = np.random.default_rng(k), [], []
    for case in range(9):
        source = dna(rng, 400)
        if case % 3 == 1:
            source += source[:300]  # a circle
        if case % 3 == 2:
            at = rng.integers(250, 330)
            reads += tiled(source[:at] + dna(rng, 80), 4, 60)
        contigs.append(source[120:200])
        for read in tiled(source, 1, 60):
            if rng.random() < 0.5:
                at = rng.integers(50, 60)
                reads.append(read[:at] + rng.choice([read[at], "N"]) + read[at + 1 :])
    options = {"k": k, "min_k": k, "max_k": k, "min_depth": min_depth, "error_rate": 0}
    found = pj.dp.extend_contigs(contigs, reads, **options)
    table = plain_table(reads, k)
    for name, contig in enumerate(contigs):
        left, left_stop = plain_walk(reverse_complement(contig), table, k, min_depth)
        right, right_stop = plain_walk(contig, table, k, min_depth)
        assert found.sequences[name] == reverse_complement(left) + contig + right
        assert found.added[name] == (len(left), len(right))
        assert found.stops[name] == (left_stop, right_stop)
    assert {"fork", "loop", "low depth"} == {stop for pair in found.stops.values() for stop in pair}


@pytest.mark.parametrize("seed", range(3))
def test_contigs_extended_from_reads_with_errors_match_the_source(seed):
    rng = np.random.default_rng(seed)
    source = dna(rng, 30_000)
    starts = {f"contig{at}": at for at in range(450, 30_000, 1000)}
    contigs = {name: source[at : at + 100] for name, at in starts.items()}
    found = pj.dp.extend_contigs(contigs, simulated(rng, source, 30), max_added=300)
    for name, at in starts.items():
        left, right = found.added[name]
        assert found.sequences[name] == source[at - left : at + 100 + right]
    assert np.mean(np.array(list(found.added.values())) == 300) > 0.9


@pytest.mark.parametrize(("own", "other"), [(30, 30), (10, 150)])
def test_walks_stop_in_a_planted_repeat_even_if_its_other_copy_is_deeper(own, other):
    rng = np.random.default_rng(own)
    pairs = [copies(rng, 200) for _ in range(12)]
    reads = [x for a, b in pairs for x in simulated(rng, a, own) + simulated(rng, b, other)]
    found = pj.dp.extend_contigs([a[150:250] for a, _ in pairs], reads)
    for name, (source, _) in enumerate(pairs):
        assert found.sequences[name] in source[:500]
        assert found.added[name][1] < 50 or found.stops[name][1] == "fork"
    assert np.median([right for _, right in found.added.values()]) > 50


def test_a_contig_that_ends_deep_in_a_repeat_stops_at_its_exit():
    rng = np.random.default_rng(0)
    pairs = [copies(rng, 400) for _ in range(12)]
    reads = [read for pair in pairs for source in pair for read in simulated(rng, source, 30)]
    found = pj.dp.extend_contigs([a[200:600] for a, _ in pairs], reads)
    assert {(found.added[x][1], found.stops[x][1]) for x in range(12)} == {(100, "fork")}


def test_bases_past_a_fork_that_only_later_reads_show_are_taken_back():
    source, other = copies(np.random.default_rng(0), 400)
    reads = tiled(source) + 10 * [other[660:760]]  # these do not reach the contig
    found = pj.dp.extend_contigs([source[200:660]], reads + 30 * [source[620:720]])
    assert (found.added[0][1], found.stops[0][1]) == (40, "fork")


def test_a_longer_k_crosses_a_short_repeat():
    source, other = copies(np.random.default_rng(0), 50)
    contigs, reads = [source[100:200]], tiled(source) + tiled(other)
    assert pj.dp.extend_contigs(contigs, reads).sequences[0] == source[2:-2]
    found = pj.dp.extend_contigs(contigs, reads, max_k=47)
    assert found.sequences[0] == source[2 : 300 + 47]
    assert found.stops[0] == ("low depth", "fork")


def test_a_shorter_k_crosses_a_thin_stretch():
    source = dna(np.random.default_rng(0), 600)
    contigs, reads = [source[100:200]], 2 * (tiled(source[:320]) + tiled(source[300:]))
    found = pj.dp.extend_contigs(contigs, reads)
    assert (found.sequences[0], found.k[0]) == (source, (15, 15))
    found = pj.dp.extend_contigs(contigs, reads, min_k=21)
    assert (found.sequences[0], found.stops[0][1], found.k[0][1]) == (source[:320], "low depth", 21)


@pytest.mark.parametrize("unit", ["A", "ACGGTCATT"])
def test_a_tandem_repeat_stops_the_walk(unit):
    rng = np.random.default_rng(0)
    source = dna(rng, 199) + "C" + (unit * 300)[:300] + dna(rng, 200)
    found = pj.dp.extend_contigs([source[50:150], source[100:400]], tiled(source))
    assert found.sequences[0] in source[: 200 + 79]
    assert (found.stops[0][1], found.stops[1][1], found.added[1][1]) == ("loop", "loop", 0)


def test_a_circle_is_walked_once():
    circle = dna(np.random.default_rng(0), 700)
    found = pj.dp.extend_contigs([circle[:500]], tiled(circle + circle[:100]))
    assert found.sequences[0] == circle[-279:] + circle + circle[:79]
    assert (found.stops[0], found.k[0]) == (("loop", "loop"), (79, 79))


def test_a_minority_is_a_fork_unless_errors_explain_it():
    source = dna(np.random.default_rng(0), 500)
    variant = source[:300] + reverse_complement(source[300]) + source[301:]
    contigs, reads = [source[100:200]], tiled(source, 1) + tiled(variant, 8)
    assert pj.dp.extend_contigs(contigs, reads).sequences[0] == source[:300]
    assert pj.dp.extend_contigs(contigs, reads, error_rate=0.1).sequences[0] == source


def test_odd_contigs_and_reads_get_a_result():
    source = dna(np.random.default_rng(0), 400)
    flawed = source[100:160] + reverse_complement(source[160]) + source[161:200]
    contigs = {
        "empty": "",
        "tiny": source[200:210],
        "short": source[200:220],
        "rna": source[100:200].lower().replace("t", "u"),
        "open": source[100:200] + "N",
        "flawed": flawed,
        "foreign": source[100:200][::-1],
    }
    reads = ["", "ACG", "é?-*" * 30, *(x.lower() for x in 2 * tiled(source))]
    found = pj.dp.extend_contigs(contigs, dict(enumerate(reads)))
    assert found.sequences == contigs | {
        "short": source,
        "rna": source[:100] + contigs["rna"] + source[200:],
        "open": source[:200] + "N",
        "flawed": source[:100] + flawed + source[200:],
    }
    assert found.stops["empty"] == found.stops["tiny"] == ("too short", "too short")
    assert found.stops["foreign"] == ("low depth", "low depth")
    assert pj.dp.extend_contigs(contigs, []).sequences == contigs
    assert pj.dp.extend_contigs([], reads).sequences == {}


def test_very_deep_samples_are_walked_in_several_tables():
    rng = np.random.default_rng(0)
    sources = [dna(rng, 300) for _ in range(6)]
    reads = [read for source in sources for read in 50 * tiled(source)]
    found = pj.dp.extend_contigs([source[100:200] for source in sources], reads, max_added=60)
    assert list(found.sequences.values()) == [source[40:260] for source in sources]


def test_the_result_is_a_table():
    source = dna(np.random.default_rng(0), 400)
    found = pj.dp.extend_contigs({"a": source[20:120]}, 2 * tiled(source), max_added=70)
    found.write_csv(written := io.StringIO())
    assert written.getvalue().replace('"', "").splitlines() == [
        "contig,length,left_added,left_stop,left_k,right_added,right_stop,right_k",
        "a,190,20,low depth,15,70,limit,31",
    ]
    assert found.to_pandas().loc["a", "right_added"] == 70


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"contigs": "ACGT"}, "contigs must be a dict or a list"),
        ({"reads": "reads.fastq"}, "read_sequences"),
        ({"reads": None}, "reads must be a dict or a list"),
        ({"reads": {"r": 3}}, "read 'r' must be text"),
        ({"k": 101}, "from min_k to max_k, here 15 to 79"),
        ({"k": 21.5}, "k must be a whole number"),
        ({"min_depth": 0}, "min_depth"),
        ({"error_rate": float("nan")}, "error_rate"),
        ({"max_added": -1}, "max_added"),
    ],
)
def test_bad_input_is_refused_by_name(given, message):
    with pytest.raises(pj.InputError, match=message):
        pj.dp.extend_contigs(**{"contigs": ["ACGT"], "reads": []} | given)
