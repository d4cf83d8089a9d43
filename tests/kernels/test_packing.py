import torch
from torch import nn

from lit_seq.kernels.packing import Packing


def test_packing_drops_padding_and_changes_no_value_or_gradient():
    mask = torch.arange(30) < torch.randint(1, 30, (20, 1))
    x = torch.randn(20, 30, 4, dtype=torch.float64, requires_grad=True)
    layer, packing = nn.Linear(4, 3).double(), Packing(mask.shape, mask)
    assert mask.sum() <= len(packing.pack(x)) < mask.sum() + 64
    assert packing.pack_weights(torch.ones(20, 30)).sum() == mask.sum()
    ours, theirs = packing.unpack(layer(packing.pack(x)))[mask], layer(x)[mask]
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), [x, layer.weight]) for y in (ours, theirs)))


def test_batches_of_any_size_are_packed_into_few_numbers_of_rows():
    def rows(tokens):
        mask = torch.ones(1, tokens, dtype=torch.bool)
        return len(Packing(mask.shape, mask).pack(mask))

    packed = {tokens: rows(tokens) for tokens in range(512, 16_384, 13)}
    assert len(set(packed.values())) <= 130
    assert all(tokens <= count <= 1.03 * tokens + 64 for tokens, count in packed.items())
