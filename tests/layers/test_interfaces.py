import pytest
import torch
from torch import nn

import lit_seq
from lit_seq.layers.dropout import Dropout
from lit_seq.layers.interfaces import inference, select_rows
from lit_seq.layers.transformer_layers import sinusoids
from lit_seq.part import build
from tests import toys

TRANSFORMERS = [
    {"positions": "sinusoidal", "activation": "relu"},
    {"positions": "rotary", "activation": "swiglu"},
    {"positions": "none", "activation": "gelu"},
]


def test_inference_restores_each_submodules_mode():
    model = nn.Sequential(Dropout(0.5), Dropout(0.5).eval())
    with inference(model):
        assert not any(module.training for module in model.modules())
    assert [module.training for module in model.modules()] == [True, True, False]


def random(*shape):
    return torch.randn(*shape, dtype=torch.float64)


@pytest.mark.parametrize("kind", [lit_seq.LSTM, lit_seq.GRU, lit_seq.Elman])
def test_a_backbone_in_pieces_with_reordered_rows_equals_the_full_pass(kind):
    network = build(kind(8, layers=2, hidden=5).describe()).double().eval()
    x, rows = random(3, 6, 8), torch.tensor([2, 0, 0])
    full = network(x, network.initial_state(x)).hidden
    start = network(x[:, :2], network.initial_state(x))
    torch.testing.assert_close(start.hidden, full[:, :2])
    state = select_rows(start.state, rows)
    for step in range(2, 6):
        output = network(x[rows, step : step + 1], state)
        torch.testing.assert_close(output.hidden[:, 0], full[rows, step])
        state = output.state


@pytest.mark.parametrize("settings", TRANSFORMERS)
def test_cached_decoding_with_shared_memory_equals_the_full_pass(settings):
    network = toys.transformer(decoder_layers=2, **settings).double().eval()
    x, mask, y = random(2, 5, 16), torch.arange(5) < torch.tensor([[5], [2]]), random(6, 7, 16)
    full = network.decode(y, network.encode(x.repeat_interleave(3, 0), mask.repeat_interleave(3, 0))).hidden
    memory, state, pieces = network.encode(x, mask), None, []
    for piece in y.split([1, 1, 3, 2], 1):
        output = network.decode(piece, memory, state)
        pieces.append(output.hidden)
        state = output.state
    torch.testing.assert_close(torch.cat(pieces, 1), full)


@pytest.mark.parametrize("settings", TRANSFORMERS)
def test_padding_changes_no_output_and_no_gradient(settings):
    network = toys.transformer(**settings).double().eval()
    x, y, (source, target) = random(12, 20, 16), random(12, 20, 16), torch.randint(1, 20, (2, 12, 1))
    mask = torch.arange(20) < target
    together = network.decode(y, network.encode(x, torch.arange(20) < source), mask=mask).hidden[mask]
    alone = torch.cat(
        [
            network.decode(y[n, None, :t], network.encode(x[n, None, :s], torch.ones(1, s, dtype=torch.bool))).hidden[0]
            for n, (s, t) in enumerate(zip(source, target, strict=True))
        ]
    )
    torch.testing.assert_close(together, alone)
    gradients = (torch.autograd.grad(hidden.sin().sum(), network.parameters()) for hidden in (together, alone))
    torch.testing.assert_close(*gradients)


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
def test_the_transformer_equals_torchs():
    ours = toys.transformer(dropout=0.0, **TRANSFORMERS[0]).double()
    theirs = nn.Transformer(16, 2, 1, 1, 32, 0.0, batch_first=True, norm_first=True, bias=False).double()
    for layer, block in (
        (theirs.encoder.layers[0], ours.encoder.blocks[0]),
        (theirs.decoder.layers[0], ours.decoder.blocks[0]),
    ):
        layer.self_attn.in_proj_weight = block.attention.query_key_value.weight
        layer.self_attn.out_proj.weight = block.attention.output.weight
        layer.linear1.weight, layer.linear2.weight = block.feed_forward.expand.weight, block.feed_forward.output.weight
    layer.multihead_attn.in_proj_weight.data = torch.cat([block.cross.query.weight, block.cross.key_value.weight]).data
    layer.multihead_attn.out_proj.weight = block.cross.output.weight

    x, y, mask = random(2, 4, 16), random(2, 4, 16), torch.arange(4) < torch.tensor([[4], [2]])
    expected = theirs(
        *(4 * side + sinusoids(0, 4, 16, side) for side in (x, y)),
        tgt_mask=~torch.ones(4, 4, dtype=torch.bool).tril(),
        src_key_padding_mask=~mask,
        memory_key_padding_mask=~mask,
    )
    torch.testing.assert_close(ours.decode(y, ours.encode(x, mask)).hidden, expected)


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: lit_seq.Transformer(dim=30, heads=4), "dim"),
        (lambda: lit_seq.Transformer(dropout=1.0), "dropout"),
        (lambda: lit_seq.Transformer(decoder_layers=0), "decoder_layers"),
        (lambda: lit_seq.Transformer(activation="tanh"), "activation"),
        (lambda: lit_seq.LSTM(layers=0), "layers"),
        (lambda: lit_seq.Translator(lit_seq.LSTM(4)), "EncoderDecoder"),
        (lambda: lit_seq.Muon(lr=-1), "lr"),
    ],
)
def test_an_impossible_setting_is_refused_by_name(make, named):
    with pytest.raises(lit_seq.UserError, match=named):
        make()


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("shared", [True, False])
def test_embeddings_are_one_table_only_where_asked(tied, shared):
    model = lit_seq.Translator(toys.transformer(), embeddings=lit_seq.Embeddings(shared), head=lit_seq.Softmax(tied))
    model.set_vocabulary(toys.pair_data().vocabulary)
    tables = [parameter for parameter in model.parameters() if parameter.shape == (len(model.vocabulary.target), 16)]
    assert len(tables) == 3 - tied - shared
