import math

import pytest
import torch

import lit_seq
from lit_seq import DynamicEvaluation, NeuralCache, SyntheticGradients, UserError
from lit_seq.language_model.lm_metrics import score_detection
from lit_seq.readers.annotations import read_tagged
from tests import toys


def train(*add_ons, steps=4, data=None, **settings):
    torch.manual_seed(0)
    model = lit_seq.LanguageModel(lit_seq.LSTM(16, dropout=0.0), add_ons=add_ons, **settings)
    trainer = toys.trainer(max_steps=steps, val_check_interval=steps)
    trainer.fit(model, data or toys.text_data())
    return model, trainer


def test_the_worked_examples_of_outlier_exposure():
    log_probs, counts = torch.tensor([[0.7, 0.2, 0.1]]).log(), torch.tensor([5, 3, 2])
    losses = [
        lit_seq.OutlierExposure("", toward=q).cross_entropy(log_probs, counts).item() for q in ("uniform", "base_rates")
    ]
    assert losses == pytest.approx([1.422899, 1.121686])
    scores = score_detection(torch.tensor([0.1, 0.2, 0.3, 0.6]) - 90, torch.tensor([0.25, 0.5, 0.7]) - 90)
    assert scores == pytest.approx({"auroc": 75, "aupr": 75.5556, "fpr90": 50})


def test_exposure_makes_outliers_stand_out():
    strange = ["cat bee ant dog"] * 60
    data = {"train": ["ant bee cat dog"] * 90, "valid": ["ant bee cat dog"], "test": ["ant bee cat dog"] * 60}
    model, trainer = train(
        lit_seq.OutlierExposure(strange, 2, length=10),
        steps=80,
        data=toys.text_data(**data),
        optimizer=lit_seq.Muon(0.05),
    )
    plain, _ = train(steps=80, data=toys.text_data(**data), optimizer=lit_seq.Muon(0.05))
    (scores,) = trainer.test(model, toys.text_data(**data, outliers=strange), verbose=False)
    assert scores["test_auroc/uniformity"] == 100 and scores["test_fpr90/nll"] == 0
    exposed, unexposed = (each.score(strange[:1], anomaly=True)[0]["anomaly"]["uniformity"] for each in (model, plain))
    assert unexposed + 0.5 < exposed <= -math.log(len(model.vocabulary.target))


def test_exposure_is_validated_on_its_own_text():
    model, trainer = train(lit_seq.OutlierExposure(["hen gnu"] * 40, length=6, valid=["cat cat"] * 3))
    (cat,) = model.vocabulary.target.encode(["cat"])[0]
    segment = torch.tensor([[cat, cat, 0] * 2])
    log_probs = model.head.log_probs(model.eval().read(segment, None).hidden[0])
    assert trainer.callback_metrics["val_exposure"].item() == pytest.approx(-log_probs.mean().item(), rel=1e-5)


def test_synthetic_gradients_of_scale_zero_leave_the_model_as_plain_bptt_does():
    model, _ = train(add_on := SyntheticGradients(0), optimizer=lit_seq.SGD(0.1, clip=None))
    torch.testing.assert_close(model.head.weight, train(optimizer=lit_seq.SGD(0.1, clip=None))[0].head.weight)
    assert add_on.predictor[-1].bias.any()


def test_a_true_synthetic_gradient_gives_full_bptt_and_is_what_the_predictor_learns(monkeypatch):
    data, add_on = toys.text_data(), SyntheticGradients(1.0)
    model = lit_seq.LanguageModel(lit_seq.GRU(8, dropout=0.0), add_ons=[add_on]).double()
    model.set_vocabulary(data.vocabulary)
    monkeypatch.setattr(model, "log_dict", lambda *_, **__: None)
    monkeypatch.setattr(type(model), "data", data)
    first, second = list(data.train_dataloader())[:2]
    second.has_next = False

    def loss(batch, output):
        return model.head.loss(output.hidden.flatten(0, 1), batch.targets.flatten(), batch.mask.flatten())[0]

    start = model(first)
    later, weights = loss(second, model(second, start.state)), list(model.network.parameters())
    true, *full = torch.autograd.grad(loss(first, start) + later, [start.state[0], *weights])

    hook = add_on.predictor.register_forward_hook(lambda *_: true)
    (model.summed_loss(first)[0] / 4).backward()
    hook.remove()
    (model.summed_loss(second)[0] / 4).backward()
    torch.testing.assert_close([4 * weight.grad for weight in weights], full)
    torch.testing.assert_close(4 * add_on.predictor[-1].bias.grad, -2 * true.sum(0))


@pytest.fixture
def tagged(tmp_path):
    """Each word's tag is the word before it, so that a shift by one would show."""
    sentences = [line.split() for line in toys.lines(80)]
    rows = [
        "".join(f"{w} _ {t.upper()}\n" for w, t in zip(words, ["start", *words], strict=False)) for words in sentences
    ]
    (tmp_path / "tags.conll").write_text("\n".join(rows))
    return tmp_path / "tags.conll"


@pytest.mark.parametrize("tokenizer", [lit_seq.Words(), lit_seq.Characters()])
def test_a_tagger_learns_beside_the_model_and_needs_no_file_afterwards(tagged, tokenizer, tmp_path):
    data = toys.text_data(train=tagged, tokenizer=tokenizer)
    _, trainer = train(lit_seq.Tagging(tagged, tagged, weight=3), steps=120, data=data, optimizer=lit_seq.Muon(0.04))
    assert trainer.callback_metrics["val_tag_accuracy"] > 0.9 and 0 < trainer.callback_metrics["val_tag_loss"] < 0.5
    trainer.save_checkpoint(tmp_path / "model")
    tagged.unlink()
    assert lit_seq.load(tmp_path / "model").tag(["cat dog hen", ""]) == [["START", "CAT", "DOG"], []]


def test_a_tagger_of_weight_zero_changes_nothing(tagged):
    torch.testing.assert_close(train(lit_seq.Tagging(tagged, weight=0))[0].head.weight, train()[0].head.weight)


def test_both_tagged_forms_are_read_and_a_ragged_one_is_refused(tmp_path):
    rest = "\t_" * 5
    file = tmp_path / "tags"
    file.write_text(f"# text = x\n1-2\tdon't\t_\t_\t_{rest}\n1\t#\t_\tSYM\tNN{rest}\n1.1\tx\t_\tX\tX{rest}\n")
    assert (list(read_tagged(file)), list(read_tagged(file, 5))) == ([[("#", "SYM")]], [[("#", "NN")]])
    file.write_text("-DOCSTART- -X- O\n\n# SYM B-NP\r\na  DT I-NP\n\n\nb NN O")
    assert list(read_tagged(file, 2)) == [[("#", "SYM"), ("a", "DT")], [("b", "NN")]]
    file.write_text("a DT\nb\n")
    with pytest.raises(UserError, match="line 2"):
        list(read_tagged(file))


def test_the_worked_example_of_the_cache():
    keys, words = torch.tensor([[1.0], [0.0], [1.0], [1.0]]), torch.tensor([0, 1, 0, 0])
    assert NeuralCache(3, 1, 0.1).mix(torch.tensor([0.2]).log(), keys, words).exp().item() == pytest.approx(0.264464)


def test_the_default_cache_does_not_depend_on_the_length_of_the_vectors():
    torch.manual_seed(0)
    log_probs, keys, words = torch.rand(9).log(), torch.randn(9, 4), torch.randint(3, (9,))
    mixed = NeuralCache().mix(log_probs, keys, words)
    torch.testing.assert_close(NeuralCache().mix(log_probs, 30 * keys, words), mixed)
    assert not torch.allclose(NeuralCache(sharpness=0).mix(log_probs, keys, words), mixed)


def test_dynamic_evaluation_that_diverges_names_its_rate_and_leaves_the_weights():
    model, trainer = train(adaptations=[DynamicEvaluation(lr=1e35, length=2)])
    before = model.head.weight.clone()
    with pytest.raises(UserError, match="Lower its lr"):
        trainer.test(model, toys.text_data(test=["hen gnu fox"] * 20), verbose=False)
    assert torch.equal(model.head.weight, before)


@pytest.mark.parametrize(
    ("idle", "active"),
    [
        (NeuralCache(share=0), NeuralCache(20, 1.0, 0.5)),
        (DynamicEvaluation(0, length=5), DynamicEvaluation(3e-3, length=5)),
    ],
)
def test_an_adaptation_gains_on_repeated_text_never_looks_ahead_and_leaves_the_weights(idle, active, monkeypatch):
    model, trainer = train(steps=10)
    data, before = toys.text_data(test=["hen gnu fox"] * 20), model.head.weight.clone()
    scores = []
    for adaptation in (idle, active):
        model.adaptations = [adaptation]
        scores += trainer.test(model, data, verbose=False)
    static, key = scores[0]["test_perplexity"], f"test_perplexity/{idle.name}"
    assert scores[0][key] == pytest.approx(static, rel=1e-5) and scores[1][key] < 0.7 * static
    assert scores[1]["test_perplexity"] == static and torch.equal(model.head.weight, before)
    ids = torch.randint(10, (30,))
    torch.testing.assert_close(active.log_probs(model, ids)[:17], active.log_probs(model, ids[:17]))


@pytest.mark.parametrize("share", [0.2, 3])
def test_exposure_has_its_weight_in_the_mean_loss_at_any_share(share):
    uniform = {"embeddings": lit_seq.Embeddings(scale=1e-9), "head": lit_seq.Softmax(frequency_bias=False)}
    model, trainer = train(lit_seq.OutlierExposure(["hen gnu"] * 9, 0.7, length=4, share=share), steps=1, **uniform)
    assert trainer.callback_metrics["exposure"].item() == pytest.approx(
        0.7 * math.log(len(model.vocabulary.target)), rel=1e-5
    )
