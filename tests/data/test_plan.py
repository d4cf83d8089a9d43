import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lit_seq.data.plan import BatchPlan


@given(st.lists(st.integers(1, 300), min_size=1), st.integers(1, 600), st.integers(1, 6), st.none() | st.integers(1, 5))
def test_every_example_is_in_one_batch_within_the_limits(lengths, budget, multiple, most_rows):
    lengths = np.array(lengths)
    plan = BatchPlan(lengths, budget, multiple, most_rows)
    for batches in (plan.batches(), plan.batches(np.random.default_rng(0))):
        assert len(batches) == len(plan) and len(plan) % multiple == 0
        assert sorted(np.concatenate(batches)) == list(range(len(lengths)))
        for rows in batches:
            assert len(rows) <= 1 or len(rows) * lengths[rows].max() <= budget
            assert len(rows) <= (most_rows or len(lengths))


def test_a_seed_decides_both_the_order_and_the_company_of_examples():
    plan = BatchPlan(np.repeat([3, 5, 9], 40), 30)
    first, again, other = ([set(rows) for rows in plan.batches(np.random.default_rng(seed))] for seed in (0, 0, 1))
    assert first == again
    assert list(map(len, first)) != list(map(len, other))
    assert any(rows not in other for rows in first)
