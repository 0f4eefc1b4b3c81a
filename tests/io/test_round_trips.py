"""Seeded properties: what is written is read back, or else refused."""

import io
import pickle

import numpy as np
import pytest

import phylojax as pj
from phylojax._util import files

from support.problems import random_tree

FORMATS = ["fasta", "phylip", "phylip-strict", "paml", "nexus", "clustal", "stockholm"]
LAYOUTS = [(x, False) for x in FORMATS] + [(x, True) for x in FORMATS[1:5]]
PIECES = [
    *"abACGT019_.-|/'\"()[]{},;:=#$>*\\&% \t\n",
    "é",
    "北",
    "ж",
    "🦠",
    "end",
    "//",
    "  ",
    "#1",
]
SYMBOLS = {"dna": "ACGTACGTURYN-?", "protein": "ARNDLEFPQWX*-?", "morphology": "0123-?"}


def names(rng, count, pieces):
    found = {"".join(rng.choice(pieces, rng.integers(1, 7))) for _ in range(5 * count + 20)}
    return [str(x) for x in rng.permutation(sorted(x for x in found if x.strip()))[:count]]


def alignment_of(rng, pieces):
    kind, sites = str(rng.choice(list(SYMBOLS))), rng.choice([1, 3, 10, 20, 59, 60, 61, 120, 200])
    rows = names(rng, rng.integers(1, 6), pieces)
    return pj.Alignment({x: "".join(rng.choice([*SYMBOLS[kind]], sites)) for x in rows}, kind)


def written(write, thing, **options):
    write(thing, stream := io.StringIO(), **options)
    return io.StringIO(stream.getvalue())


@pytest.mark.parametrize(("format", "interleave"), LAYOUTS)
@pytest.mark.parametrize("pieces", [[*"abcXY19_.|é北"], PIECES], ids=["plain", "odd"])
def test_an_alignment_is_read_back_or_refused(format, interleave, pieces):
    rng, kept = np.random.default_rng(1), 0
    for _ in range(400):
        alignment = alignment_of(rng, pieces)
        try:
            file = written(pj.write_alignment, alignment, format=format, interleave=interleave)
        except pj.InputError as error:
            assert format != "nexus" or "\\n" in str(error)  # noqa: PT017
            continue
        rows = pj.read_alignment(file, alignment.alphabet.name).to_dict()
        assert list(rows.items()) == list(alignment.to_dict().items())
        kept += 1
    assert kept > (100 if pieces is PIECES else 380)


@pytest.mark.parametrize(
    ("format", "name"),
    [
        ("fasta", "Uria aalge"),
        ("phylip", "Uria aalge"),
        ("phylip-strict", "Uria_aalge_north"),
        ("paml", "Uria  aalge"),
        ("clustal", "Uria aalge"),
        ("stockholm", "#Uria"),
        ("nexus", "Uria\raalge"),
    ],
)
def test_a_name_that_a_format_cannot_hold_is_named_and_nothing_is_written(tmp_path, format, name):
    with pytest.raises(pj.InputError, match=r"cannot hold the name '#?Uria"):
        pj.write_alignment(pj.Alignment({name: "AC", "b": "AC"}), tmp_path / "x", format=format)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("interleave", [False, True])
@pytest.mark.parametrize(
    "alignment",
    [
        pj.Alignment({"a": "0{01}2?" * 20, "b": "(1,2)1-0" * 20}),
        pj.Alignment({"a": "L{AG}(ND)E", "b": "LLLL"}, "protein"),
        pj.Alignment({"a": "FW", "b": "M?"}, pj.Alphabet("FMT", {"W": "FM"})),
        pj.Alignment({"a": "0011", "b": "01??"}, pj.Alphabet(["00", "01", "11"])),
        pj.concatenate(
            {
                "x": pj.Alignment({"a": "0{12}", "b": "10"}),
                "y": pj.Alignment({"a": "ACR", "b": "A-T"}),
                "z": pj.Alignment({"a": "AC", "b": "AA"}, "protein"),
            }
        )[0],
    ],
    ids=["morphology", "protein", "custom", "pairs", "mixed"],
)
def test_nexus_keeps_the_meaning_of_every_cell(alignment, interleave):
    file = written(pj.write_alignment, alignment, format="nexus", interleave=interleave)
    again = pj.read_alignment(file)
    assert (again.alphabet.states, again._kinds) == (alignment.alphabet.states, alignment._kinds)
    assert (
        again.alphabet.allowed[again.codes] == alignment.alphabet.allowed[alignment.codes]
    ).all()


def described(tree):
    lengths, notes = [*map(repr, tree.lengths.tolist()), ""], tree.annotations
    rows = zip(lengths, notes, tree.labels, [*tree.marks, 0], strict=True)
    return tree.rooted, {frozenset(tree.clade(node)): row for node, row in enumerate(rows)}


@pytest.mark.parametrize("format", ["newick", "nexus"])
def test_trees_are_read_back_with_their_names_marks_and_annotations(format):
    rng = np.random.default_rng(2)
    for _ in range(300):
        tips = names(rng, rng.integers(2, 9), [x for x in PIECES if x != "\n"])
        trees = []
        for _ in range(rng.integers(1, 3)):
            shape = random_tree(rng, len(tips), polytomies=True)
            lengths = np.where(rng.random(len(shape.parents)) < 0.2, np.nan, shape.lengths)
            tree = pj.Tree(tips, shape.parents, lengths, rooted=bool(rng.integers(2)))
            count = len(lengths)
            values = {"r": rng.random(count), "hpd": rng.random((count + 1, 2))}
            values["where"] = rng.choice(["North, outer", "it's; {x}", None], count)
            tree = tree.with_annotations(values) if rng.integers(2) else tree
            trees.append(tree.with_marks(rng.integers(2, size=count) * rng.integers(2)))
        again = pj.read_trees(written(pj.write_trees, trees, format=format))
        assert list(map(described, again)) == list(map(described, trees))


@pytest.mark.parametrize("format", ["raxml", "nexus"])
def test_partitions_are_read_back(format):
    rng = np.random.default_rng(3)
    for _ in range(100):
        owners = np.concatenate([np.arange(30) % 3, rng.integers(4, size=9), np.full(20, 3)])
        labels = names(rng, 4, [*"ab1_.-'" + " ,:;(" * (format == "nexus")])
        models = rng.choice(["GTR{1,2,1,1,2}+G4", "HKY+I"], 4).tolist()
        parts = {x: pj.Part(np.flatnonzero(owners == k), models[k]) for k, x in enumerate(labels)}
        again = pj.read_partitions(written(pj.write_partitions, parts, format=format), 59)
        assert [(k, x.model, x.sites.tolist()) for k, x in again.items()] == [
            (k, x.model, x.sites.tolist()) for k, x in parts.items()
        ]


@pytest.mark.parametrize(
    ("name", "start"),
    [("a.phy", "2 2"), ("a.NEX.gz", "#NEXUS"), ("a.aln", "CLUSTAL"), ("a.sto", "# ST"), ("a", ">")],
)
def test_the_ending_of_a_name_chooses_the_format(tmp_path, name, start):
    pj.write_alignment(pj.Alignment({"a": "AC", "b": "AC"}), tmp_path / name)
    assert files.read(tmp_path / name).startswith(start)


def test_a_write_that_fails_halfway_leaves_the_old_file(tmp_path):
    path, tree = tmp_path / "trees.nex", pj.parse_newick("(a,b);")
    path.write_text("old")
    with pytest.raises(pj.InputError, match="Tree 2 has taxa that the first lacks: 'c'"):
        pj.write_trees([tree, pj.parse_newick("(a,c);")], path, overwrite=True)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


def test_a_file_that_appears_during_a_write_is_not_replaced(tmp_path):
    def trees():
        yield pj.parse_newick("(a,b);")
        (tmp_path / "out").write_text("theirs")

    with pytest.raises(FileExistsError):
        pj.write_trees(trees(), tmp_path / "out")
    assert (tmp_path / "out").read_text() == "theirs"


def test_data_trees_likelihoods_and_errors_can_be_pickled(primates, engine):
    alignment, tree = primates
    tree, model = tree.with_annotations({"x": tree.lengths}), pj.parse_model("HKY{2}+G4", alignment)
    likelihood = pj.Likelihood(alignment, tree, engine=engine)
    with pytest.raises(pj.InputError) as caught:
        pj.Alignment({"a": "AC", "b": "A%"})
    things = alignment, tree, model, likelihood, caught.value
    data, own, same, prepared, error = pickle.loads(pickle.dumps(things))
    assert (data.to_dict(), own.newick()) == (alignment.to_dict(), tree.newick())
    assert prepared(same, own.lengths) == likelihood(model, tree.lengths)
    assert pj.log_likelihood(data, own, same) == pytest.approx(likelihood(model, tree.lengths))
    assert str(error) == str(caught.value)
