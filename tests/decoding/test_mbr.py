from lit_seq.decoding.mbr import rank_by_risk


def test_a_sample_counts_as_often_as_it_was_drawn():
    assert rank_by_risk(["cat", "dog"], ["cat", "dog", "dog"]) == [1, 0]
    assert rank_by_risk(["cat", "dog"], ["cat", "cat", "dog"]) == [0, 1]
