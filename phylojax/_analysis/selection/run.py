"""`selection_test`: checks its arguments, and runs one of the tests on each gene."""

import re
from collections.abc import Mapping
from typing import Any, overload

import jax
import numpy as np
from jaxtyping import Bool

from phylojax._analysis.selection import by_branch, by_gene, by_site, site_models
from phylojax._analysis.selection.baseline import fit_baseline
from phylojax._analysis.selection.findings import Findings
from phylojax._analysis.selection.result import SelectionTest, SelectionTests
from phylojax._data.alignment import Alignment, apply_assumptions
from phylojax._data.characters import may_be_constant
from phylojax._data.taxa import match, meanings
from phylojax._fit.undetermined import node_names
from phylojax._io import checkpoints
from phylojax._models import storage
from phylojax._trees.tree import Tree
from phylojax._util import progress as bars
from phylojax._util.errors import InputError, expect, one_of, suggestion, warn
from phylojax._util.jit import quick_jit

TESTS = "FEL", "MEME", "BUSTED", "aBSREL", "RELAX", *site_models.PAIRS
_COMPARING_BRANCHES = "RELAX", "branch-site"
_OF_BRANCHES = "BUSTED", "aBSREL", *_COMPARING_BRANCHES
_GENES_COMPILED = 10  # genes of other sizes compile anew, so only so many keep their code

Trees = Tree | Mapping[str, Tree]


@overload
def selection_test(
    alignment: Alignment, tree: Tree, test: str, **options: Any
) -> SelectionTest: ...
@overload
def selection_test(
    alignment: Mapping[str, Alignment], tree: Trees, test: str, **options: Any
) -> SelectionTests: ...
def selection_test(  # type: ignore[misc]
    alignment: Alignment | Mapping[str, Alignment],
    tree: Trees,
    test: str,
    *,
    branches: str | None = None,
    engine: str = "auto",
    progress: bool | None = None,
) -> SelectionTest | SelectionTests:
    """Test a protein-coding gene for selection, as HyPhy or codeml does.

    Args:
        alignment: The gene, with the alphabet `"codon"`. A dict of genes gives a `SelectionTests`,
            in which a gene that cannot be tested stops no other.
        tree: The topology. Its lengths, if it has any, are only starting values. Several genes take
            a dict of trees, or one tree, which is pruned to the taxa of each.
        test: HyPhy's `"FEL"`, `"MEME"`, `"BUSTED"`, `"aBSREL"` or `"RELAX"`, or codeml's
            `"M1a-M2a"`, `"M7-M8"`, `"M8a-M8"` or `"branch-site"`.
        branches: The branches to test: `"all"`, or those that the tree has `"marked"`. By default
            BUSTED, aBSREL, RELAX and branch-site test any marked ones, and the others test all.
        engine: `"native"` (C++, for CPUs), `"jax"` (any device), `"cuda"`, or `"auto"` for the
            fastest that can run.
        progress: Whether to show progress bars. By default they show on a terminal or in a
            notebook.
    """
    test = _known(test, branches)
    if jax.dtypes.canonicalize_dtype(float) != np.float64:
        raise InputError("Tests of selection need 64-bit floats. Unset JAX_ENABLE_X64.")
    if not isinstance(alignment, Mapping):
        return _test_gene(alignment, tree, test, branches, engine, progress)
    if not alignment:
        raise InputError("There are no genes to test.")
    results, failures = {}, {}
    for count, gene in enumerate(bars.tracker(progress, "Genes")(list(alignment)), 1):
        if count % _GENES_COMPILED == 0:
            quick_jit.cache_clear()
        try:
            with checkpoints.task(f"gene {gene}"):
                own = _tree_of(gene, alignment[gene], tree)
                check_marks_are_kept(tree if isinstance(tree, Tree) else own, own, test, branches)
                results[gene] = _test_gene(alignment[gene], own, test, branches, engine, False)
        except checkpoints.OtherRunError:
            raise
        except InputError as error:
            failures[gene] = str(error)
    if not results:
        gene, why = next(iter(failures.items()))
        raise InputError(f"No gene could be tested. {gene}: {why}")
    for gene, why in failures.items():
        warn(f"{gene} was not tested: {why}")
    return SelectionTests(results, failures)


def _known(test: Any, branches: str | None) -> str:
    """The test's usual name, whatever its case and punctuation."""
    names = {re.sub(r"[\W_]", "", name).lower(): name for name in TESTS}
    if (name := names.get(re.sub(r"[\W_]|vs", "", str(test).lower()))) is None:
        raise InputError(f"There is no test {test!r:.60}. {suggestion(test, TESTS)}")
    if branches is not None:
        one_of(branches, ["all", "marked"], "choice of branches")
    if branches == "marked" and name in site_models.PAIRS and name not in _OF_BRANCHES:
        raise InputError(f"{name} treats all branches alike. For marked ones, use branch-site.")
    return name


def _tree_of(gene: str, alignment: Alignment, trees: Trees) -> Tree:
    if isinstance(trees, Mapping):
        if gene not in trees:
            raise InputError("The dict of trees has none of this name.")
        return trees[gene]
    return on_taxa_of(alignment, trees)


def on_taxa_of(alignment: Alignment, tree: Tree) -> Tree:
    """The tree without the tips that a gene lacks."""
    expect(alignment, Alignment, "read_alignment")
    expect(tree, Tree, "read_tree or parse_newick")
    tips = meanings(alignment.names, tree.names).values()
    return tree.select(tips) if 2 <= len(tips) < len(tree.names) else tree


def _uses_marks(tree: Tree, test: str, branches: str | None) -> bool:
    if branches is not None:
        return branches == "marked"
    return test in _COMPARING_BRANCHES or (test in _OF_BRANCHES and bool(tree.marks.any()))


def check_marks_are_kept(whole: Tree, pruned: Tree, test: str, branches: str | None) -> None:
    """A gene that has lost the marked branches must not be tested on all the others."""
    if (
        _uses_marks(whole, _known(test, branches), branches)
        and whole.marks.any() > pruned.marks.any()
    ):
        raise InputError("Without the taxa that the gene lacks, no marked branch is left to test.")


def _tested(tree: Tree, test: str, branches: str | None) -> Bool[np.ndarray, " branch"]:
    is_tested = (tree.marks > 0) | (not _uses_marks(tree, test, branches))
    if not is_tested.any():
        raise InputError(
            f"The tree has no marked branches for {test} to test. Write #1 or {{Test}} after them "
            "in its file, or use Tree.mark (--foreground in a shell)."
        )
    if is_tested.all() and test in _COMPARING_BRANCHES:
        raise InputError(f"{test} compares marked branches with the others, so it cannot test all.")
    return is_tested


def _test_gene(
    given: Any, tree: Any, test: str, branches: str | None, engine: str, progress: bool | None
) -> SelectionTest:
    expect(given, Alignment, "read_alignment")
    expect(tree, Tree, "read_tree or parse_newick")
    if given.alphabet.genetic_code is None:
        raise InputError(
            f"The alignment is {given.alphabet.name}. Read it with the alphabet 'codon'."
        )
    alignment, positions = apply_assumptions(given)
    match(tree.names, alignment.names)
    # Only for branch-site can the two branches at the root differ, as they can in codeml.
    tree = tree if test == "branch-site" else tree.unroot()
    is_tested = _tested(tree, test, branches)
    if may_be_constant(alignment).all():
        raise InputError("No codon differs among the sequences, so there is nothing to test.")
    with checkpoints.task("selection") as task:
        settings = test, alignment.alphabet.genetic_code, is_tested.tolist()
        task.check(lambda: checkpoints.digest(settings, alignment.to_dict(), tree.newick()))
        if (fields := task.restore(storage.decode)) is None:
            fields = _findings(alignment, tree, test, is_tested, engine, progress)._asdict()
            task.record(lambda: storage.encode(fields))
    findings = Findings(**{name: _on_host(x) for name, x in fields.items()})
    if not np.isfinite([findings.log_likelihood, findings.null_log_likelihood or 0]).all():
        raise InputError(f"{test} found no estimates under which these data are possible.")
    if not findings.converged:
        warn(f"One of the fits of {test} did not converge.", RuntimeWarning)
    names = {"branch": np.arange(len(is_tested)), "node": node_names(tree)}
    return SelectionTest(
        test=test,
        log_likelihood=findings.log_likelihood,
        null_log_likelihood=findings.null_log_likelihood,
        p_value=findings.p_value,
        parameters=findings.parameters,
        tree=tree.with_lengths(findings.lengths),
        is_tested=is_tested,
        sites={"site": positions + 1} | findings.sites,
        branches=findings.branches and names | {"length": findings.lengths} | findings.branches,
        converged=findings.converged,
    )


def _on_host(value: Any) -> Any:
    """Dicts keep their order, which JAX would sort."""
    if isinstance(value, dict):
        return {name: jax.device_get(x) for name, x in value.items()}
    return jax.device_get(value)


def _findings(
    alignment: Alignment,
    tree: Tree,
    test: str,
    is_tested: Bool[np.ndarray, " branch"],
    engine: str,
    progress: bool | None,
) -> Findings:
    options = {"engine": engine, "progress": progress}
    if test in site_models.PAIRS:
        marked = tree.with_marks(is_tested & ~is_tested.all())
        return site_models.compare_pair(site_models.PAIRS[test], alignment, marked, options)
    baseline = fit_baseline(alignment, tree, is_tested, options)
    if test == "aBSREL":
        return by_branch.absrel(baseline, progress)
    if test in ("FEL", "MEME"):
        model = by_site.FEL() if test == "FEL" else by_site.MEME()
        return by_site.at_each_site(model, alignment, baseline, progress)
    with bars.counter(progress, f"Fits of {test}") as bar:
        return (by_gene.busted if test == "BUSTED" else by_gene.relax)(baseline, bar.update)
