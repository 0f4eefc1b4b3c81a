import base64
import gzip
import io
import itertools
import lzma
import random
import tracemalloc

import pytest

import phylojax as pj
from phylojax._util import files


def peak_of(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


class Endless(io.RawIOBase):
    def __init__(self, start, more):
        self.blocks = itertools.chain([start], itertools.repeat(more))

    def read(self, size):
        return next(self.blocks)


@pytest.mark.parametrize(
    ("read", "start", "more"),
    [(pj.read_alignment, b">a\n", b"ACGT" * 15 + b"\n"), (pj.read_trees, b"(a,b);", b"(a,b);")],
)
def test_gzip_that_expands_without_end_is_refused_in_little_memory(read, start, more):
    source = Endless(gzip.compress(start), gzip.compress(more * (2**22 // len(more))))

    def refuse():
        with pytest.raises(pj.InputError, match="expands more than 250 times"):
            read(source)

    assert peak_of(refuse) < 8 * 2**20


def test_xz_may_expand_further_than_gzip_but_not_without_end(monkeypatch):
    monkeypatch.setattr(files, "_FREE_BYTES", 2**16)
    genome = base64.b64encode(random.Random(0).randbytes(3000))
    assert len(files.read(io.BytesIO(lzma.compress(genome * 1000)))) == 4_000_000
    with pytest.raises(pj.InputError, match="expands more than 2500 times"):
        pj.read_alignment(Endless(lzma.compress(b">a\n"), lzma.compress(b"A" * 2**22)))


@pytest.mark.parametrize("size", ["1000000000 4", "2 1000000000000", "1000000000 1000000000"])
@pytest.mark.parametrize(
    "form",
    [
        "{} {}\na ACGT\nb ACGT\n",
        "#NEXUS begin data; dimensions ntax={} nchar={}; format datatype=mixed(dna:1-.);"
        "matrix\na ACGT\nb ACGT\n;",
    ],
)
def test_nothing_is_set_aside_on_the_word_of_a_header(size, form):
    def refuse():
        with pytest.raises(pj.InputError, match="1000000000"):
            pj.read_alignment(io.StringIO(form.format(*size.split())))

    assert peak_of(refuse) < 2**20


def test_an_endless_stream_is_refused(monkeypatch):
    monkeypatch.setattr(files, "MOST_BYTES", 2**20)
    with pytest.raises(pj.InputError, match="too large"):
        pj.read_alignment(Endless(b">a\n", b"A" * 1000))


def test_a_posterior_is_not_held_in_memory(tmp_path):
    tree = "(" + ",".join(f"t{k}[&rate=0.123456789]:1" for k in range(200)) + ");\n"
    (tmp_path / "trees").write_text(tree * 4000)
    counts = []
    peak = peak_of(lambda: counts.extend(1 for _ in pj.iter_trees(tmp_path / "trees", thin=100)))
    assert (len(counts), peak < len(tree) * 4000 / 8) == (40, True)


def test_a_ladder_far_deeper_than_the_stack_is_read_edited_and_written(tmp_path):
    count = 20_000
    text = "(" * (count - 1) + "t0:1" + "".join(f",t{k}:1):1" for k in range(1, count))
    tree = pj.parse_newick("[" * count + "]" * count + text)
    edited = tree.root_at_midpoint().ladderize().root_at_outgroup("t0").select(tree.names[1:])
    pj.write_tree(edited, tmp_path / "deep.nex")
    assert pj.robinson_foulds(*pj.common_taxa(pj.read_tree(tmp_path / "deep.nex"), tree)) == 0


def test_values_nested_beyond_the_limit_stay_text():
    value = "{" * 5000 + "}" * 5000
    assert pj.parse_newick(f"(a[&x={value}],b);").annotations[0] == {"x": value}


@pytest.mark.filterwarnings("ignore::phylojax.InputWarning")
@pytest.mark.parametrize("filler", [*"([{' \n>1,;=:", "''", "[]", "a ", "a\n", "1 1\n", "x=", "e1"])
@pytest.mark.slow
def test_long_runs_of_one_sign_do_not_hang_a_reader(filler):
    matrix = "#NEXUS begin data; dimensions ntax=2 nchar=4;"
    starts = ["", ">a\n", "2 4\n", "CLUSTAL\n", "# STOCKHOLM\n", f"{matrix} matrix a "]
    starts += [f"{matrix} format ", "(a:1", "(a[&", "#NEXUS begin trees; translate ", "DNA, a = "]
    starts += ["#NEXUS begin trees; tree ", "#NEXUS begin sets; charset ", "name,date\na,"]
    readers = pj.read_alignment, pj.read_tree, pj.read_dates, lambda x: pj.read_partitions(x, 9)
    for start, read in itertools.product(starts, readers):
        try:
            assert read(io.StringIO(start + filler * 30_000 + "!")) is not None
        except pj.InputError as error:
            assert len(str(error)) < 1000, start  # noqa: PT017
