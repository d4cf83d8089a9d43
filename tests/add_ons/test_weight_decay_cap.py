import pytest

import lit_seq
from tests import toys


@pytest.mark.parametrize(("accumulate", "passes", "decay"), [(1, 4, 0.25), (2, 8, 0.25), (1, 1, 0.3)])
def test_the_decay_is_lowered_only_where_it_would_act_within_fewer_passes(accumulate, passes, decay):
    add_ons, optimizer = [lit_seq.WeightDecayCap(passes)], lit_seq.AdamW(0.1, weight_decay=0.3)
    model = lit_seq.Translator(toys.transformer(), add_ons=add_ons, optimizer=optimizer)
    data = toys.pair_data(train=[("ant bee", "ANT BEE")] * 100, batch_tokens=30)  # ten batches
    (trainer := toys.trainer(max_steps=1, limit_val_batches=0, accumulate_grad_batches=accumulate)).fit(model, data)
    assert [group["weight_decay"] for group in trainer.optimizers[0].param_groups] == pytest.approx([decay, decay, 0])
