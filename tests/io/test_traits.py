import io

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


def test_na_is_unknown_with_a_warning_unless_it_is_listed():
    places = {"a": "NA", "b": "EU", "c": "AS", "d": float("nan")}
    with pytest.warns(pj.InputWarning, match="list the states"):
        assert pj.Alignment.from_traits(places).alphabet.states == ("AS", "EU")
    assert pj.Alignment.from_traits(places, ["NA", "EU", "AS"]).to_dict()["a"] == "NA"


def test_the_label_none_is_told_from_an_unknown_trait():
    care = {"a": "None", "b": "Male", "c": "Both", "d": None}
    with pytest.warns(pj.InputWarning, match="'None' was read as an unknown"):
        assert pj.Alignment.from_traits(care).alphabet.states == ("Both", "Male")
    listed = pj.Alignment.from_traits(care, ["None", "Male", "Both"])
    assert listed.to_dict() == care | {"d": "?"}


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
