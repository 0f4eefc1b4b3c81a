import bz2
import gzip
import io
import lzma

import pytest

import phylojax as pj
from phylojax._util import files, hardware, tables

FASTA = ">Côte first\nACGT\nAC\n\n>b\nac-t rn\n"
ROWS = {"Côte": "ACGTAC", "b": "AC-TRN"}


@pytest.mark.parametrize(
    "content",
    [
        FASTA.encode(),
        FASTA.replace("\n", "\r\n").encode("utf-8-sig"),
        FASTA.replace("\n", "\r").encode("cp1252"),
        FASTA.encode("utf-16"),
        gzip.compress(FASTA.encode(), mtime=0),
        gzip.compress(FASTA.encode("cp1252"), mtime=0) + bytes(100),
        lzma.compress(FASTA.encode("utf-16")),
        bz2.compress(FASTA.encode()),
        b"; a comment\n" + FASTA.strip().encode(),
    ],
)
def test_fasta_is_read_whatever_its_encoding_from_a_path_or_an_open_file(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    assert pj.read_alignment(tmp_path / "file").to_dict() == ROWS
    assert pj.read_alignment(io.BytesIO(content)).to_dict() == ROWS


def test_an_encoding_that_shows_late_in_a_file_is_found(tmp_path):
    rows = {"a": "ACGT" * 100_000, "Côte": "ACGA" * 100_000}
    for encoding in "cp1252", "utf-8":
        text = "".join(f">{name}\r\n{row}\r\n" for name, row in rows.items())
        (tmp_path / "file").write_bytes(text.encode(encoding))
        assert pj.read_alignment(tmp_path / "file").to_dict() == rows


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16", "utf-32"])
@pytest.mark.parametrize("name", ["é", "ÄÖÜäöüß", "São_Tomé", "€±µ¿§", "Œ½þÿ"])
def test_names_that_are_not_prose_keep_their_letters(name, encoding):
    for text in name, f"({name}:0.1,b:0.2);", f"charset cp1252 = {name};":
        assert files.read(io.BytesIO(text.encode(encoding))) == text


def test_a_character_at_the_end_of_a_block_does_not_change_the_encoding():
    for shift in range(4):
        text = "A" * (files._BLOCK - shift) + "日本" * 50 + "A"
        assert files.read(io.BytesIO(text.encode())) == text


@pytest.mark.parametrize(
    ("ending", "start"), [("gz", b"\x1f"), ("xz", b"\xfd"), ("zst", b"\x28"), ("bz2", b"BZh")]
)
def test_the_ending_chooses_a_compression_and_the_content_tells_it(tmp_path, ending, start):
    pj.write_alignment(pj.Alignment(ROWS), path := tmp_path / f"a.nex.{ending}")
    assert path.read_bytes().startswith(start)
    assert files.read(path).startswith("#NEXUS")
    assert pj.read_alignment(path.rename(tmp_path / "b.gz")).to_dict() == ROWS
    path.write_text(FASTA, encoding="utf-8")
    assert pj.read_alignment(path).to_dict() == ROWS


def packed(text, ending, folder):
    files.write(text, path := folder / f"stream.{ending}", overwrite=True)
    return path.read_bytes()


@pytest.mark.parametrize("ending", ["gz", "xz", "bz2"])
@pytest.mark.parametrize("padding", [0, 4, 20_000])
def test_every_stream_of_a_compressed_file_is_read(tmp_path, ending, padding):
    texts = "(a,b);\n" * 100_000, "", "(c,d);\n"
    content = b"".join(packed(text, ending, tmp_path) + bytes(padding) for text in texts)
    (tmp_path / "file").write_bytes(content)
    for source in tmp_path / "file", io.BytesIO(content):
        assert files.read(source).count(";") == 100_001


@pytest.mark.parametrize("ending", ["gz", "xz", "zst", "bz2"])
def test_damage_to_a_later_stream_is_an_error(tmp_path, ending):
    whole = packed("(a,b);\n", ending, tmp_path)
    assert len(pj.read_trees(io.BytesIO(whole + whole))) == 2
    for damaged in b"?" + whole[1:], whole[:4] + b"\xff" * 30, whole[:-5], whole[:1]:
        with pytest.raises(pj.InputError, match="damaged or cut short"):
            pj.read_trees(io.BytesIO(whole + damaged))


@pytest.mark.parametrize(
    ("line", "limit"),
    [("0::/job/step", "job/memory.max"), ("9:memory:/job", "memory/memory.limit_in_bytes")],
)
def test_the_memory_of_a_container_or_a_job_is_the_limit(tmp_path, monkeypatch, line, limit):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "memory").mkdir()
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / limit).write_text("4096\n")
    (tmp_path / "cgroup").write_text(f"3:cpu:/other\n{line}\n")
    monkeypatch.setattr(hardware, "platform", lambda: "cpu")
    monkeypatch.setattr(hardware, "_GROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(hardware, "_LIMITS", tmp_path)
    assert hardware.memory() == 4096


def test_a_text_table_aligns_its_columns_and_wraps_the_last():
    rows = [("name", "n", "note"), ("a", "10", "one two three")]
    assert tables.aligned(rows) == ["name   n           note", "a     10  one two three"]
    wrapped = ["name   n  note", "a     10  one two", "          three"]
    assert tables.aligned(rows, left=(0, 2), wrap_at=18) == wrapped


def test_names_are_whole_headers_when_first_words_collide():
    assert pj.read_alignment(io.StringIO(">U a\nAC\n>U b\nAC\n")).names == ("U a", "U b")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b">a\nACGT\n>b\nACGT\n>c\nACG\n", "line 5.*'c' has length 3"),
        (b">a\nACGT\n>b\nAC%T\n", "line 3.*'%' in 'b' at site 3"),
        (b">a\nAC\n>b\nAC\n>a\nAC\n", "'a', on lines 1 and 5"),
        (b">a\nAC\n>b\n.C\n", "'b'.*dots"),
        (b">\nAC\n", "line 1 has no name"),
        (b"a ACGT\n", "not FASTA"),
        (b"", "no sequences"),
        (b"PK\3\4\0\0", "not text"),
        (gzip.compress(b">a\nACGT\n", mtime=0)[:-9], "cut short"),
        (gzip.compress(b">a\nACGT\n", mtime=0)[:12] + b"\xff" * 30, "damaged"),
        (lzma.compress(b">a\nACGT\n")[:-9], "cut short"),
        (b"\x28\xb5\x2f\xfd" + b"\xff" * 30, "damaged"),
        (gzip.compress(gzip.compress(b">a\nACGT\n", mtime=0), mtime=0), "compressed twice"),
        (FASTA.encode("utf-16-le"), "not text"),
    ],
)
def test_a_bad_file_is_named_with_the_cause(tmp_path, content, message):
    (tmp_path / "bad.fa").write_bytes(content)
    with pytest.raises(pj.InputError, match=f"bad.fa.*{message}"):
        pj.read_alignment(tmp_path / "bad.fa")


def test_a_missing_file_is_both_kinds_of_error(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"nothing\.nwk") as caught:
        pj.read_tree(tmp_path / "nothing.nwk")
    assert isinstance(caught.value, pj.InputError)


def test_trees_come_in_file_order():
    trees = pj.read_trees(io.StringIO("(a,b);\n(b,a);\n"))
    assert [tree.names for tree in trees] == [("a", "b"), ("b", "a")]


@pytest.mark.parametrize("name", ["out", "out.gz"])
def test_what_is_written_is_read_back_and_not_overwritten_unasked(tmp_path, name):
    path, tree = tmp_path / name, pj.parse_newick("(a:0.1,é:0.2);")
    pj.write_alignment(pj.Alignment(ROWS), path)
    with pytest.raises(pj.InputError, match="exists"):
        pj.write_tree(tree, path)
    assert pj.read_alignment(path).to_dict() == ROWS
    pj.write_tree(tree, path, overwrite=True)
    assert pj.read_tree(path).newick() == tree.newick()
    assert path.read_bytes().startswith(b"\x1f\x8b") == name.endswith(".gz")
    assert list(tmp_path.iterdir()) == [path]


def test_a_name_that_fasta_would_change_is_refused(tmp_path):
    with pytest.raises(pj.InputError, match="FASTA cannot hold the name 'a b'"):
        pj.write_alignment(pj.Alignment({"a b": "AC", "c": "AC"}), tmp_path / "out")


def test_writers_take_open_files_and_keep_a_files_mode(tmp_path):
    tree, text, binary = pj.parse_newick("(a,b);"), io.StringIO(), io.BytesIO()
    pj.write_tree(tree, text)
    pj.write_tree(tree, binary)
    assert (text.getvalue(), binary.getvalue()) == ("(a,b);\n", b"(a,b);\n")
    path = tmp_path / "private.nwk"
    path.touch(0o600)
    pj.write_tree(tree, path, overwrite=True)
    assert path.stat().st_mode & 0o777 == 0o600


def test_bad_requests_to_write_are_explained(tmp_path):
    tree = pj.parse_newick("(a,b);")
    with pytest.raises(pj.InputError, match="Expected Tree"):
        pj.write_tree(tmp_path / "a", tree)
    with pytest.raises(pj.InputError, match="Cannot write"):
        pj.write_tree(tree, tmp_path / ("a" * 300))
    with pytest.raises(pj.InputError, match="infinite"):
        pj.write_tree(tree.with_lengths([1, float("inf")]), tmp_path / "a")
