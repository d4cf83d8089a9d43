import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from lit_seq.decoding.workers import side_by_side
from tests import toys


@pytest.fixture
def two_threads(monkeypatch):
    """Only pretend: a pool of OpenMP's threads would hang the processes that later tests fork."""
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(torch, "set_num_threads", (asked := []).append)
    return asked


def test_each_search_has_half_the_batches_and_threads_and_the_callers_precision(two_threads):
    met = threading.Barrier(2, timeout=30)

    def search(batches):
        met.wait()
        return list(batches), (torch.ones(1, 1, requires_grad=True) @ torch.ones(1, 1))

    with torch.autocast("cpu"):
        (even, product), (odd, _) = side_by_side(search, range(5))
    assert (even, odd, two_threads) == ([0, 2, 4], [1, 3], [1, 1, 2, 2])
    assert product.dtype == torch.bfloat16 and not product.requires_grad


def test_a_fault_reaches_the_caller_and_ends_the_other_search(two_threads):
    def search(batches):
        for batch in batches:
            if batch == 0:
                raise MemoryError
            done.append(batch)
            threading.Event().wait(0.01)

    done = []
    with pytest.raises(MemoryError):
        side_by_side(search, range(2000))
    assert len(done) < 500


def test_two_searches_find_what_one_does(copy_model, monkeypatch, request):
    monkeypatch.setattr("lit_seq.translation.ensemble.SEARCH_TOKENS", 200)
    alone = copy_model.translate(toys.lines(40))
    asked = request.getfixturevalue("two_threads")
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(copy_model.translate, toys.lines(40)).result() == alone and asked
