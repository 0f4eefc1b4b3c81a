import io

import numpy as np
import pytest

import phylojax as pj

TABLE = [
    ["taxon", "host", "place"],
    ["a", "bat", "Côte d'Ivoire"],
    ["b", "", "Peru"],
    ["c", "pig|bat", "Peru"],
    ["d", "cow", "?"],
]


@pytest.mark.parametrize("separator", ["\t", ",", ";", ", "])
def test_a_trait_is_read_from_a_table(separator):
    text = "Samples\r\n" + "\r\n".join(map(separator.join, TABLE)) + "\r\n\r\n"
    hosts = pj.read_traits(io.StringIO(text), "host")
    assert hosts.alphabet.states == ("bat", "cow", "pig")
    assert hosts.to_dict() == {"a": "bat", "b": "?", "c": "bat|pig", "d": "cow"}
    assert pj.read_traits(io.StringIO(text), "PLACE").to_dict()["a"] == "Côte d'Ivoire"


def test_a_trait_scores_as_the_same_characters_do():
    tree = pj.parse_newick("((a:0.1,b:0.2):0.3,(c:0.4,d:0.5):0.1);")
    trait = pj.Alignment.from_traits(
        {"a": "sea", "b": None, "c": {"air", "sea"}, "d": "land"}, ["sea", "land", "air"]
    )
    coded = pj.Alignment(dict(zip("abcd", "0?X1", strict=True)), pj.Alphabet("012", {"X": "02"}))
    model = pj.UNREST([1, 2, 3, 4, 5, 6])
    assert pj.log_likelihood(trait, tree, model) == pj.log_likelihood(coded, tree, model)


def test_na_is_refused_where_it_may_be_a_continent_unless_it_is_listed():
    places = {"a": "NA", "b": "EU", "c": "AS", "d": float("nan")}
    with pytest.raises(pj.InputError, match="'NA' is ambiguous"):
        pj.Alignment.from_traits(places)
    assert pj.Alignment.from_traits(places, ["NA", "EU", "AS"]).to_dict()["a"] == "NA"
    assert pj.Alignment.from_traits(places, ["EU", "AS"]).to_dict()["a"] == "?"


def test_the_label_none_is_told_from_an_unknown_trait():
    care = {"a": "None", "b": "Male", "c": "Both", "d": None}
    with pytest.raises(pj.InputError, match="'None' is ambiguous"):
        pj.Alignment.from_traits(care)
    listed = pj.Alignment.from_traits(care, ["None", "Male", "Both"])
    assert listed.to_dict() == care | {"d": "?"}


@pytest.mark.parametrize(
    "word", ["NA", "n/a", "#N/A", "NULL", "Unknown", "not collected", "missing: lab stock", "--"]
)
def test_words_for_unknown_are_no_states(word):
    found = pj.read_traits(io.StringIO(f"taxon,country\na,Peru\nb,{word}\nc,Chile\n"))
    assert (found.alphabet.states, found.to_dict()["b"]) == (("Chile", "Peru"), "?")


def test_a_trait_may_come_before_the_names():
    text = "place,taxon\nNew York,a\nnew_york,b\nNew York.,c\nLima,d"
    found = pj.read_traits(io.StringIO(text), "place").to_dict()
    assert found == dict.fromkeys("abc", "New York") | {"d": "Lima"}


def test_words_that_differ_only_in_case_are_one_state():
    text = "taxon,country\na,Peru\nb,peru\nc,unknown\nd,N/A\ne,Chile\n"
    expected = {"a": "Peru", "b": "Peru", "c": "?", "d": "?", "e": "Chile"}
    assert pj.read_traits(io.StringIO(text)).to_dict() == expected
    assert pj.read_traits(io.StringIO(text), states=["Peru", "Chile"]).to_dict() == expected


@pytest.mark.parametrize("labels", [["A", "a"], ["AaBb", "aabb"]])
def test_alleles_that_differ_only_in_case_must_be_listed(labels):
    alleles = dict(zip("xy", labels, strict=True))
    with pytest.raises(pj.InputError, match="differ only in case"):
        pj.Alignment.from_traits(alleles)
    assert pj.Alignment.from_traits(alleles, labels).to_dict() == alleles


@pytest.mark.parametrize(
    "value",
    [
        [0.99, 0.01],
        np.array([0.99, 0.01]),
        [("UK", 0.99), ("US", 0.01)],
        ["UK:0.99", "US"],
        {"UK": 1.5},
        {"UK": -0.1, "US": 1},
    ],
)
def test_probabilities_that_cannot_be_read_are_refused(value):
    with pytest.raises(pj.InputError, match=r"'a' (has|needs) probabilities"):
        pj.Alignment.from_traits({"a": value, "b": "UK", "c": "US"})


@pytest.mark.parametrize(
    ("text", "taxa"),
    [
        ("id,taxon,region\n1,a,Asia\n2,b,Europe", None),
        (",species,region\n0,a,Asia\n1,b,Europe", None),
        ("accession,strain,region\na,X/1,Asia\nb,X/2,Europe", None),
        ("accession,strain,region\nX1,a,Asia\nX2,b,Europe", ["a", "b"]),
        ("region,species\nAsia,a\nEurope,b", ["a", "b"]),
    ],
)
def test_the_column_of_the_tips_is_found(text, taxa):
    assert pj.read_traits(io.StringIO(text), taxa=taxa).to_dict() == {"a": "Asia", "b": "Europe"}


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("id,x,y\na,1,2", {}, "several traits"),
        ("id,host\na,1\nb,2", {"column": "hosts"}, "Did you mean 'host'"),
        ("a,cat\nb,dog\nc,cat", {}, "needs a header"),
        ("id,x\na,1\na,2", {}, "Duplicate"),
        ("id,x\na,1\nb,1", {}, "two or more"),
        ("id,x\na,1,5\nb,2", {}, "Line 2 has more cells"),
        ("id,x\na,cat\nb,dgo", {"states": ["cat", "dog"]}, "'b' is 'dgo'"),
    ],
)
def test_bad_tables_are_explained(text, options, message):
    with pytest.raises(pj.InputError, match=message):
        pj.read_traits(io.StringIO(text), **options)


@pytest.mark.parametrize("labels", [["-", "+", "++"], ["NA", "ZA", "GB"]])
def test_a_sign_for_unknown_is_refused_where_its_neighbours_make_it_a_state(labels):
    with pytest.raises(pj.InputError, match="is ambiguous"):
        pj.Alignment.from_traits(dict(zip("abc", labels, strict=True)))


def traits_of(*cells):
    rows = "".join(f"t{k}\t{cell}\n" for k, cell in enumerate(cells))
    return pj.read_traits(io.StringIO(f"taxon\ttrait\n{rows}"))


@pytest.mark.parametrize(
    "labels",
    [
        ("1:1", "2:1"),
        ("O:1", "O:3"),
        ("Zone (1)", "Zone (2)"),
        ("salt", "salt (5%)"),
        ("n=0", "n=1"),
    ],
)
def test_labels_with_numbers_are_not_probabilities(labels):
    trait = traits_of(*labels, "|".join(labels))
    assert trait.alphabet.states == labels
    assert trait.alphabet.likelihoods[trait.codes[:, 0]].tolist() == [[1, 0], [0, 1], [1, 1]]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [("X:1.|Y:0.", [1, 0]), ("X:0,9|Y:0,1", [0.9, 0.1]), ("X:1E-3|Y (50 %)", [0.001, 0.5])],
)
def test_probabilities_in_any_notation(cell, expected):
    trait = traits_of("X", "Y", cell)
    assert trait.alphabet.likelihoods[trait.codes[2, 0]].tolist() == expected


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("X:0.9;Y:0.1", "not separated by"),
        ("X:0.5|X:0.4", "'X' has two"),
        ("X:0.9|Y", "'Y' has none"),
        ("X:0.9", "a second state"),
        ("X:9|Y:1", "from 0 to 1"),
        ("X:nan|Y:0.5", "from 0 to 1"),
    ],
)
def test_malformed_probabilities_do_not_become_states(cell, cause):
    with pytest.raises(pj.InputError, match=cause):
        traits_of("X", "Y", "X:0.2|Y:0.8", cell)


def test_probabilities_and_sets_are_read_back():
    cells = ["X", "Y", {"X", "Z"}, {"X": 0.7, "Y": 1e-5}, {"Y": 0.9}, None]
    expected = [[1, 0, 0], [0, 1, 0], [1, 0, 1], [0.7, 1e-5, 0], [0, 0.9, 0], [1, 1, 1]]
    texts = pj.Alignment.from_traits(dict(zip("abcdef", cells, strict=True))).to_dict()
    for trait in pj.Alignment.from_traits(texts | {"c": cells[2]}), traits_of(*texts.values()):
        assert trait.alphabet.likelihoods[trait.codes[:, 0]].tolist() == expected
    assert pj.Alignment.from_traits({"a": "X", "b": "X|Z"}).alphabet.states == ("X", "X|Z")


def test_a_code_fence_is_no_taxon():
    text = "```csv\ntaxon,place\na,UK\nb,FR\n```\n"
    assert pj.read_traits(io.StringIO(text)).to_dict() == {"a": "UK", "b": "FR"}
