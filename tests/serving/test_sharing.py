import multiprocessing
import os
import threading

import pytest
import torch

from lit_seq import UserError
from lit_seq.forking import can_fork
from lit_seq.serving.calling_thread import CallingThread
from lit_seq.serving.sharing import shared_search
from tests import toys

forks = pytest.mark.skipif(not can_fork(), reason="only Linux forks")


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@forks
@pytest.mark.parametrize("count", [2, 3])
def test_processes_share_a_round_and_give_the_answers_of_one(copy_model, threads, monkeypatch, count):
    lines, plain = [*toys.lines(20), "", ""], copy_model.search
    expected = copy_model.translate(lines)
    monkeypatch.setattr(copy_model, "search", lambda part, beam: [(each["text"], os.getpid()) for each in plain(part)])
    threads(count)
    before = set(multiprocessing.active_children())
    with shared_search([copy_model]) as search:
        texts, processes = zip(*search(copy_model, lines, {"beam": 5}), strict=True)
        assert list(texts) == expected and len(set(processes)) > 1 and torch.get_num_threads() == count
        for helper in set(multiprocessing.active_children()) - before:
            helper.kill()
            helper.join()
        assert search(copy_model, lines, {"beam": 5}) == [(text, os.getpid()) for text in expected]


@forks
def test_an_error_in_a_shared_round_keeps_its_kind(copy_model, threads):
    threads(2)
    with shared_search([copy_model]) as search, pytest.raises(UserError, match="beam"):
        search(copy_model, toys.lines(20), {"beam": 0})
    assert torch.get_num_threads() == 2


def test_the_calling_thread_does_the_work_of_another_and_gets_its_error():
    executor, seen = CallingThread(), []

    def other():
        seen.extend([threading.get_ident(), executor.submit(threading.get_ident).result()])
        executor.submit(int, "x").result()

    with pytest.raises(ValueError, match="'x'"):
        executor.work_during(other)
    assert seen[0] != seen[1] == threading.get_ident()
