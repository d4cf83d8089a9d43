"""A subclass is treated as its parent is, and its own layers hold wherever the model goes."""

import pytest
import torch
import yaml

import lit_seq
from lit_seq import UserError
from lit_seq.cli.main import run
from tests import toys
from tests.runs import harness

pytestmark = pytest.mark.filterwarnings("ignore:.*also occur in training")

SHAPE = {"dim": 16, "encoder_layers": 1, "decoder_layers": 1, "heads": 2, "feed_forward": 32}


class Same(lit_seq.Transformer):
    pass


class SameEmbeddings(lit_seq.Embeddings):
    pass


class SameSoftmax(lit_seq.Softmax):
    pass


class WithParameter(lit_seq.Transformer):
    def __init__(self, **settings):
        super().__init__(**settings)
        self.extra = torch.nn.Parameter(torch.ones(()))


class Recency(lit_seq.SelfAttention):
    """Prefers near keys, so it depends on where each key stands."""

    def attend(self, query, key, value, mask, causal=False):
        places = torch.arange(key.shape[2])
        distances = places[-query.shape[2] :, None] - places
        scores = query @ key.mT - distances.abs()
        if self.causal:
            scores = scores.masked_fill(distances < 0, -torch.inf)
        if mask is not None:
            scores = scores.masked_fill(~mask, -torch.inf)
        return scores.softmax(-1) @ value


class WithRecency(lit_seq.Transformer):
    def make_attention(self, causal):
        return Recency(self.dim, self.shape.heads, 0.0, causal)


class CausalWithRecency(lit_seq.CausalTransformer):
    make_attention = WithRecency.make_attention


class Halved(lit_seq.Block):
    def forward(self, x, *others):
        output, cache = super().forward(x, *others)
        return (x + output) / 2, cache


class WithHalvedBlocks(lit_seq.Transformer):
    def make_block(self, causal, cross):
        return Halved(self.shape, self.make_attention(causal), self.make_cross_attention() if cross else None)


def trained(kind, steps=3, **parts):
    torch.manual_seed(0)
    model = lit_seq.Translator(kind(**SHAPE), **parts)
    toys.trainer(max_steps=steps, limit_val_batches=0).fit(model, toys.pair_data())
    return model


def test_empty_subclasses_train_to_the_same_weights_and_export(tmp_path):
    parent, same = trained(lit_seq.Transformer), trained(Same, embeddings=SameEmbeddings(), head=SameSoftmax())
    harness.assert_same_weights(parent, same)
    exported = lit_seq.load(lit_seq.export(same, tmp_path / "export"))
    assert exported.translate(["ant bee"], beam=1) == parent.translate(["ant bee"], beam=1)


def test_an_added_parameter_keeps_the_head_start():
    parent, extended = trained(lit_seq.Transformer), trained(WithParameter)
    del extended.network.extra
    harness.assert_same_weights(parent, extended)


def test_a_run_without_the_head_start_says_why(capsys):
    trained(lambda **shape: lit_seq.Transformer(**shape, init="xavier_uniform"), steps=1)
    assert "without the head start, since the network's own were chosen" in capsys.readouterr().err


def test_a_subclass_keeps_the_recipes_settings(capsys):
    with pytest.raises(SystemExit):
        run(["fit", "--config=translation/base", f"--model.network={__name__}.Same", "--print_config"])
    network = yaml.safe_load(capsys.readouterr().out)["model"]["init_args"]["network"]
    assert network["class_path"].endswith("Same") and network["init_args"]["dim"] == 512


@pytest.mark.parametrize("kind", [WithRecency, WithHalvedBlocks])
def test_own_layers_hold_in_beam_search_and_stop_an_export(kind, tmp_path):
    lit_seq.check_network(kind(**SHAPE))
    model = trained(kind, steps=20)
    (found,) = model.search(["ant bee cat dog"], nbest=3, min_length=4, max_length=4)
    scores = model.score(["ant bee cat dog"] * 3, [each["text"] for each in found["nbest"]])
    assert [each["log_prob"] for each in found["nbest"]] == pytest.approx(
        [each["log_prob"] for each in scores], abs=1e-4
    )
    with pytest.raises(UserError, match="would not compute"):
        lit_seq.export(model, tmp_path / "export", quantization="int8")
    assert not list(tmp_path.iterdir())


def test_a_universal_transformer_takes_its_own_attention_too():
    class UniversalWithRecency(lit_seq.UniversalTransformer):
        make_attention = WithRecency.make_attention

    network = UniversalWithRecency(16, heads=2)
    assert isinstance(network.encoder.block.attention, Recency) and network.decoder.block.attention.causal


def test_a_language_models_own_attention_stops_an_export(tmp_path):
    model = lit_seq.LanguageModel(CausalWithRecency(16, layers=1, heads=2))
    model.set_vocabulary(toys.text_data().vocabulary)
    with pytest.raises(UserError, match="would not compute"):
        lit_seq.export(model, tmp_path / "export")
