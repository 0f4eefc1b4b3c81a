import numpy as np
import pytest

import phylojax as pj


@pytest.mark.slow
def test_partitions_of_one_process_are_merged_and_others_are_not(primates, tmp_path):
    tree = primates[1].select(primates[1].names[:6])
    slow, fast = "JC+B{0.3}", "HKY{12}+F{0.4,0.3,0.1,0.2}+B{2}"
    models = {"a": slow, "b": fast, "c": slow, "d": fast}
    genes = {k: pj.simulate(tree, x, 400, seed=ord(k)).alignment for k, x in models.items()}
    alignment, partitions = pj.concatenate(genes)
    scheme = pj.merge_partitions(alignment, partitions)
    assert {name: part.model for name, part in scheme.items()} == {"a_c": "JC", "b_d": "HKY+F"}
    assert scheme["a_c"].sites.tolist() == [*range(400), *range(800, 1200)]
    for name in "scheme.nex", "scheme.txt":
        pj.write_partitions(scheme, tmp_path / name)
        read = pj.read_partitions(tmp_path / name, alignment.n_sites)
        assert [x.model for x in read.values()] == ["JC", "HKY+F"]
        np.testing.assert_array_equal(read["b_d"].sites, scheme["b_d"].sites)


def test_there_must_be_partitions(primates):
    with pytest.raises(pj.InputError, match="no partitions"):
        pj.merge_partitions(primates[0], None)
