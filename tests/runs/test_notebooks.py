"""Fitting from an interactive Python, where the user goes on with the model."""

import os
import signal
import sys

import nbformat
import pytest
import torch
from nbclient import NotebookClient

import lit_seq
from lit_seq.errors import in_notebook
from tests import toys
from tests.runs import harness


def _in_notebook(cell):
    def run():
        sys.ps1 = ">>> "
        torch.cuda._is_in_bad_fork = lambda: False  # unlike a notebook, this is a fork, which CUDA builds notice
        cell()

    assert harness.in_new_process(run) is None


def _forking(**settings):
    return toys.trainer(strategy="ddp_notebook", devices=2, **settings)


def _loss(model):
    return -sum(score["log_prob"] for score in model.score(*zip(*toys.pairs(20, seed=2), strict=True)))


def test_the_model_comes_back_from_forked_ranks_and_a_second_fit_goes_on(tmp_path):
    def cell():
        model, data = toys.translator(), toys.pair_data(valid=toys.pairs(2, seed=1))
        callbacks = [lit_seq.RunFolder(tmp_path), lit_seq.MovingAverage()]
        _forking(max_epochs=1, callbacks=callbacks).fit(model, data)
        assert model.translate(["ant bee"]) == lit_seq.load(tmp_path).translate(["ant bee"])
        harness.assert_same_weights(model, lit_seq.load(tmp_path))
        torch.set_num_threads(2)
        os.environ["OMP_NUM_THREADS"] = "2"
        torch.ones(10**6).exp()  # starts OpenMP's threads, which a fork does not survive
        first = _loss(model)
        _forking(max_epochs=1).fit(model, data)
        assert _loss(model) < first

    _in_notebook(cell)


@pytest.mark.parametrize("forked", [False, True])
def test_an_interrupted_cell_leaves_a_usable_model(forked, tmp_path):
    def cell():
        notebook, handler = os.getpid(), signal.getsignal(signal.SIGINT)
        model, data = toys.translator(), toys.pair_data(valid=toys.pairs(2, seed=1))
        callbacks = [lit_seq.RunFolder(tmp_path), harness.At(3, lambda *_: os.kill(notebook, signal.SIGINT))]
        trainer = _forking if forked else toys.trainer
        trainer(max_steps=10_000, callbacks=callbacks).fit(model, data)
        assert 3 <= harness.read(tmp_path / "last.ckpt")["global_step"] < 10_000
        assert signal.getsignal(signal.SIGINT) is handler
        harness.assert_same_weights(model, lit_seq.load(tmp_path))
        first = _loss(model)
        trainer(max_epochs=1).fit(model, data)
        assert _loss(model) < first

    _in_notebook(cell)


def test_the_same_trainer_goes_on_to_its_budget_after_an_interruption(tmp_path):
    def cell():
        model, data = harness.toy_language()
        callbacks = [lit_seq.RunFolder(tmp_path), lit_seq.MovingAverage(), harness.signal_at(3, signal.SIGINT)]
        trainer = toys.trainer(max_steps=8, callbacks=callbacks)
        trainer.fit(model, data)
        assert trainer.global_step == 3
        trainer.fit(model, data)
        assert harness.validated_steps(tmp_path) == list(range(1, 9))

    _in_notebook(cell)


def test_a_mistake_on_forked_ranks_is_raised_as_itself():
    def cell():
        with pytest.raises(lit_seq.UserError, match=r"missing\.txt"):
            _forking(max_steps=1).fit(toys.language_model(), toys.text_data(train="missing.txt"))

    _in_notebook(cell)


def test_a_kernel_is_a_notebook_but_a_program_that_starts_one_is_not():
    cell = nbformat.v4.new_code_cell("from lit_seq.errors import in_notebook\nin_notebook()")
    NotebookClient(nbformat.v4.new_notebook(cells=[cell]), timeout=200).execute()
    assert cell.outputs[-1].data["text/plain"] == "True"
    assert "ipykernel" in sys.modules
    assert not in_notebook()
