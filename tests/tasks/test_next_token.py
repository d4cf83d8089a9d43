import os
import shutil

import pytest
import torch
import torch.nn.functional as F

import lit_seq
from lit_seq.layers.dropout import Dropout
from lit_seq.layers.transformer_layers import rotate, rotations
from tests import toys


class Doubled(lit_seq.AddOn):
    name = "size"

    def weights(self, step):
        return torch.full(step.batch.mask.shape, 2.0)

    def penalty(self, step):
        return step.output.hidden[step.batch.mask].abs().sum()


def test_the_training_loss_is_the_plain_one_with_the_add_ons_weights_and_penalty(monkeypatch):
    data = toys.pair_data(300, batch_tokens=2000)
    model = lit_seq.Translator(toys.transformer(dropout=0.0), add_ons=[Doubled()], label_smoothing=0.1).double()
    model.set_vocabulary(data.vocabulary)
    monkeypatch.setattr(model, "log_dict", lambda *_, **__: None)
    batch = max(data.train_dataloader(), key=lambda batch: batch.tokens)
    ours, tokens = model.summed_loss(batch)

    hidden = model(batch).hidden[batch.mask]
    logits = F.linear(hidden, model.head.weight, model.head.bias)
    plain = 2 * F.cross_entropy(logits, batch.targets[batch.mask], reduction="sum", label_smoothing=0.1)
    plain = plain + hidden.abs().sum()
    assert tokens == len(hidden) < batch.mask.numel()
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(loss, model.parameters()) for loss in (ours, plain)))


class Penalty(lit_seq.AddOn):
    def __init__(self, source):
        super().__init__()
        self.source = source

    def penalty(self, step):
        return torch.tensor(0.0) if self.source == "idle" else getattr(step, self.source)(step.output.hidden).sum()


def _gradients(*add_ons):
    torch.manual_seed(0)
    data = toys.pair_data(300, batch_tokens=2000)
    model = lit_seq.Translator(toys.transformer(dropout=0.0), add_ons=add_ons, label_smoothing=0).double()
    model.set_vocabulary(data.vocabulary)
    model.log_dict = lambda *_, **__: None
    loss, _ = model.summed_loss(max(data.train_dataloader(), key=lambda batch: batch.tokens))
    return torch.cat([each.flatten() for each in torch.autograd.grad(loss, model.parameters())])


def test_a_penalty_of_the_token_losses_doubles_the_gradient_and_one_without_a_gradient_is_refused():
    torch.testing.assert_close(_gradients(Penalty("token_losses")), 2 * _gradients())
    torch.testing.assert_close(_gradients(Penalty("idle")), _gradients())
    with pytest.raises(lit_seq.UserError, match=r"penalty of Penalty has no gradient.*step.token_losses"):
        _gradients(Penalty("nll"))


@pytest.mark.parametrize(("model", "data"), [(toys.translator, toys.pair_data), (toys.language_model, toys.text_data)])
def test_bfloat16_training_stays_close_to_float32(model, data):
    losses = []
    for precision in ("32-true", "bf16-mixed"):
        torch.manual_seed(0)
        trainer = toys.trainer(max_steps=5, precision=precision, val_check_interval=5)
        trainer.fit(model(), data())
        losses.append(trainer.callback_metrics["val_loss"].item())
    assert losses[0] != losses[1]
    assert losses[0] == pytest.approx(losses[1], rel=0.03)


def test_compiled_training_equals_eager_and_does_not_compile_for_every_shape_or_dropout_rate():
    graphs, losses = [], []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    for compiles in (False, True):
        torch.manual_seed(0)
        network = toys.transformer(dropout=1e-9, dropout_warmup=2)
        model = lit_seq.Translator(network, optimizer=lit_seq.AdamW(), compile=compiles)
        trainer = toys.trainer(max_epochs=1, limit_val_batches=0)
        with torch.compiler.set_stance(force_backend=backend):
            trainer.fit(model, toys.pair_data(100))
        losses.append(trainer.callback_metrics["train_loss"].item())
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    assert len({batch.targets.shape for batch in toys.pair_data(100).train_dataloader()}) >= 5
    assert 1 <= len(graphs) <= 2


class Rotating(lit_seq.Backbone):
    """The layers that have a branch for the compiler and need no matrix product, so that two C++ kernels suffice."""

    def __init__(self):
        super().__init__()
        self.dim, self.dropout = 4, Dropout(1e-9)

    def forward(self, x, state):
        return lit_seq.Output(self.dropout(rotate(x, rotations(0, x.shape[1], self.dim, x))))


@pytest.mark.skipif(not shutil.which(os.environ.get("CXX", "g++")), reason="Inductor needs a C++ compiler.")
def test_inductor_gives_the_loss_and_gradients_of_eager_training(monkeypatch):
    monkeypatch.setattr("torch._inductor.config.cpp.vec_isa_ok", False)  # both take longer than they save here
    monkeypatch.setattr("torch._inductor.config.cpp_cache_precompile_headers", False)
    data, results = toys.text_data(10), []
    batch = next(iter(data.train_dataloader()))
    torch.compiler.reset()
    for compiles in (False, True):
        torch.manual_seed(0)
        model = lit_seq.LanguageModel(Rotating(), compile=compiles)
        model.set_vocabulary(data.vocabulary)
        hidden = model.training_pass(batch).hidden
        assert ("Compiled" in hidden.grad_fn.name()) == compiles
        results.append((hidden, torch.autograd.grad(hidden.sin().sum(), model.embeddings.parameters())))
    torch.testing.assert_close(*results)


def test_dropout_warms_up_over_passes():
    model, rates = lit_seq.LanguageModel(lit_seq.LSTM(8, dropout=0.4, dropout_warmup=2)), {}
    model.network.dropout.register_forward_hook(lambda layer, *_: rates.update({model.current_epoch: layer.p} | rates))
    toys.trainer(max_epochs=4, limit_val_batches=0).fit(model, toys.text_data(10))
    assert list(rates.values()) == pytest.approx([0, 0.2, 0.4, 0.4])
    assert model.network.dropout.p == 0.4


def test_padding_adds_nothing_to_a_networks_penalties(monkeypatch):
    data = lit_seq.LinesDataModule(toys.lines(20), tokenizer=lit_seq.Words())
    model = lit_seq.LanguageModel(lit_seq.AWDLSTM(8, 1, None, 0.0, 0.0, 0.0, 0.0, activation_penalty=100)).double()
    model.set_vocabulary(data.vocabulary)
    monkeypatch.setattr(model, "log_dict", lambda *_, **__: None)
    monkeypatch.setattr(type(model), "data", data)
    lines = [[2, 3, 4, 5, 6, 0], [7, 0]]
    together, *alone = (model.summed_loss(lit_seq.Batch.of(each))[0] for each in (lines, lines[:1], lines[1:]))
    torch.testing.assert_close(together, sum(alone))
