import torch
import torch.nn.functional as F

import lit_seq
from tests import toys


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
