import pytest
import torch
import torch.nn.functional as F

import lit_seq
from tests import toys


@pytest.mark.parametrize(("accumulate", "passes", "decay"), [(1, 4, 0.25), (2, 8, 0.25), (1, 1, 0.3)])
def test_the_decay_is_lowered_only_where_it_would_act_within_fewer_passes(accumulate, passes, decay):
    add_ons, optimizer = [lit_seq.WeightDecayCap(passes)], lit_seq.AdamW(0.1, weight_decay=0.3)
    model = lit_seq.Translator(toys.transformer(), add_ons=add_ons, optimizer=optimizer)
    data = toys.pair_data(train=[("ant bee", "ANT BEE")] * 100, batch_tokens=30)  # ten batches
    (trainer := toys.trainer(max_steps=1, limit_val_batches=0, accumulate_grad_batches=accumulate)).fit(model, data)
    assert [group["weight_decay"] for group in trainer.optimizers[0].param_groups] == pytest.approx([decay, decay, 0])


def trained(dropout, *add_ons):
    torch.manual_seed(0)
    model = lit_seq.Translator(toys.transformer(dropout=dropout), add_ons=add_ons)
    toys.trainer(max_steps=2, limit_val_batches=0).fit(model, toys.pair_data(train=[("ant", "ANT")] * 100))
    return torch.nn.utils.parameters_to_vector(model.parameters())


def test_four_times_the_tokens_get_half_the_dropout_and_no_penalty():
    plain = trained(0.2)
    assert torch.equal(plain, trained(0.4, lit_seq.DropoutCap(50), lit_seq.Consistency(start=0, most_tokens=199)))
    assert torch.equal(plain, trained(0.2, lit_seq.DropoutCap(800)))
    assert not torch.equal(plain, trained(0.2, lit_seq.Consistency(start=0, most_tokens=200)))


def test_the_gradient_through_both_passes_is_half_that_of_the_papers_loss(monkeypatch):
    data, add_on = toys.pair_data(), lit_seq.Consistency(weight=3, start=0, both=True)
    model = lit_seq.Translator(toys.transformer(dropout=0.3), add_ons=[add_on], label_smoothing=0).double()
    model.set_vocabulary(data.vocabulary)
    monkeypatch.setattr(model, "log_dict", lambda *_, **__: None)
    batch = next(iter(data.train_dataloader()))
    torch.manual_seed(1)
    ours, _ = model.summed_loss(batch)

    torch.manual_seed(1)
    p, q = (model.head.log_probs(model(batch).hidden[batch.mask]) for _ in range(2))
    nll = sum(F.nll_loss(each, batch.targets[batch.mask], reduction="sum") for each in (p, q))
    divergence = sum(F.kl_div(*pair, reduction="sum", log_target=True) for pair in ((p, q), (q, p)))
    papers = nll + 3 / 2 * divergence
    torch.testing.assert_close(*(torch.autograd.grad(loss, model.parameters()) for loss in (ours, papers / 2)))
