"""Other programs read what we write, and we read their examples."""

import re
import shutil
import subprocess
import warnings
from pathlib import Path

import dendropy
import numpy as np
import pytest
from Bio import AlignIO, Phylo

import phylojax as pj

ODD = {"Homo_sapiens": "it's (a), [b]", "Pan": "北海道 =1", "Gorilla": "a:b;c"}


def run(folder, *command, given=None):
    if not shutil.which(command[0]):
        pytest.skip(f"{command[0]} is not installed")
    done = subprocess.run(command, cwd=folder, input=given, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
    return done.stdout


def iqtree(folder, *arguments):
    run(folder, "iqtree2", *arguments, "-blfix", "-nt", "1", "-pre", "out")
    found = re.search(r"Log-likelihood of the tree: (\S+)", (folder / "out.iqtree").read_text())
    return pytest.approx(float(found[1]), abs=1e-3)


@pytest.mark.parametrize(
    ("format", "interleave"),
    [("fasta", False), ("clustal", False), *((x, k) for x in ("phylip", "nexus") for k in (0, 1))],
)
def test_iqtree_gets_our_likelihood_from_our_files(tmp_path, primates, format, interleave):
    alignment, tree = primates
    pj.write_alignment(alignment, tmp_path / "data", format=format, interleave=interleave)
    pj.write_tree(tree, tmp_path / "tree")
    theirs = iqtree(tmp_path, "-s", "data", "-te", "tree", "-m", "JC")
    assert pj.log_likelihood(alignment, tree, "JC") == theirs
    assert pj.robinson_foulds(pj.read_tree(tmp_path / "out.treefile"), tree) == 0


@pytest.mark.parametrize("format", ["raxml", "nexus"])
def test_iqtree_reads_our_partitions(tmp_path, primates, format):
    alignment, tree = primates
    pj.write_alignment(alignment := alignment.select(sites=range(897)), tmp_path / "data.phy")
    pj.write_tree(tree, tmp_path / "tree")
    models = {"pos12": "JC", "pos3": "K80{4}"}
    parts = {k: pj.Part(x.sites, models[k]) for k, x in pj.codon_positions(897, "12,3").items()}
    pj.write_partitions(parts, tmp_path / "parts", format=format)
    theirs = iqtree(tmp_path, "-s", "data.phy", "-te", "tree", "-q", "parts")
    assert pj.log_likelihood(alignment, tree, models, partitions=parts) == theirs


@pytest.mark.parametrize("interleave", [False, True])
def test_mrbayes_reads_our_mixed_matrix_and_tree_and_we_read_its_trees(
    tmp_path, primates, interleave
):
    alignment, tree = primates
    traits = {x: ["012", "1{01}0", "2?1"][k % 3] for k, x in enumerate(alignment.names)}
    mixed, _ = pj.concatenate({"form": pj.Alignment(traits), "dna": alignment})
    names = {"Pan": "Pan-troglodytes.1"}
    pj.write_alignment(mixed.rename(names), tmp_path / "data.nex", interleave=interleave)
    pj.write_tree(tree := tree.rename(names), tmp_path / "tree.nex")
    commands = (
        "set autoclose=yes nowarn=yes quitonerror=yes usebeagle=no; execute data.nex; "
        "execute tree.nex; mcmcp nruns=1 nchains=1; startvals tau=tree_1 V=tree_1; "
        "mcmc ngen=100 samplefreq=10 filename=data.nex; sumt; quit;"
    )
    script = f"#NEXUS\nbegin mrbayes; {commands} end;\n"
    (tmp_path / "run.nex").write_text(script.replace("; ", ";\n"))
    assert "Error" not in run(tmp_path, "mb", "run.nex", given="")
    sampled = pj.read_trees(tmp_path / "data.nex.t")
    assert (len(sampled), pj.robinson_foulds(sampled[0], tree)) == (11, 0)
    assert sampled[0].lengths.sum() == pytest.approx(float(tree.lengths.sum()), rel=1e-5)
    consensus = pj.read_tree(tmp_path / "data.nex.con.tre")
    assert (consensus.support[12:] >= 0.5).all()
    assert len(consensus.annotations[0]["length_95%HPD"]) == 2


@pytest.mark.parametrize("format", ["newick", "nexus"])
def test_dendropy_reads_our_trees_with_odd_names_and_annotations(tmp_path, primates, format):
    tree = primates[1].rename(ODD).with_annotations({"rate": np.arange(21) / 4})
    pj.write_tree(tree, tmp_path / "tree", format=format)
    text = (tmp_path / "tree").read_text(encoding="utf-8")
    theirs = dendropy.Tree.get(data=text, schema=format, preserve_underscores=True)
    assert {
        x.taxon.label: (x.edge.length, float(x.annotations["rate"].value))
        for x in theirs.leaf_node_iter()
    } == {name: (tree.lengths[k], k / 4) for k, name in enumerate(tree.names)}


@pytest.mark.parametrize("interleave", [False, True])
@pytest.mark.parametrize("format", ["phylip", "nexus"])
def test_dendropy_reads_our_alignments(tmp_path, primates, format, interleave):
    alignment = primates[0].rename(ODD) if format == "nexus" else primates[0]
    pj.write_alignment(alignment, tmp_path / "data", format=format, interleave=interleave)
    options = {"preserve_underscores": True} if format == "nexus" else {"interleaved": interleave}
    text = (tmp_path / "data").read_text(encoding="utf-8")
    theirs = dendropy.DnaCharacterMatrix.get(data=text, schema=format, **options)
    assert {taxon.label: str(row) for taxon, row in theirs.items()} == alignment.to_dict()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        *((x, x) for x in ("fasta", "nexus", "clustal", "stockholm")),
        ("phylip", "phylip-relaxed"),
        ("phylip-strict", "phylip"),
        ("phylip-strict", "phylip-sequential"),
    ],
)
def test_biopython_and_we_read_each_others_alignments(tmp_path, primates, ours, theirs):
    alignment = primates[0].rename({x: f"{k}{x}"[:10] for k, x in enumerate(primates[0].names)})
    pj.write_alignment(alignment, tmp_path / "ours", format=ours)
    AlignIO.write(alignment.to_biopython(), tmp_path / "theirs", theirs)
    read = pj.Alignment.from_biopython(AlignIO.read(tmp_path / "ours", theirs))
    assert read.to_dict() == pj.read_alignment(tmp_path / "theirs").to_dict() == alignment.to_dict()


@pytest.mark.parametrize("format", ["newick", "nexus"])
def test_we_read_the_trees_of_biopython_and_dendropy(tmp_path, primates, format):
    tree = primates[1]
    Phylo.write(tree.to_biopython(), tmp_path / "bio", format)
    tree.to_dendropy().write(path=tmp_path / "dendro", schema=format)
    for again in map(pj.read_tree, tmp_path.iterdir()):
        assert (again.names, pj.robinson_foulds(again, tree)) == (tree.names, 0)
        np.testing.assert_allclose(again.lengths, tree.lengths, atol=1e-5)


DOCS = Path("/usr/share/doc")
FOLDERS = [DOCS / x / "examples" for x in ("mrbayes", "paml", "phyml", "iqtree")]
NOT_DATA = re.compile(
    r"\.(ctl|dat|mat|xlsx)$|README|result|in\.BV|commands|RasMol|SiteNumbering|coord|models.nex"
    r"|codon.nex"
)
UNSUPPORTED = {".xml": "XML", ".cf": "PoMo"}
BEYOND_THE_HEADER = "MouseLemurs.aa", "dNdSGene1.nuc", "horai.nuc", "mtCDNAmam.nuc"


@pytest.mark.parametrize("folder", [*FOLDERS, Path("/usr/lib/paml/data")], ids=str)
def test_every_example_of_debians_packages_is_read(folder):
    paths = [x for x in sorted(folder.rglob("*")) if x.is_file() and not NOT_DATA.search(x.name)]
    if not paths:
        pytest.skip(f"{folder} is not installed")
    for path in paths:
        if path.suffix in UNSUPPORTED:
            with pytest.raises(pj.InputError, match=UNSUPPORTED[path.suffix]):
                pj.read_alignment(path)
        elif re.search(r"\.trees?$|\.tre$|tree\.txt|FixedDs", path.name):
            first = re.search(r"\([^;]*;", re.sub(r"\[[^]]*\]", "", path.read_text()))[0]
            assert len(pj.read_trees(path)[0].names) == first.count(",") + 1, path
        elif path.parts[-3:] == ("iqtree", "examples", "example.nex"):
            assert [len(x.sites) for x in pj.read_partitions(path, 1998).values()] == [
                666,
                333,
                999,
            ]
        else:
            with warnings.catch_warnings(record=True, action="always") as caught:
                alignment = pj.read_alignments(path)[0]
            assert bool(caught) == (path.name in BEYOND_THE_HEADER), path
            text = path.read_text(errors="replace")
            size = re.match(r"\s*(\d+)\s+(\d+)", text) or re.search(
                r"(?i)ntax=(\d+)\s+nchar=(\d+)", text
            )
            assert alignment.shape == tuple(map(int, size.groups())), path
            if re.search(r"(?im)^\s*charset", text):
                parts = pj.read_partitions(path, alignment.n_sites)
                assert sum(x.n_sites for x in alignment.split(parts).values()) == alignment.n_sites
