import pytest
import torch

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
