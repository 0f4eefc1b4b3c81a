import io

import jax
import numpy as np
import pytest

import phylojax as pj

FIRST = pj.parse_newick("((a:1,b_c:2)90:3,(d:4,e:5):6);")


def test_a_stack_has_each_tree_on_the_tips_of_the_first():
    text = "((a:1,b_c:2)90:3,(d:4,e:5):6);\n[&lnP=-3](e:1,('b c'[&rate=2]:2,(d:3,a:4):5):6);"
    stack = pj.stack_trees(pj.iter_trees(io.StringIO(text)))
    assert (stack.names, stack.rooted) == (FIRST.names, True)
    assert stack.parents.tolist() == [[4, 4, 5, 5, 6, 6], [4, 5, 4, 6, 5, 6]]
    assert stack.lengths.tolist() == [[1, 2, 4, 5, 3, 6], [4, 2, 3, 1, 5, 6]]
    second = jax.tree.map(lambda x: x[1], stack)
    assert second.newick() == "(((a:4.0,d:3.0):5.0,b_c:2.0):6.0,e:1.0);"
    np.testing.assert_array_equal(jax.vmap(lambda x: x.lengths.sum())(stack), [21, 21])


@pytest.mark.parametrize(
    ("trees", "message"),
    [
        ([], "no trees"),
        (FIRST, "Expected a list of trees"),
        ([FIRST, "(a,b);"], "Tree 2: Expected Tree"),
        ([FIRST, FIRST.rename({"e": "f"})], "Tree 2: Its taxa differ.*'e', 'f'"),
        ([FIRST, FIRST, pj.parse_newick("((a,b_c,d),e);")], "Tree 3: It has 5 branches.*has 6"),
        ([FIRST, FIRST.unroot()], "Tree 2: Only one.*is rooted"),
    ],
)
def test_trees_that_cannot_be_stacked_are_refused(trees, message):
    with pytest.raises(pj.InputError, match=message):
        pj.stack_trees(trees)
