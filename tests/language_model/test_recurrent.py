"""One contract for all networks, and any of the language models with any head and add-on."""

import json

import pytest
import torch
from torch import nn

import lit_seq
from lit_seq import UserError
from lit_seq.layers.dropout import LockedDropout
from tests import toys
from tests.runs import harness
from tests.translation.test_transformer import NETWORKS

BACKBONES = {
    "lstm": lambda: lit_seq.LSTM(16, 2, 6, dropout=0.1),
    "gru": lambda: lit_seq.GRU(16, dropout=0.1),
    "elman": lambda: lit_seq.Elman(16, dropout=0.1),
    "lstm with feed-forward": lambda: lit_seq.LSTM(16, dropout=0.1, feed_forward=8),
    "awd-lstm": lambda: lit_seq.AWDLSTM(16, 2, 12, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1),
    "qrnn": lambda: lit_seq.QRNN(16, 2, 12, 0.1, 0.1, 0.1, 0.1, norm=True),
    "relational": lambda: lit_seq.RelationalMemory(16, slots=2, heads=2, head_dim=8, key_dim=4, blocks=2, dropout=0.1),
    "transformer": lambda: lit_seq.CausalTransformer(16, 2, context=4, heads=2, feed_forward=16, dropout=0.1),
}


@pytest.mark.parametrize("make", [*BACKBONES.values(), *NETWORKS.values()], ids=[*BACKBONES, *NETWORKS])
def test_our_networks_keep_the_contract(make):
    assert lit_seq.check_network(make()) is None


class Faulty(lit_seq.Backbone):
    def __init__(self, fault):
        super().__init__()
        self.dim, self.fault, self.gru, self.spare = 4, fault, nn.GRU(4, 4, batch_first=True), nn.Linear(1, 1)

    def forward(self, x, state):
        x = x + x.mean(1, keepdim=True) * (self.fault == "causal") + torch.rand(()) * (self.fault == "second time")
        state = None if state is None or self.fault == "in steps" else state.reshape(1, -1, 4)
        hidden, state = self.gru(x, state)
        return lit_seq.Output(hidden, state if self.fault == "axis 0" else state[0])


@pytest.mark.parametrize("fault", ["causal", "second time", "in steps", "axis 0", "spare.weight"])
def test_the_contract_names_a_fault(fault):
    with pytest.raises(UserError, match=fault):
        lit_seq.check_network(Faulty(fault))


@pytest.mark.parametrize(
    ("name", "head"),
    [
        *((name, lit_seq.Softmax) for name in BACKBONES),
        *((name, lit_seq.AdaptiveSoftmax) for name in ("lstm", "transformer")),  # the next test has it on all
    ],
)
def test_it_overfits_a_cycle_and_generates_it(name, head):
    model = lit_seq.LanguageModel(BACKBONES[name](), head=head(), optimizer=lit_seq.Muon(0.05))
    toys.trainer(max_steps=40, limit_val_batches=0).fit(model, toys.text_data(train=["a b c"] * 60, valid=["a b c"]))
    assert model.generate("a b c\na", 6, temperature=0) == "a b c\na b c\na b c"


@pytest.mark.parametrize("name", BACKBONES)
def test_it_trains_with_every_add_on_at_once(name, tmp_path):
    (tmp_path / "tags").write_text("ant X\nbee Y\n\ncat X\n")
    add_ons = [
        *(lit_seq.SelfPacing(samples=2), lit_seq.Consistency(start=0), lit_seq.WeightPenalty(l2=1e-4)),
        *(lit_seq.OutlierExposure(["hen gnu"] * 9, length=4), lit_seq.Tagging(tmp_path / "tags", batch_size=2)),
    ]
    if name == "transformer":
        with pytest.raises(UserError, match="CausalTransformer"):
            lit_seq.LanguageModel(BACKBONES[name](), add_ons=[lit_seq.SyntheticGradients()])
    else:
        add_ons.append(lit_seq.SyntheticGradients(hidden=4))
    model = lit_seq.LanguageModel(BACKBONES[name](), head=lit_seq.AdaptiveSoftmax(), add_ons=add_ons)
    trainer = toys.trainer(max_steps=3, val_check_interval=3, precision="bf16-mixed")
    trainer.fit(model, toys.text_data())
    assert all(trainer.callback_metrics[key] > 0 for key in ("exposure", "tag_loss", "weight_penalty", "val_loss"))


def test_all_additions_together_resume_exactly_on_two_ranks_across_the_switch_to_averaging(tmp_path):
    (tmp_path / "tags").write_text("ant X\nbee Y\n\ncat X\n")

    def make():
        add_ons = [lit_seq.SyntheticGradients(hidden=4), lit_seq.OutlierExposure(["hen gnu"] * 9, length=4)]
        add_ons.append(lit_seq.Tagging(tmp_path / "tags", tmp_path / "tags", batch_size=2))
        head = lit_seq.AdaptiveSoftmax([2, 9])
        model = lit_seq.LanguageModel(BACKBONES["awd-lstm"](), head=head, add_ons=add_ons, optimizer=lit_seq.SGD(5))
        return model, toys.text_data(train=["ant bee"] * 60 + toys.lines(9), valid=["cat dog eel"], variable_bptt=True)

    def runs():
        settings = {"max_steps": 8, "val_check_interval": 1}
        harness.fit(tmp_path / "whole", make, averaging := lit_seq.AveragedSGD(0), **settings)
        for step in (1, averaging.start, averaging.start + 2):
            harness.stop_at(step, tmp_path / "broken", make, lit_seq.AveragedSGD(0), **settings)
        harness.fit(tmp_path / "broken", make, lit_seq.AveragedSGD(0), **settings)

    assert harness.on_ranks(2, runs) == [None, None]
    harness.assert_same_runs(tmp_path / "whole", tmp_path / "broken")


def test_averaging_starts_as_in_the_worked_example_and_is_then_the_plain_mean():
    assert list(map(lit_seq.AveragedSGD(2).stalls, [5, 4, 4.5, 4.4, 4.3])) == [False] * 4 + [True]
    averaging, model, seen = lit_seq.AveragedSGD(), toys.language_model(), []
    model.on_train_batch_end = lambda *_: seen.append(model.head.bias.detach().clone())
    switch = harness.At(3, lambda *_: setattr(averaging, "start", 2))
    toys.trainer(max_steps=5, callbacks=[switch, averaging], limit_val_batches=0, enable_checkpointing=False).fit(
        model, toys.text_data()
    )
    torch.testing.assert_close(model.head.bias, torch.stack(seen[2:]).mean(0))


@pytest.mark.parametrize(("kind", "name"), [(lit_seq.AWDLSTM, "weight_hh_l0"), (lit_seq.QRNN, "weight")])
def test_weight_drop_masks_the_raw_weights_in_training_only(kind, name):
    network, x = kind(8, 1, None, 0.0, 0.0, 0.0, weight_dropout=0.5), torch.randn(2, 5, 8)
    first, second = (network(x, None).hidden for _ in range(2))
    first.sum().backward()
    assert not torch.equal(first, second)
    assert 0.3 < (getattr(network.layers[0], name).grad == 0).float().mean() < 0.7
    assert torch.equal(network.eval()(x, None).hidden, network(x, None).hidden)


def test_locked_dropout_and_the_penalties_on_the_output():
    assert torch.equal(*LockedDropout(0.5)(torch.ones(3, 2, 40)).unbind(1))
    network = lit_seq.AWDLSTM(8, 1, output_dropout=0.0)
    output = network(torch.randn(2, 5, 8), None)
    torch.testing.assert_close(output.penalties["activation_penalty"].mean(), 2 * output.hidden.square().mean())
    torch.testing.assert_close(
        output.penalties["temporal_penalty"][:, 1:].mean(), output.hidden.diff(dim=1).square().mean()
    )
    assert network(torch.randn(2, 1, 8), None).penalties["temporal_penalty"].sum() == 0


def test_permuting_slots_permutes_the_memory_and_closed_gates_keep_it():
    network = lit_seq.RelationalMemory(8, slots=3, heads=2, head_dim=4, gates="slot").eval()
    x, memory, order = torch.randn(2, 4, 8), torch.randn(2, 3, 8), [2, 0, 1]
    torch.testing.assert_close(network(x, memory[:, order]).state, network(x, memory).state[:, order])
    network.input_gates.bias.data = torch.tensor([-50.0, 50.0])
    torch.testing.assert_close(network(x, memory).state, memory)


@pytest.mark.parametrize("tied", [True, False])
def test_the_adaptive_softmax_sums_to_one_and_its_loss_is_the_nll_of_that(tied):
    embeddings, head = lit_seq.Embeddings(), lit_seq.AdaptiveSoftmax(tied=tied)
    embeddings.build(toys.text_data().vocabulary, 16, paired=False)
    head.build(embeddings, [3, 0, 50, 1, 30, 2, 8, 4, 1, 1])
    assert head._bounds == [(2, 5), (5, 10)] and head.order[:2].tolist() == [2, 4]
    hidden, targets, weights = torch.randn(30, 16), torch.arange(30) % 10, torch.rand(30)
    torch.testing.assert_close(head.log_probs(hidden).logsumexp(1), torch.zeros(30))
    ours, plain = head.loss(hidden, targets, weights), lit_seq.Head.loss(head, hidden, targets, weights)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(loss, list(head.parameters())) for loss, _ in (ours, plain)))


def test_an_adaptive_softmax_follows_the_counts_of_the_weights_that_it_loads(tmp_path):
    (tmp_path / "words").write_text("a\nb\nc\n")
    models = [lit_seq.LanguageModel(lit_seq.LSTM(8), head=lit_seq.AdaptiveSoftmax()) for _ in range(2)]
    for model, line in zip(models, ("a a a b", "c c c b"), strict=True):
        model.set_vocabulary(toys.text_data(train=[line], tokenizer=lit_seq.Words(file=tmp_path / "words")).vocabulary)
    models[1].load_state_dict(models[0].state_dict())
    assert models[1].score(["a c"]) == models[0].score(["a c"])


def test_samples_come_from_the_averaged_weights_that_are_saved(tmp_path):
    settings = {"max_steps": 30, "val_check_interval": 30, "samples": True}
    model = harness.fit(tmp_path, harness.toy_language, lit_seq.MovingAverage(), **settings)
    assert json.loads((tmp_path / "samples.json").read_text())["samples"] == model.samples()


@pytest.mark.parametrize("kind", [lit_seq.LSTM, lit_seq.AWDLSTM])
def test_a_feed_forward_layer_starts_silent_and_has_the_networks_dropout(kind):
    top = kind(8, 1, dropout=0.0, feed_forward=4, init="orthogonal").top
    x = torch.randn(2, 3, 8)
    assert top(x).equal(x)
    torch.nn.init.normal_(top.feed_forward.output.weight)
    assert top(x).equal(top(x)) and not top(x).equal(x)
