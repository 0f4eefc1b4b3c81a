"""NEXUS commands that exclude sites, delete taxa and order characters, and the choice of sets."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose

import phylojax as pj
from phylojax._data.partitioned_data import as_parts

ROWS = {"a": "ATGGCTAAAGGT", "b": "ATGGCCAAAGGT", "c": "ATGGCTAGAGGA", "d x": "ATGACTAGAGGA"}
TREE = pj.parse_newick("((a:0.1,b:0.2):0.1,c:0.3,d_x:0.15);")
SETS = "begin sets; charset gene = 1-9; charset odd = 1-9\\2; charset even = 2-9\\2; "
SETS += "charset rest = 10-12; end;"


def nexus(blocks, rows=ROWS, datatype="dna", remark=""):
    matrix = "\n".join(f"'{name}' {row}" for name, row in rows.items())
    return (
        f"#NEXUS\n{remark}\nbegin data; dimensions ntax=4 nchar={len(rows['a'])};\n"
        f"format datatype={datatype}; matrix\n{matrix}\n;\nend;\n{blocks}"
    )


def read(*arguments, **keywords):
    return pj.read_alignment(io.StringIO(nexus(*arguments, **keywords)))


def analysed(alignment, partitions=None):
    with pytest.warns(pj.InputWarning, match="As the NEXUS file asks"):
        return as_parts(alignment, partitions)


@pytest.mark.parametrize(
    "blocks",
    [
        "begin mrbayes; exclude 2 10-.; end;",
        "begin mrbayes; charset x = 10-12; charset y = x 2; excl y 5; include 5; end;",
        "begin assumptions; exset other = 1; exset * unaligned = 2 10-12; end;",
        "begin assumptions; EXSET * x (VECTOR) = 010000000111; end;",
        "begin assumptions; exset x = 2 10-12; end; begin paup; assume exset=x; end;",
        "begin paup; exclude 1; include 1 3-9 / only; hsearch; include all; end;",
        "begin paup; exclude 2 10-12; boot nreps=10; include all; end;",
        "begin paup; exclude 2 10-12; lscores 1; exclude 3; end;",
        "begin assumptions; wtset * w = 1: 1 3-9, 0: 2 10-12; end;",
        "begin paup; weights 0: 2 10-12; end;",
        "begin assumptions; wtset * a = 0: 1; wtset * b vector = 101111111000; end;",
    ],
)
def test_excluded_sites_are_read_but_not_analysed(blocks):
    alignment = read(blocks)
    assert alignment.to_dict() == ROWS
    assert analysed(alignment).positions.tolist() == [0, 2, 3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize("taxa", ["2 'd x'", "B d_x", "all; restore a c", "gone"])
def test_deleted_taxa_are_not_analysed(taxa):
    alignment = read(f"begin mrbayes; taxset gone = 2 4; delete {taxa}; end;")
    assert analysed(alignment).alignments[0].names == ("a", "c")


@pytest.mark.filterwarnings("ignore:As the NEXUS file asks")
def test_the_likelihood_is_that_of_the_rest_on_a_tree_with_or_without_the_deleted():
    alignment, kept = read("begin paup; exclude 10-12; delete b; end;"), ["a", "c", "d x"]
    rest, pruned = pj.Alignment(ROWS).select(kept, slice(9)), TREE.select(kept)
    for tree in TREE, pruned:
        found = pj.log_likelihood(alignment, tree, "F81")
        assert_allclose(found, pj.log_likelihood(rest, pruned, "F81"), rtol=1e-12)


@pytest.mark.parametrize(
    "blocks",
    [
        "begin mrbayes; ctype ordered: 1-2; ctype unordered: 2; end;",
        "begin assumptions; typeset * mine = unord: 2, ord: 1; end;",
        "begin assumptions; options deftype=ord; typeset * mine = unord: 2; end;",
    ],
)
def test_ordered_characters_change_by_steps(blocks):
    rows = {"a": "00", "b": "22", "c": "22", "d x": "11"}
    with pytest.warns(pj.InputWarning, match="orders the states of site 1"):
        likelihood = pj.Likelihood(read(blocks, rows, "standard"), TREE)
    plain = pj.Likelihood(pj.Alignment(rows), TREE)
    expected = [plain.sites(pj.Mk(3, ordered=x), TREE.lengths)[0] for x in (True, False)]
    assert_allclose(likelihood.sites(pj.Mk(3), TREE.lengths), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("exclude uninf", "Line 12: There is no charset 'uninf'"),
        ("weights 2: 1", "Site 1 has the weight 2"),
        ("delete e", "no taxon 'e'"),
        ("ctype irreversible: 2", "Site 2 has the type 'irreversible'"),
    ],
)
def test_a_command_that_cannot_be_followed_stops_analyses_but_not_reading(command, message):
    rows = dict(zip(ROWS, ["00", "12", "22", "11"], strict=True))
    alignment = read(f"\nbegin paup; {command}; end;", rows, "standard")
    with pytest.raises(pj.InputError, match=message):
        pj.fit(alignment, TREE)


def test_exclusions_survive_editing_and_writing():
    alignment = read("begin mrbayes; exclude 4-6; delete b; end;")
    edited = alignment.select(sites=slice(3, 12)).rename({"b": "gone"})
    whole, _ = pj.concatenate({"first": edited.translate(), "second": edited.translate()})
    pj.write_alignment(whole, file := io.StringIO(), format="nexus")
    parts = analysed(pj.read_alignment(io.StringIO(file.getvalue())))
    assert parts.positions.tolist() == [1, 2, 4, 5]
    assert parts.alignments[0].to_dict() == {"a": "KGKG", "c": "RGRG", "d x": "RGRG"}


def test_a_partition_file_excludes_sites_too_and_an_emptied_part_is_dropped():
    text = "begin mrbayes; charset x = 1-6; charset y = 7-9; exclude 1 7-12; end;"
    parts = analysed(pj.Alignment(ROWS), pj.read_partitions(io.StringIO(text), 12))
    assert (parts.names, parts.positions.tolist()) == (("x",), [1, 2, 3, 4, 5])


def test_the_user_chooses_among_sets_that_overlap():
    with pytest.raises(pj.InputError, match=r"'gene' and 'odd' overlap.*--charsets"):
        pj.read_partitions(io.StringIO(SETS), 12)
    parts = pj.read_partitions(io.StringIO(SETS), 12, charsets=["odd", "Even", "rest"])
    assert np.array_equal(parts["even"].sites, [1, 3, 5, 7])
    schemes = "begin mrbayes; partition one = 1: 1-12; partition two = 2: gene, rest; end;"
    assert list(pj.read_partitions(io.StringIO(SETS + schemes), 12, charsets="two")) == [
        "gene",
        "rest",
    ]
    with pytest.raises(pj.InputError, match="Did you mean 'gene'"):
        pj.read_partitions(io.StringIO(SETS), 12, charsets=["genes"])


@pytest.mark.parametrize("remark", ["Written by Bob's script, 2019", "# two\n# lines", "Note"])
def test_a_remark_before_the_first_block_is_passed_over(remark):
    assert read("", remark=remark).to_dict() == ROWS


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:As the NEXUS file asks")
def test_placement_leaves_out_the_excluded_sites_of_queries_too():
    alignment, query = read("begin paup; exclude 1-3; delete b; end;"), ROWS["b"]
    tree, options = TREE.select(["a", "c", "d x"]), {"aligned": True, "fix_lengths": True}
    found = pj.place(alignment, tree, {"b": "CCC" + query[3:]}, "JC", **options)
    rest = pj.Alignment(ROWS).select(tree.names, slice(3, 12))
    assert_allclose(
        found.best["b"], pj.place(rest, tree, {"b": query[3:]}, "JC", **options).best["b"]
    )


def test_eliminated_sites_are_not_analysed():
    text = nexus("begin paup; weights 1: all; end;").replace("matrix", "eliminate 2 10-12; matrix")
    alignment = pj.read_alignment(io.StringIO(text))
    assert analysed(alignment).positions.tolist() == [0, 2, 3, 4, 5, 6, 7, 8]
