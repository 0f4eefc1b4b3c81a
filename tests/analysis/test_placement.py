import json
import re
import runpy
import warnings
from pathlib import Path

import numpy as np
import pytest
from Bio.Seq import reverse_complement
from scipy.optimize import minimize

import phylojax as pj
from phylojax._analysis.placement import candidates
from phylojax._cli.main import main

LEFT_OUT = "Pan", "M_fascicularis"
MODEL = "HKY{8}+F+I{0.2}+G4{0.7}"


@pytest.fixture(scope="module")
def reference(primates):
    rest = [name for name in primates[0].names if name not in LEFT_OUT]
    return primates[0].select(rest), primates[1].select(rest)


@pytest.fixture(scope="module")
def queries(primates):
    rows = primates[0].to_dict()
    read = rows["Pan"][300:330] + "RNY" + rows["Pan"][333:420]
    junk = "".join(np.random.default_rng(0).choice(list("ACGT"), 200))
    return {
        **{name: rows[name].replace("-", "") for name in LEFT_OUT},
        "read": read,
        "other strand": reverse_complement(read).lower(),
        "with an adapter": junk[:40] + read[:60] + "GGG" + read[60:90] + read[96:],
        "junk": junk,
        "empty": "",
        "unknown": "NNNN",
        "protein": "MKEL",
    }


@pytest.fixture(scope="module")
def placed(reference, queries):
    with pytest.warns(pj.InputWarning, match="4 of the 9 queries were not placed.*'junk'"):
        return pj.place(*reference, queries, MODEL, fix_lengths=True)


def grafted(tree, branch, distal, pendant):
    """With the tip "query", as a tree that knows nothing of placement."""
    tips, lengths = len(tree.names), np.asarray(tree.lengths).tolist()
    parents = [x + 2 for x in tree.parents.tolist()]
    above, upper = parents[branch], lengths[branch] - distal
    parents[branch], lengths[branch] = tips + 1, distal
    return pj.Tree(
        [*tree.names, "query"],
        [*parents[:tips], tips + 1, above, *parents[tips:]],
        [*lengths[:tips], pendant, max(upper, 0), *lengths[tips:]],
        rooted=tree.rooted,
    )


def check_against_grafts(alignment, result, name, partitions=None):
    both = pj.Alignment(
        alignment.to_dict() | {"query": result.queries.to_dict()[name]}, alignment.alphabet
    )
    for place in result.placements[name][:3]:
        start = np.array([place.distal_length, place.pendant_length])
        likelihood = pj.Likelihood(
            both, grafted(result.tree, place.branch, *start), partitions=partitions
        )

        def loss(x, likelihood=likelihood, place=place):
            return -float(
                likelihood(result.fit.model, grafted(result.tree, place.branch, *x).lengths)
            )

        assert -loss(start) == pytest.approx(place.log_likelihood, abs=1e-7)
        bounds = [(0, float(result.tree.lengths[place.branch])), (1e-9, 10)]
        assert (
            minimize(loss, start, bounds=bounds, method="Nelder-Mead", options={"maxfev": 40}).fun
            > loss(start) - 1e-4
        )


def test_sequences_go_back_to_their_branches(placed):
    assert placed.tree.clade(placed.best["Pan"].branch) == ("Homo_sapiens",)
    assert placed.tree.clade(placed.best["M_fascicularis"].branch) == (
        "Macaca_fuscata",
        "M_mulatta",
    )
    assert placed.best["Pan"].weight_ratio > 0.9


@pytest.mark.slow
def test_the_branch_at_a_root_counts_once(reference, queries, placed):
    rooted = reference[1].root_at_outgroup("Homo_sapiens")
    result = pj.place(reference[0], rooted, {"Pan": queries["Pan"]}, MODEL, fix_lengths=True)
    found, unrooted = ([x.weight_ratio for x in own.placements["Pan"]] for own in (result, placed))
    assert found == pytest.approx(unrooted, abs=1e-4)


@pytest.mark.slow
def test_a_reference_of_variable_sites_takes_a_correction(reference, primates):
    columns = zip(*reference[0].to_dict().values(), strict=True)
    varies = [len(set(column) - {"-"}) > 1 for column in columns]
    query = primates[0].select(["Pan"], varies).to_dict()
    result = pj.place(
        reference[0].select(sites=varies), reference[1], query, "HKY+ASC", aligned=True
    )
    assert result.tree.clade(result.best["Pan"].branch) == ("Homo_sapiens",)


def test_reads_are_aligned_on_either_strand(placed, queries):
    rows, read = placed.queries.to_dict(), queries["read"]
    assert rows["read"] == rows["other strand"] == "-" * 300 + read + "-" * 478
    assert placed.reversed == ["other strand"]
    assert placed.placements["read"] == placed.placements["other strand"]
    assert rows["with an adapter"][300:355] == read[:55]
    assert rows["with an adapter"][400:] == rows["read"][400:]
    assert rows["with an adapter"][:295] == "-" * 295


def test_each_query_that_is_not_placed_has_its_reason(placed):
    assert placed.unplaced == {
        "junk": "it matches the reference no better than chance",
        "empty": "it is empty",
        "unknown": "all of its letters are unknown",
        "protein": "it has 'E' at position 3, which is not one of ACGT-?URYSWKMBDHVNX",
    }


def test_a_placement_is_the_best_likelihood_of_the_tree_with_that_graft(reference, placed):
    check_against_grafts(reference[0], placed, "read")


def test_the_promising_branches_give_what_all_of_them_do(reference, placed, monkeypatch):
    monkeypatch.setattr(candidates, "_NUMBERS_AT_ONCE", 2**16)  # several groups, and batches
    every = pj.place(
        *reference,
        placed.queries,
        MODEL,
        fix_lengths=True,
        aligned=True,
        thorough=True,
        max_placements=99,
    )
    for name, places in every.placements.items():
        own = placed.placements[name]
        assert places[0].branch == own[0].branch
        np.testing.assert_allclose(
            [x[1:3] for x in own], [x[1:3] for x in places[: len(own)]], atol=1e-3
        )
        assert 0.99 < sum(x.weight_ratio for x in places) <= 1 + 1e-12
        logs = np.array([[x.log_likelihood, np.log(x.weight_ratio)] for x in places])
        assert np.ptp(logs[:, 0] - logs[:, 1]) < 1e-9


def test_the_document_is_jplace_with_edges_in_postorder(placed, tmp_path):
    placed.write_jplace(tmp_path / "a.jplace")
    document = json.loads((tmp_path / "a.jplace").read_text())
    assert document["version"] == 3
    assert re.findall(r":[\d.e-]+\{(\d+)\}", document["tree"]) == list(map(str, range(17)))
    tree = pj.parse_newick(re.sub(r"\{(\d+)\}", r"[&edge=\1]", document["tree"]))
    clades = {x["edge"]: set(tree.clade(k)) for k, x in enumerate(tree.annotations[:-1])}
    assert [x["n"] for x in document["placements"]] == [[name] for name in placed.placements]
    for entry, best in zip(document["placements"], placed.best.values(), strict=True):
        first = dict(zip(document["fields"], entry["p"][0], strict=True))
        assert clades[first["edge_num"]] == set(placed.tree.clade(best.branch))
        assert (first["likelihood"], first["like_weight_ratio"]) == best[1:3]
        assert (first["distal_length"], first["pendant_length"]) == best[3:]
    assert document["metadata"]["unplaced"] == placed.unplaced
    assert len(placed.to_pandas()) == sum(map(len, placed.placements.values()))


def test_the_command_prints_jplace_or_a_table(
    reference, queries, placed, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    pj.write_alignment(reference[0], "a.fasta")
    pj.write_tree(reference[1], "a.nwk")
    reads = (f"@{name.replace(' ', '_')}\n{x}\n+\n{'I' * len(x)}\n" for name, x in queries.items())
    Path("q.fastq").write_text("".join(reads))
    command = (
        f"place a.fasta --tree a.nwk --queries q.fastq --model {MODEL} --fix-lengths -q".split()
    )
    with warnings.catch_warnings(action="always"):
        assert main([*command, "--json", "-o", "a.jplace", "--output-alignment", "q.fasta"]) == 0
        printed = capsys.readouterr()
        assert main(command) == 0
    assert json.loads(printed.out) == json.loads(Path("a.jplace").read_text())
    assert json.loads(printed.out)["placements"][0] == placed.to_jplace()["placements"][0]
    assert "4 of the 9 queries" in printed.err
    assert pj.read_alignment("q.fasta").shape == (5, 898)
    assert re.search(
        r"(?s)\nPan +\+ .* Homo_sapiens\n.*\nother_strand +- .*junk was not",
        capsys.readouterr().out,
    )
    assert main([*command, "-o", "a.jplace"]) == 2


@pytest.mark.parametrize(
    "kind",
    [
        "partitions",
        *(pytest.param(x, marks=pytest.mark.slow) for x in ("irreversible", "codon", "protein")),
    ],
)
@pytest.mark.slow
def test_other_models_and_alphabets_equal_their_grafts(kind, reference, queries, lysozyme):
    (alignment, tree), query, partitions, model = reference, queries["read"], None, "HKY+G4"
    if kind == "partitions":
        partitions = {"odd": range(0, 898, 2), "even": range(1, 898, 2)}
    elif kind == "irreversible":
        tree, model = tree.root_at_midpoint(), pj.fix(pj.Model(pj.UNREST(np.arange(1.0, 13))))
    else:
        whole = lysozyme[0] if kind == "codon" else lysozyme[0].translate()
        name, *rest = whole.names
        alignment, tree, query = (
            whole.select(rest),
            lysozyme[1].select(rest),
            whole.to_dict()[name][7:-5],
        )
        model = "GY94" if kind == "codon" else "LG+G4"
    result = pj.place(alignment, tree, {"q": query}, model, partitions=partitions)
    assert query[5:-5] in result.queries.to_dict()["q"]
    check_against_grafts(alignment, result, "q", partitions)


def test_bad_input_is_named_and_nothing_need_be_placed(reference):
    with pytest.raises(pj.InputError, match="dict of sequences"):
        pj.place(*reference, ["ACGT"])
    with pytest.warns(pj.InputWarning, match="it has 3 columns, and the reference has 898"):
        result = pj.place(*reference, {"q": "ACG"}, MODEL, fix_lengths=True, aligned=True)
    assert (result.queries, result.to_jplace()["placements"]) == (None, [])


@pytest.mark.verify
@pytest.mark.parametrize(("name", "every"), [("kobert59", 6), ("dengue352", 36)])
def test_sequences_that_are_left_out_go_home(large_data, name, every):
    benchmark = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/placement.py"))
    assert np.mean(np.less(benchmark["leave_one_out"](large_data / "data" / name, every), 2)) >= 0.9
