import gzip
import io

import numpy as np
import pytest
from Bio import SeqIO
from Bio.Seq import Seq

import phylojax as pj
from phylojax._data.strands import reverse_complement

READS = "@a first\nACGT\n+\nIIII\n@b\nggn\n+\n@+I\n"


def read(text):
    return pj.read_sequences(io.StringIO(text))


def wrapped(text, width):
    return "\n".join(text[k : k + width] for k in range(0, len(text), width))


def random_file(form, width, count):
    rng, entries = np.random.default_rng(width), []
    for k, size in enumerate(rng.integers(0, 200, count)):
        sequence = wrapped("".join(rng.choice(list("ACGTNacgt"), size)), width)
        qualities = wrapped("".join(rng.choice(list("@+>;I#5"), size)), width)
        header = f"read{k} length={size}"
        fastq = f"@{header}\n{sequence}\n+{header * (k % 2)}\n{qualities}\n"
        entries.append(fastq if form == "fastq" else f">{header}\n{sequence}\n")
    return "".join(entries)


@pytest.mark.parametrize("form", ["fasta", "fastq"])
@pytest.mark.parametrize("width", [7, 60, 1000])
def test_sequences_are_those_that_biopython_reads(form, width):
    text = random_file(form, width, 3000)  # several blocks of the reader
    expected = [(x.id, str(x.seq).upper()) for x in SeqIO.parse(io.StringIO(text), form)]
    assert list(read(text).items()) == expected
    assert any(not sequence for _, sequence in expected)


@pytest.mark.parametrize(
    "content",
    [
        READS.encode(),
        READS.rstrip().encode(),
        READS.replace("\n", "\r\n").encode(),
        READS.replace("\n", " \n\n").encode(),
        ("\n\n" + READS).encode("utf-16"),
        ("\ufeff" + READS.replace("@b", "\ufeff@b")).encode(),
        gzip.compress(READS.encode(), mtime=0),
        gzip.compress(b"; notes\n>a first\nAC GT\n\n>b\ngg\nn", mtime=0),
    ],
)
def test_the_content_tells_the_format(content, tmp_path):
    (path := tmp_path / "reads.txt").write_bytes(content)
    assert pj.read_sequences(path) == {"a": "ACGT", "b": "GGN"}
    assert pj.read_sequences(io.BytesIO(content)) == {"a": "ACGT", "b": "GGN"}


@pytest.mark.parametrize("text", [">a\n>b\nA-.\n>c", "@a\n+\n@b\nA-.\n+\nIII\n@c\n\n+\n\n"])
def test_empty_sequences_gaps_and_dots_are_kept(text):
    assert read(text) == {"a": "", "b": "A-.", "c": ""}


@pytest.mark.parametrize(
    ("headers", "names"),
    [
        (["r/1 x", "r/2 x"], ["r/1", "r/2"]),
        (["r 1:N", "r 2:N", "s 1:N"], ["r 1:N", "r 2:N", "s 1:N"]),
        (["r x", "r x", "single", "s", "s"], ["r/1", "r/2", "single", "s/1", "s/2"]),
        (["r", "s", "r", "s"], ["r/1", "s/1", "r/2", "s/2"]),
        (["r x", "r x", "r y", "r y"], ["r x/1", "r x/2", "r y/1", "r y/2"]),
    ],
)
def test_mates_are_all_kept(headers, names):
    found = read("".join(f"@{x}\n{'A' * k}\n+\n{'I' * k}\n" for k, x in enumerate(headers)))
    assert list(found.items()) == [(name, "A" * k) for k, name in enumerate(names)]


def test_interleaved_mates_in_fasta_are_kept():
    assert read(">r\nA\n>r\nC\n>s\nG\n>s\nT") == {"r/1": "A", "r/2": "C", "s/1": "G", "s/2": "T"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (READS + "@c", "'c' on line 9 is cut short"),
        (READS + "@c\nACGT\n", "'c' on line 9 is cut short"),
        (READS + "@c\nACGT\n+\n", "'c' on line 9 has 4 letters, but 0 qualities"),
        (READS.replace("+\nIIII\n", ""), "'a first' on line 1 is cut short"),
        (READS.replace("IIII", "III"), "line 1 has 4 letters, but 3 qualities"),
        (READS.replace("IIII", "IIIII"), "line 1 has 4 letters, but 5 qualities"),
        (READS.replace("IIII", "II"), "Line 6 should start a read.*one quality for each letter"),
        (READS.replace("ACGT", "A" * 13), "line 1 has 13 letters, but 4 qualities"),
        (READS.replace("@b", "@"), "line 5 has no name"),
        (READS * 3, "Duplicate.*'a first', on lines 1 and 9"),
        (">a\nA\n>b\nC\n>a\nG", "Duplicate.*'a', on lines 1 and 5"),
        (" \n", "no sequences"),
        ("ACGT\n", "not FASTA or FASTQ: it starts with 'ACGT'"),
        ("(a,b);", "a tree"),
        ("@HD\tVN:1.6\n", "SAM.*FASTA or FASTQ"),
        ("LOCUS       x", "GenBank"),
        ("#NEXUS\nbegin data;", "NEXUS.*read_alignment"),
        ("2 2\na AC\nb AC\n", "PHYLIP.*read_alignment"),
    ],
)
def test_faults_are_named_with_the_file(text, message, tmp_path):
    (path := tmp_path / "reads.fq").write_text(text)
    with pytest.raises(pj.InputError, match=f"reads.fq: .*{message}"):
        pj.read_sequences(path)


def test_other_readers_say_what_to_do_with_fastq():
    with pytest.raises(pj.InputError, match=r"read_sequences.*phylojax place"):
        pj.read_alignment(io.StringIO("@a\nAC\nGT\n+\nII\nII\n"))
    with pytest.raises(pj.InputError, match="FASTQ, where a tree"):
        pj.read_tree(io.StringIO(READS))


def test_the_reverse_complement_is_biopythons():
    letters = "ACGTURYSWKMBDHVN-?acgturyswkmbdhvn"
    assert reverse_complement(letters) == str(Seq(letters).reverse_complement())
