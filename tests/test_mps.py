"""Training and using every kind of model on a simulated Mac."""

import pytest
import torch
from lightning.fabric.accelerators import MPSAccelerator as FabricAccelerator
from lightning.pytorch.accelerators import MPSAccelerator
from torch import nn

import lit_seq
from tests import mps, toys
from tests.devices import Refused

SMALL = {"dim": 8, "heads": 2, "feed_forward": 8, "attention_dropout": 0.1, "dropout_warmup": 0}


@pytest.fixture(autouse=True)
def _mac(monkeypatch):
    for accelerator in (FabricAccelerator, MPSAccelerator):
        monkeypatch.setattr(accelerator, "is_available", lambda: True)
    with mps.Mac():
        yield


def fit(model, data, **settings):
    trainer = toys.trainer(
        accelerator="auto", max_steps=2, val_check_interval=2, enable_checkpointing=False, **settings
    )
    trainer.fit(model, data)
    assert trainer.strategy.root_device == mps.MPS and trainer.callback_metrics["val_loss"].isfinite()
    return model.to(mps.MPS)


@pytest.mark.parametrize(
    ("use", "named"),
    [
        (lambda x: nn.utils.get_total_norm([x], foreach=True), "foreach"),
        (lambda x: x.double(), "float64"),
        (lambda x: torch.complex(x, x), "complex"),
        (lambda x: x.mode(), "no kernel"),
        (lambda x: x + torch.ones(2), "two devices"),
        (lambda x: (x + 1).numpy(), "host"),
        (lambda x: torch.exp(x, out=x), "writes over"),
    ],
)
def test_the_simulation_refuses(use, named):
    use(torch.ones(2))
    with pytest.raises((Refused, RuntimeError), match=named):
        use(torch.ones(2, device="mps"))


@pytest.mark.parametrize(
    "make",
    [
        lambda: lit_seq.Translator(toys.transformer(**SMALL), add_ons=[lit_seq.Consistency()]),
        lambda: lit_seq.Translator(
            lit_seq.UniversalTransformer(encoder_depth=2, decoder_depth=2, halting=lit_seq.Halting(), **SMALL),
            embeddings=lit_seq.Embeddings(word_dropout=0.1, max_norm=1),
            add_ons=[lit_seq.SelfPacing(refresh=2)],
            optimizer=lit_seq.AdamW(),
        ),
    ],
)
def test_a_translator(make):
    model = fit(make(), toys.pair_data(), callbacks=[lit_seq.MovingAverage()])
    for options in ({"beam": 2, "no_repeat": 2}, {"mbr": 2}, {"confidence": True}):
        assert all(model.translate(["ant", "cat dog"], max_length=3, **options))
    assert model.score(["ant"], ["ANT"])[0]["log_prob"] < 0


@pytest.mark.parametrize(
    "make",
    [
        lambda: lit_seq.LanguageModel(lit_seq.LSTM(8), head=lit_seq.AdaptiveSoftmax(), optimizer=lit_seq.SGD(1)),
        lambda: lit_seq.LanguageModel(lit_seq.GRU(8), add_ons=[lit_seq.SyntheticGradients()]),
        lambda: lit_seq.LanguageModel(lit_seq.AWDLSTM(8, 1), optimizer=lit_seq.AdaDelta()),
        lambda: lit_seq.LanguageModel(lit_seq.QRNN(8, 1), optimizer=lit_seq.Adam()),
        lambda: lit_seq.LanguageModel(lit_seq.RelationalMemory(8, head_dim=2, key_dim=2)),
        lambda: lit_seq.LanguageModel(lit_seq.CausalTransformer(layers=1, context=4, **SMALL)),
    ],
)
def test_a_language_model(make):
    model = fit(make(), toys.text_data())
    assert model.score(["ant bee"], confidence=True)[0]["log_prob"] < 0
    assert model.generate("ant", max_tokens=3, seed=0)


@pytest.mark.parametrize("kind", [lit_seq.Averaging, lit_seq.BiLSTM])
def test_a_sentence_embedder(kind):
    model = fit(lit_seq.SentenceEmbedder(kind(8)), toys.pair_data())
    assert model.embed(["ant bee", "cat"]).shape == (2, 8)


def test_selective_pacing_resumes_and_the_model_is_loaded_and_joins_an_ensemble(tmp_path):
    for epochs, start in ((2, None), (3, tmp_path / "model")):
        pacing = lit_seq.SelectivePacing(lit_seq.Consistency(start=1), review=1, overfit=0)
        trainer = toys.trainer(accelerator="auto", max_epochs=epochs, limit_val_batches=1)
        model = lit_seq.SelfPacedTranslator(toys.transformer(**SMALL), pacing=pacing)
        trainer.fit(model, toys.pair_data(4, valid=[("ant", "ANT")]), ckpt_path=start)
        trainer.save_checkpoint(tmp_path / "model")
    loaded = lit_seq.load(tmp_path / "model", "mps")
    assert loaded.head.bias.device == mps.MPS
    assert lit_seq.Ensemble([loaded, loaded]).translate(["ant"], max_length=2, prefix="EEL")[0].startswith("EEL")


def test_the_add_ons_and_adaptations_of_a_language_model(tmp_path):
    (tags := tmp_path / "tags.conll").write_text("ant N\nbee V\n\ncat N\n")
    add_ons = [lit_seq.Tagging(tags, tags), lit_seq.OutlierExposure(["hen gnu"] * 9, length=4)]
    add_ons += [lit_seq.WeightPenalty(0.1, 0.1), lit_seq.SelfPacing()]
    adaptations = [lit_seq.NeuralCache(), lit_seq.DynamicEvaluation(batches=1)]
    model = lit_seq.LanguageModel(lit_seq.LSTM(8), add_ons=add_ons, adaptations=adaptations)
    data = toys.text_data(test=["ant bee cat"])
    assert len(fit(model, data).tag(["ant bee"])[0]) == 2
    assert [row["word"] for row in model.surprisal(["ant bee"], stream=True)][:2] == ["ant", "bee"]
    assert toys.trainer(accelerator="auto").test(model, data, verbose=False)[0]["test_loss"] > 0


def test_confidence_leaves_the_generator_of_the_device_as_it_was(monkeypatch):
    model, states = fit(toys.language_model(), toys.text_data()), ["the caller's"]
    monkeypatch.setattr(torch.mps, "device_count", lambda: 1)
    monkeypatch.setattr(torch.mps, "manual_seed", states.append)
    monkeypatch.setattr(torch.mps, "get_rng_state", lambda device: states[-1])
    monkeypatch.setattr(torch.mps, "set_rng_state", lambda state, device: states.append(state))
    model.score(["ant bee"], confidence=True)
    assert states == ["the caller's", 0, "the caller's"]


def test_a_network_is_checked_on_the_host():
    lit_seq.check_network(toys.transformer().to(mps.MPS))
