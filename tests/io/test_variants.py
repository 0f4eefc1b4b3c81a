"""MAPLE's format and VCF."""

import gzip
import io
import json

import pytest

import phylojax as pj
from phylojax._cli.main import main

REFERENCE = "ACGTACGTACGT"
MAPLE = """>one
t\t2
n\t5\t3
>same as the reference
>three
-\t1\t2
r\t3
a\t12
"""
HEADER = "##fileformat=VCFv4.2\n#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\ta\tb\tc\n"


def read(text, reference=f">chr\n{REFERENCE}\n"):
    return pj.read_alignment(io.StringIO(text), reference=reference and io.StringIO(reference))


def vcf(*records):
    rows = []
    for record in records:
        contig, position, reference, others, *calls = record.split()
        passed = calls.pop(0) if len(calls) == 4 else "PASS"
        fields = [contig, position, ".", reference, others, ".", passed, ".", "GT:DP"]
        rows.append("\t".join([*fields, *(f"{call}:7" for call in calls)]) + "\n")
    return HEADER + "".join(rows)


@pytest.mark.parametrize(
    ("text", "reference"),
    [
        (f">reference\n{REFERENCE.lower()}\n{MAPLE}", None),
        (f">reference\nACGTAC\nGTACGT\n\n{MAPLE}".replace("\t", " ").replace("\n", "\r\n"), None),
        (MAPLE.rstrip(), f">chr\n{REFERENCE}\n"),
        (f">reference\n{REFERENCE}\n{MAPLE}", f">chr\n{REFERENCE}\n"),
    ],
)
def test_maple_with_its_reference_or_beside_it(text, reference):
    expected = {"one": "ATGTNNNTACGT", "same": REFERENCE, "three": "--RTACGTACGA"}
    assert read(text, reference).to_dict() == expected


def test_maple_with_a_reference_longer_than_the_head_of_a_file():
    data = read(f">reference\n{REFERENCE * 100_000}\n>a\n>b\nt 1199999\n", None)
    assert [row[-3:] for row in data.to_dict().values()] == ["CGT", "CTT"]


def test_vcf_with_substitutions_deletions_and_unknown_calls():
    text = vcf(
        "NC_1 1 AC C 1 0 0",
        "NC_1 3 G A,T 1 2/2 0|1",
        "NC_1 4 TACG T,TATG 1 2 .",
        "NC_1 6 C *,A 1 0 2",
        "NC_1 9 ACG GCA,<DEL> ./. 1 2",
    )
    assert read(text).to_dict() == {"a": "-CAT---TNNNT", "b": "ACTTATGTGCAT", "c": "ACRNNANTNNNT"}


def test_vcf_says_what_it_leaves_out():
    with pytest.warns(pj.InputWarning, match="insertions"):
        data = read(vcf("chr 4 T TGG,C 1 2 0"))
    assert list(data.to_dict().values()) == [REFERENCE, "ACGCACGTACGT", REFERENCE]
    with pytest.warns(pj.InputWarning, match="failed a filter"):
        data = read(vcf("chr 1 A C LowQual 1 0 0"))
    assert [row[0] for row in data.to_dict().values()] == ["N", "A", "A"]


def test_the_contigs_of_a_vcf_follow_one_another():
    data = read(vcf("y 1 G T 1 0 0", "x 2 C T 0 1 0"), ">x\nAC\n>y segment\nGG\n")
    assert data.to_dict() == {"a": "ACTG", "b": "ATGG", "c": "ACGG"}


@pytest.mark.parametrize(
    ("text", "reference", "message"),
    [
        (MAPLE, None, "without its reference"),
        (f">r\nAAAA\n{MAPLE}", f">r\n{REFERENCE}", "differs from the one given"),
        (">r\nACGT\n>a\nn 3 5\n", None, "Line 4 names a site out of order, or not among"),
        (">r\nACGT\n>a\nt 3\nt 2\n", None, "Line 5 names a site out of order"),
        (">r\nACGT\n>a\nt 3\nACGT\n", None, "Line 5 must have a state"),
        (">r\nACGT\n>a\nt 3\n>a\n", None, "Duplicate taxon name 'a'"),
        (">a\nACGT\n>b\nACGA\n", ">r\nACGT", "whole sequences"),
        (vcf("chr 1 A C 1 0 0"), None, "Give its reference genome"),
        (vcf("chr 1 A C 1 0 0"), "ACGT", "must be in FASTA"),
        (
            vcf("chr 2 A C 1 0 0"),
            ">r\nACGT",
            "Line 3: It has REF 'A' at 2, where the reference has 'C'",
        ),
        (vcf("chr 9 A C 1 0 0"), ">r\nACGT", "where the reference has ''"),
        (vcf("chr 1 A C 2 0 0"), ">r\nACGT", "names no allele"),
        (vcf("chr 1 A C 1 0"), ">r\nACGT", "11 columns"),
        (vcf("x 1 A C 1 0 0", "y 1 A C 1 0 0"), ">r\nACGT", "no contig 'y'"),
        (HEADER.replace("\tFORMAT\ta\tb\tc", ""), ">r\nACGT", "a column for each sample"),
    ],
)
def test_faults_are_named(text, reference, message):
    with pytest.raises(pj.InputError, match=message):
        read(text, reference)


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        (["5 . A <NON_REF> . . END=9 GT ./."], "ACGTNNNNNCGT"),
        (["5 . A <*> . . DP=3;END=9 GT 0/0"], REFERENCE),
        (["2 . CGT C . . . GT 1", "4 . TACG T,* . . . GT 2"], "AC--ACGTACGT"),
        (["1 . A C . . . GT 1/0", "1 . A G . . . GT 0/1"], "SCGTACGTACGT"),
        (["1 . A C . . . GT:FT 1:lowDP", "2 . C T . . . GT:FT 1:PASS"], "NTGTACGTACGT"),
    ],
)
def test_blocks_overlaps_and_filters_of_samples(records, expected):
    lines = ["\t".join(["chr", *x.split(), "0", "0"]) for x in records]
    assert read(HEADER + "\n".join(lines)).to_dict()["a"] == expected


def test_sequences_past_the_limit_are_refused_before_they_are_made():
    with pytest.raises(pj.InputError, match="too large"):
        read(f">r\n{'A' * 1_000_000}\n" + "".join(f">s{k}\nt 1\n" for k in range(9000)), None)


def test_a_command_takes_a_compressed_vcf(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = vcf("chr 1 A C 1 0 0", "chr 2 C T 1 1 0")
    (tmp_path / "a.vcf.gz").write_bytes(
        gzip.compress(text[:90].encode()) + gzip.compress(text[90:].encode())
    )
    (tmp_path / "r.fa").write_text(f">chr\n{REFERENCE}\n")
    (tmp_path / "t.nwk").write_text("(a:0.1,b:0.1,c:0.1);")
    assert (
        main(
            ["fit", "a.vcf.gz", "--reference", "r.fa", "--tree", "t.nwk", "--model", "JC", "--json"]
        )
        == 0
    )
    expected = pj.fit(read(text), pj.read_tree("t.nwk"), "JC").log_likelihood
    assert json.loads(capsys.readouterr().out)["log_likelihood"] == pytest.approx(expected)
