import io

import numpy as np
import pytest

import phylojax as pj

A, B, C = "ACGTACGTACGT", "ACGTTCGTAC-T", "ACCTACGAACGT"
ROWS = {"Alca": A, "Uria": B, "Cepphus": C}


def read(text, *options):
    return pj.read_alignment(io.StringIO(text), *options)


def nexus(settings, matrix, size="ntax=3 nchar=12", before=""):
    block = "characters" if before else "data"
    return (
        f"#NEXUS\n{before}begin {block};dimensions {size};format {settings};matrix\n{matrix};end;"
    )


TAXA = "begin taxa; dimensions ntax=3; taxlabels Alca Uria Cepphus; end;"
TWO_TAXA = TAXA.replace("taxa;", "taxa; title Birds;") + TAXA.replace("Alca", "Other")
PLAIN = "".join(f"{name} {row}\n" for name, row in ROWS.items())
FIRST = "".join(f"{name} {row[:6]}\n" for name, row in ROWS.items())
SECOND = "".join(f"{name} {row[6:]}\n" for name, row in ROWS.items())
UNNAMED = "".join(f"{row[6:]}\n" for row in ROWS.values())
COLUMNS = "".join(f"site{k} {''.join(x)}\n" for k, x in enumerate(zip(A, B, C, strict=True)))


@pytest.mark.parametrize(
    "text",
    [
        f"3 12\n{FIRST}\n{SECOND}",
        f"3 12 I\nAlca\nUria\nCepphus\n1\n{A[:6]}\n{B[:6]}\n{C[:6]}\n7\n{UNNAMED}",
        "3 12\n" + "".join(f"{k}\n{x[:6]}   6\n{x[6:]}   12\n" for k, x in ROWS.items()),
        f"3 12 G\nG 2\n111111\n222222\n{PLAIN}",
        f"3 12 G\nG 2 6 6\n{PLAIN}\n-------\nA cat gene\n3 12 G\nG 2 3 9",
        nexus("datatype=dna", PLAIN.replace("\n", " ")),
        nexus("datatype=dna", FIRST + SECOND),
        nexus("datatype=dna", FIRST + UNNAMED),
        nexus("datatype=dna interleave=yes", FIRST.replace("a A", "a [two\nlines] A") + SECOND),
        nexus("datatype=dna nolabels", f"{A}\n{B}\n{C}", "nchar=12", TAXA),
        nexus("datatype=dna", f"1 {A}\n2 {B}\n3 {C}", "nchar=12", TAXA),
        nexus("datatype=dna transpose", COLUMNS, "nchar=12", TAXA),
        nexus('datatype=dna equate="z=A" gap=.', PLAIN.replace(" A", " z").replace("-", ".")),
        nexus("datatype=dna", PLAIN).replace(";end;", "end;"),
        f"MUSCLE (3.8) multiple sequence alignment\n\n{FIRST}     ** *\n\n{SECOND}",
        f"{PLAIN}        ** *",
        nexus("nolabels", f"{A}\n{B}\n{C}", "nchar=12; link taxa=birds", TWO_TAXA),
        f"Some aligner 2.0\n\n{FIRST}        ** *\n\n{SECOND}",
        f"# a remark\n  >Alca x>y\n{A}\n;another\n>Uria\n{B}\n\ufeff>Cepphus\n{C}",
    ],
)
def test_other_forms_of_one_alignment(text):
    assert list(read(text).to_dict().items()) == list(ROWS.items())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"4 12\n{PLAIN}", "promises 4 sequences, but there are 3"),
        (f"2 12\n{FIRST}\n{UNNAMED}", "promises 2 sequences, but there are 3"),
        (f"4 12\n{FIRST}\n{UNNAMED}", "promises 4 sequences, but there are 3"),
        (f"3 6\n{FIRST}\n{UNNAMED}", "more data follow on line 6"),
        (f"3 12\n{PLAIN}Alle ACGTACGTA", "more data follow on line 5"),
        (f"2 7\nAlca {A}\nUria {B}", "'Alca'.*has 12 sites"),
        ("2 12\na  MKLVEEFGHIK-\nb  MKLVEEFGHIK-\n(c  mklveefghik*", "but there are 3"),
        (f"3 12\n{PLAIN}3 12\n{PLAIN.lower().replace('-', 'e')}", "2 alignments"),
        ("2 12\nHomo_sapiens MKVLAAGIWE\nPan_paniscus MKVLAAGIWE", "'Homo_sapiens'.*has 10"),
        ("2 10\nHuman     0101010101 0101\nChimp     0101010111 0111", "'Human'.*has 14"),
        ("2 3\nt1 0011001011\nt2 0011001110", "'t1'.*has 10"),
        (nexus("interleave", "A AC\nB AC\nA TT\nB TT", "ntax=2 nchar=5"), "'A'.*4 characters"),
        (nexus('symbols="01"', "a 01\nb 0O", "ntax=2 nchar=2"), "'b'.*'O'"),
        (f"3 11\n{PLAIN}", "'Alca'.*has 12 sites.*of 11"),
        (f"3 12\n{PLAIN.replace(B, B + 'TAA')}", "'Uria'.*has 15 sites"),
        (f"3 12\n{PLAIN.replace(B, B[2:])}", "'Uria'.*has 10 sites"),
        (f"3 12\n{FIRST}{UNNAMED.replace('-', '')}", "'Uria'.*has 11 sites"),
        (f"3 12\n{PLAIN.replace('-', '%')}", "line 3.*'%' in 'Uria'"),
        (f"3 12\n{PLAIN.replace('Uria', 'Alca')}", "Duplicate taxon name 'Alca'"),
        (f"3 12\n{PLAIN.replace('a AC', 'a A.')}", "first sequence, 'Alca'"),
        (f"3 12\n{PLAIN}3 12\n{PLAIN}", "2 alignments"),
        (f"3 12 P\n{PLAIN}1 2 3", "option P"),
        (nexus("datatype=dna", PLAIN, "ntax=4 nchar=12"), "3 rows, but ntax is 4"),
        (nexus("datatype=dna", PLAIN.replace(B, B + "A")), "'Uria'.*13 characters"),
        (nexus("interleave", FIRST + SECOND.replace("Uria", "Uira")), "'Uria'.*6 characters"),
        (nexus("interleave", (FIRST + SECOND).replace("Uria", "Alca")), "Duplicate.*'Alca'"),
        (nexus("datatype=dna", PLAIN.replace("-", "{AE}")), "{AE} in 'Uria' at site 11"),
        (nexus("datatype=continuous", PLAIN), "'continuous' is not supported"),
        (nexus("datatype=standard tokens", PLAIN), "TOKENS"),
        (nexus('respectcase symbols="aA"', PLAIN), "RESPECTCASE"),
        (nexus("datatype=mixed(dna:1-6)", PLAIN), "site 7"),
        (nexus("datatype=dna", "[" + PLAIN), "never closed"),
        (f"CLUSTAL\n\n{FIRST}\n{SECOND.replace('Uria', 'Uira')}", "'Uria' has length 6"),
        (f"CLUSTAL\n\n{PLAIN.replace('Cepphus', 'Alca')}", "Duplicate"),
        (f"# STOCKHOLM 1.0\n{PLAIN.replace('Cepphus', 'Uria')}//", "Duplicate"),
        ("@read\nACGT\n+\nIIII\n", "FASTQ"),
        (">P1;a\nname\nACGT*\n", "PIR"),
        ("#mega\n!Title x;", "MEGA"),
        ('<?xml version="1.0"?>', "XML"),
        ("2 1\n(a,b);", "a tree"),
    ],
)
def test_faults_and_other_formats_are_refused_by_name(text, message):
    with pytest.raises(pj.InputError, match=message):
        read(text)


def test_what_paml_passes_over_is_left_out_with_a_warning():
    with pytest.warns(pj.InputWarning, match="left out of 'Uria'"):
        rows = read("3 12\n" + PLAIN.replace(" ", "\n").replace(B, B + "TAA")).to_dict()
    assert rows == ROWS
    with pytest.warns(pj.InputWarning, match="left out: 'Cepphus'"):
        assert read(f"2 12\n{PLAIN}// end of file").names == ("Alca", "Uria")


def test_stockholm_without_its_last_line_is_refused():
    with pytest.raises(pj.InputError, match="cut short"):
        read(f"# STOCKHOLM 1.0\n{FIRST}")


@pytest.mark.parametrize(
    "text", [f"3 12\n{PLAIN}", nexus("datatype=dna", PLAIN), f"# STOCKHOLM 1.0\n{PLAIN}//\n"]
)
def test_a_file_may_hold_several_alignments(text):
    found = pj.read_alignments(io.StringIO(text + text.replace("-", "N")))
    assert [x.to_dict()["Uria"] for x in found] == [B, B.replace("-", "N")]


def test_the_datatype_gives_the_alphabet_unless_one_is_asked_for():
    text = nexus("datatype=protein", PLAIN)
    assert [read(text).alphabet.name, read(text, "codon").alphabet.name] == ["protein", "codon"]
    text = nexus('datatype=standard symbols="0 1 2 3 4 5"', "a 012\nb 001", "ntax=2 nchar=3")
    assert read(text).alphabet.states == ("0", "1", "2")


def test_a_polymorphic_cell_has_the_sum_of_the_likelihoods_of_its_states():
    tree, model = pj.parse_newick("(a:0.1,b:0.2,c:0.3);"), pj.Mk(3)

    def chance(cell):
        text = nexus("datatype=standard matchchar=.", f"a {cell}\nb .\nc 2", "ntax=3 nchar=1")
        return read(text.replace("b .", "b 1")), read(text)

    either, one, other = (pj.log_likelihood(chance(x)[0], tree, model) for x in ("(0 2)", 0, 2))
    assert either == pytest.approx(np.logaddexp(one, other), rel=1e-12)
    assert chance("(0 2)")[1].to_dict() == {"a": "{02}", "b": "{02}", "c": "2"}


def test_mixed_data_are_a_part_for_each_kind():
    settings = "datatype=mixed(Standard:1-2,DNA:3-4,Protein:5-5, dna:6) missing=N"
    text = nexus(settings, "a 0{01}A{AG}AC\nb 12ANCC\nc 11AGAT", "ntax=3 nchar=6")
    mixed, tree = read(text), pj.parse_newick("(a:0.1,b:0.2,c:0.3);")
    parts = pj.read_partitions(io.StringIO(text), 6)
    assert mixed.to_dict()["a"] == "0{01}ARAC"
    assert {k: (x.alphabet.name, x.to_dict()["b"]) for k, x in mixed.split(parts).items()} == {
        "morphology": ("morphology", "12"),
        "dna": ("dna", "A?C"),
        "protein": ("protein", "C"),
    }
    models = {"morphology": pj.Mk(3), "dna": pj.JC(), "protein": pj.Empirical("LG")}
    each = [pj.log_likelihood(x, tree, models[k]) for k, x in mixed.split(parts).items()]
    assert pj.log_likelihood(mixed, tree, models) == pytest.approx(float(sum(each)), rel=1e-12)


@pytest.mark.parametrize(("usual", "name"), [("ACGT", "dna"), ("01", "morphology")])
def test_a_rare_symbol_in_a_large_alignment_is_seen(usual, name):
    rows = {f"t{k}": usual * 20_000 for k in range(10)}
    rows["t7"] = rows["t7"][:333] + "R" + rows["t7"][334:]
    alignment = pj.Alignment(rows)
    assert (alignment.alphabet.name, alignment.to_dict()) == (name, rows)
