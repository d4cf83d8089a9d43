import pytest
import torch

from lit_seq import Averaging, BiLSTM, UserError

LENGTHS = torch.tensor([2, 5, 1, 5, 3])


@pytest.mark.parametrize("pooling", ["mean", "max"])
@pytest.mark.parametrize("kind", [Averaging, BiLSTM])
def test_a_batch_gives_what_each_sentence_does_alone(kind, pooling):
    network, table, ids = kind(6, pooling).eval(), torch.randn(9, 6), torch.randint(9, (16,))
    sentences = table[ids].split(LENGTHS.tolist())
    states = [network.lstm(sentence)[0] for sentence in sentences] if kind is BiLSTM else sentences
    expected = torch.stack([each.mean(0) if pooling == "mean" else each.amax(0) for each in states])
    torch.testing.assert_close(network(table[ids], LENGTHS), expected)
    torch.testing.assert_close(network.encode(table, ids, LENGTHS), expected)


@pytest.mark.parametrize("kind", [Averaging, BiLSTM])
def test_dropout_takes_effect_in_training_only(kind):
    network, inputs = kind(6, dropout=0.3), (torch.randn(16, 6), torch.arange(16), LENGTHS)
    assert not torch.equal(network.encode(*inputs), network.encode(*inputs))
    assert torch.equal(network.eval().encode(*inputs), network.encode(*inputs))


@pytest.mark.parametrize("settings", [{"dim": 7}, {"pooling": "sum"}])
def test_bad_settings_are_named(settings):
    with pytest.raises(UserError, match=next(iter(settings))):
        BiLSTM(**settings)
