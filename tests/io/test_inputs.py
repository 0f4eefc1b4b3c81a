"""The files of inputs/, as they are, as other tools would save them, and damaged."""

import gzip
import io
import json
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import phylojax as pj
from phylojax._trees import scanner
from phylojax._util import files

FOLDER = Path(__file__).with_name("inputs")
CASES = json.loads((FOLDER / "expected.json").read_text(encoding="utf-8"))


def edges(tree):
    lengths = [None if np.isnan(x) else round(x, 12) for x in tree.lengths.tolist()]
    return sorted([sorted(tree.clade(node)), length] for node, length in enumerate(lengths))


def read(case, source):
    """The file's content, in the terms of expected.json."""
    if case["kind"] == "alignment":
        rows = pj.read_alignment(source).to_dict()
        return {"names": list(rows), "sequences": list(rows.values())}
    if case["kind"] == "tree":
        trees = pj.read_trees(source)
        return {
            "trees": [{"tips": [*x.names], "rooted": x.rooted, "edges": edges(x)} for x in trees]
        }
    if case["kind"] == "dates":
        dates = pj.read_dates(source).items()
        return {"dates": {name: pytest.approx(date, abs=1e-6) for name, date in dates}}
    parts = pj.read_partitions(source, case["n_sites"]).items()
    models = {name: part.model for name, part in parts if part.model}
    found = {"partitions": {name: (part.sites + 1).tolist() for name, part in parts}}
    return found | ({"models": models} if models else {})


def check(case, source):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            found, error = read(case, source), ""
        except pj.InputError as raised:
            found, error = {}, str(raised).replace(str(source), "")
    for kind, message in ("error", error), ("warning", " ".join(str(x.message) for x in caught)):
        assert bool(message) == (kind in case), message
        for word in case.get(kind, []):
            assert re.search(rf"\b{word}\b" if word.isdigit() else re.escape(word), message, re.I)
    for tree in case.get("trees", []):
        tree["edges"].sort()
    assert found == {key: case[key] for key in found}
    assert all(list(found[key]) == list(case[key]) for key in found)


def text_of(name):
    content = (FOLDER / name).read_bytes()
    content = gzip.decompress(content) if name.endswith(".gz") else content
    for encoding in "utf-8-sig", "utf-16" if content[:1] in b"\xfe\xff" else "cp1252":
        try:
            return re.sub("\r\n?", "\n", content.decode(encoding))
        except UnicodeError:
            continue
    raise AssertionError(name)


@pytest.mark.parametrize("name", CASES)
def test_each_file_gives_what_is_expected(name):
    check(CASES[name], FOLDER / name)


def test_underscores_in_a_tree_match_spaces_in_its_alignment():
    case = CASES["trees/underscores_for_spaces.nwk"]
    tree = pj.read_tree(FOLDER / "trees/underscores_for_spaces.nwk")
    alignment = pj.read_alignment(FOLDER / case["alignment"])
    assert alignment.select(tree.names).names == tuple(map(case["tip_rows"].get, tree.names))


VARIANTS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip members": lambda text: b"".join(gzip.compress(x.encode()) for x in text.splitlines(True)),
    "blank lines": lambda text: ("\n \n" + text.replace("\n", "\n\n")).encode(),
    "no blank lines": lambda text: re.sub(r"\n\s*\n", "\n", text).encode(),
    "trailing blanks": lambda text: text.replace("\n", "  \n").encode(),
    "no last line end": lambda text: text.rstrip("\n").encode(),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_other_line_ends_encodings_and_blank_lines_change_nothing(variant):
    for name, case in CASES.items():
        print(name)
        check(case, io.BytesIO(VARIANTS[variant](text_of(name))))


@pytest.mark.parametrize("change", [str.upper, str.lower])
def test_letter_case_changes_only_the_names(change):
    for name, case in CASES.items():
        if "sequences" in case:
            rows = pj.read_alignment(io.StringIO(change(text_of(name)))).to_dict()
            assert rows == dict(zip(map(change, case["names"]), case["sequences"], strict=True))
        elif "trees" in case and "warning" not in case:
            trees = pj.read_trees(io.StringIO(change(text_of(name))))
            assert [(list(x.names), x.rooted) for x in trees] == [
                (list(map(change, x["tips"])), x["rooted"]) for x in case["trees"]
            ]


@pytest.mark.parametrize("size", [1, 7])
def test_text_may_come_in_pieces_of_any_size(size, monkeypatch):
    whole = files.Text.__iter__

    def pieces(self):
        text = "".join(whole(self))
        return (text[k : k + size] for k in range(0, len(text), size))

    monkeypatch.setattr(files.Text, "__iter__", pieces)
    monkeypatch.setattr(scanner, "_AHEAD", 12)
    for name, case in CASES.items():
        check(case, FOLDER / name)


def damaged(content, rng):
    content = bytearray(content)
    for _ in range(rng.integers(1, 4)):
        at, span = rng.integers(len(content) + 1), rng.integers(1, 30)
        match rng.integers(6):
            case 0:
                del content[at : at + span]
            case 1:
                del content[at:]
            case 2:
                content[at:at] = content[rng.integers(at + 1) :][:span]
            case 3:
                content[at : at + 1] = rng.bytes(1)
            case 4:
                content[at:at] = rng.choice(["9" * 5000, "0", "²", "\v", "٣", "1e999"]).encode()
            case _:
                content[at : at + 1] = rng.choice([*"(){}[]'\";:,=#$>.-\\/* \n\t0"]).encode()
    return bytes(content)


@pytest.mark.filterwarnings("ignore::phylojax.InputWarning")
@pytest.mark.parametrize("seed", range(3))
def test_a_damaged_file_gives_a_result_or_an_input_error(seed):
    rng, refused = np.random.default_rng(seed), 0
    for name, case in CASES.items():
        for _ in range(60):
            try:
                read(case, io.BytesIO(damaged((FOLDER / name).read_bytes(), rng)))
            except pj.InputError:
                refused += 1
    assert 0.5 < refused / (60 * len(CASES)) < 1
