"""One grid over the encoder-decoders and their options."""

import pytest
import torch

import lit_seq
from lit_seq import Halting, Norms
from lit_seq.translation.universal_transformer import Ponder, coordinate_embeddings
from tests import toys


def universal(halting=None, **settings):
    return lit_seq.UniversalTransformer(32, 3, 3, halting, heads=2, feed_forward=32, dropout=0.0, **settings)


def plain(**settings):
    return toys.transformer(32, dropout=0.0, **settings)


POST_NORM = Norms("absent", "learned", "absent", "absent")
NETWORKS = {
    "post-norm, sinusoidal, relu": lambda: plain(norms=POST_NORM, positions="sinusoidal", activation="relu"),
    "fixed norms, learned positions": lambda: plain(norms=Norms(*["fixed"] * 4), positions="learned", init="normal"),
    "no norms, softplus": lambda: plain(norms=Norms(*["absent"] * 4), activation="softplus", init="xavier_uniform"),
    "no positions, gelu": lambda: plain(positions="none", activation="gelu", init="orthogonal"),
    "deeper encoder": lambda: plain(encoder_layers=2, init="kaiming_normal"),
    "universal": universal,
    "universal, accumulated": lambda: universal(Halting("accumulated")),
    "universal, basic, post-norm": lambda: universal(Halting("basic", 0.9), norms=POST_NORM),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_it_learns_decodes_with_its_cache_as_without_and_survives_a_checkpoint(name, tmp_path):
    pairs = [(word, f"{word.upper()} {toys.WORDS[n - 1].upper()}") for n, word in enumerate(toys.WORDS)]
    model = lit_seq.Translator(NETWORKS[name](), embeddings=lit_seq.Embeddings(scale=0.3))
    trainer = toys.trainer(max_steps=70 if "universal" in name else 100, limit_val_batches=0)
    trainer.fit(model, toys.pair_data(train=pairs))
    trainer.save_checkpoint(tmp_path / "model")
    sources, targets = map(list, zip(*pairs, strict=True))
    found = lit_seq.load(tmp_path / "model").search(sources, beam=3)
    assert [best["text"] for best in found] == targets
    forced = [score["log_prob"] for score in model.score(sources, targets)]
    assert [best["log_prob"] for best in found] == pytest.approx(forced, abs=1e-4)


@pytest.mark.parametrize("rule", ["accumulated", "basic"])
def test_a_cache_serves_a_token_that_goes_deeper_than_those_before_it(rule):
    network = universal(Halting(rule, 0.7)).double().eval()
    network.decoder.halting_weight.data.normal_()
    x, y, mask = torch.randn(1, 4, 32).double(), torch.randn(1, 12, 32).double() / 5, torch.ones(1, 4, dtype=torch.bool)
    full = network.train().decode(y, network.encode(x, mask))
    assert (full.depths["target"].diff() > 0).any() and full.depths["target"].min() == 1
    memory, state = network.eval().encode(x, mask), None
    for place in range(12):
        output = network.decode(y[:, place, None], memory, state)
        torch.testing.assert_close(output.hidden[:, 0], full.hidden[:, place])
        state = output.state


def test_the_coordinate_embeddings_of_the_worked_example():
    signal = coordinate_embeddings(0, 1, 2, torch.zeros(4).double())
    assert signal[0].tolist() == pytest.approx([1.750768, 0.124155, 0.029999, 1.999750], abs=1e-6)


@pytest.mark.parametrize(
    ("rule", "probabilities", "output", "cost"),
    [
        ("accumulated", (0.3, 0.5, 0.4, 0.9), 1.9, 3.2),
        ("basic", (0.3, 0.5, 0.4), 1.52, 3.2),
        ("accumulated", (0.1, 0.1), 1.9, 2.9),
    ],
)
def test_halting_in_the_worked_example_and_when_forced(rule, probabilities, output, cost):
    ponder = Ponder(Halting(rule), torch.zeros(1, 1))
    for step, probability in enumerate(probabilities, 1):
        ponder.step(torch.tensor([[probability]]), torch.tensor([[float(step)]]), last=step == len(probabilities))
    assert (ponder.output.item(), (ponder.depth + ponder.remainder).item()) == pytest.approx((output, cost))


def test_depth_is_logged_and_scored_and_padding_has_no_ponder_cost():
    model, trainer = lit_seq.Translator(universal(Halting())), toys.trainer(max_steps=2, limit_val_batches=0)
    trainer.fit(model, toys.pair_data())
    assert all(1 <= trainer.callback_metrics[name] <= 3 for name in ("source_depth", "target_depth"))
    depths = model.score(["ant bee", "cat"], ["ANT", "CAT DOG EEL"])[0]["depths"]
    assert (len(depths["source"]), len(depths["target"])) == (3, 2)
    x, y, network = torch.randn(1, 6, 32), torch.randn(1, 2, 32), model.network
    costs = [network.decode(y, network.encode(x[:, :n], torch.arange(n)[None] < 3)).penalties["ponder"] for n in (3, 6)]
    torch.testing.assert_close(*costs)
