import math

import pytest
import torch

import lit_seq
from lit_seq import UserError
from lit_seq.tokenization.tokenizers import EOS, UNK
from tests import toys

LINES = [*toys.lines(6, seed=3), "", "unseen ant"]


def untrained(data=None):
    model = toys.language_model(dropout=0.5)
    model.set_vocabulary((data or toys.text_data()).vocabulary)
    return model.double()


def evaluate(model, data):
    return toys.trainer(precision="64-true").validate(model, data, verbose=False)[0]


def flat(scores):
    return [log_prob for score in scores for log_prob in score["token_log_probs"]]


@pytest.fixture(scope="module")
def abc_model():
    torch.manual_seed(0)
    model = lit_seq.LanguageModel(lit_seq.LSTM(16, dropout=0.0), optimizer=lit_seq.AdamW(lr=0.05))
    toys.trainer(max_steps=60).fit(model, toys.text_data(train=["a b c"] * 60, valid=["a b c"]))
    return model


@pytest.mark.parametrize("columns", [1, 5])
def test_a_uniform_model_has_the_perplexity_of_its_vocabulary(columns):
    model = untrained()
    model.head.weight.data.zero_()
    model.head.bias.data.zero_()
    scores = evaluate(model, toys.text_data(valid=LINES, valid_batch_size=columns))
    assert scores["val_perplexity"] == pytest.approx(len(toys.WORDS) + 2)
    assert scores["val_tokens"] == sum(len(line.split()) + 1 for line in LINES)


@pytest.mark.parametrize("bptt", [1, 4, 1000])
def test_the_loss_on_running_text_is_the_streamed_score_at_any_bptt(monkeypatch, bptt):
    monkeypatch.setattr("lit_seq.language_model.lm_datamodules._EVALUATED_AT_ONCE", 1)
    model = untrained()
    streamed = flat(model.score(LINES, stream=True))
    loss = evaluate(model, toys.text_data(valid=LINES, valid_batch_size=1, bptt=bptt))["val_loss"]
    assert loss == pytest.approx(-sum(streamed) / len(streamed))


@pytest.mark.parametrize("batch_size", [1, 64])
def test_the_loss_on_independent_lines_is_their_score_at_any_batch_size(batch_size):
    data = lit_seq.LinesDataModule(toys.lines(20), LINES, batch_size=batch_size)
    model = untrained(data)
    scored = flat(model.score(LINES))
    assert evaluate(model, data)["val_loss"] == pytest.approx(-sum(scored) / len(scored))


def test_a_line_scores_the_same_wherever_it_stands_with_its_first_token_and_end():
    model = untrained()
    scores = model.score([*LINES, LINES[0]])
    assert flat(scores) == pytest.approx(flat(model.score([line])[0] for line in [*LINES, LINES[0]]), rel=1e-9)
    assert [score["tokens"] for score in scores[:-1]] == [len(line.split()) + 1 for line in LINES]
    assert all(score["log_prob"] == pytest.approx(sum(score["token_log_probs"])) for score in scores)


def test_the_first_tokens_of_all_lines_have_probability_one():
    scores = untrained().score([*toys.WORDS, "<unk>", ""])
    assert sum(math.exp(score["token_log_probs"][0]) for score in scores) == pytest.approx(1)


def test_a_stream_carries_its_state_however_it_is_cut(monkeypatch):
    model = untrained()
    whole = model.score(LINES, stream=True)
    assert flat(whole[:1]) == pytest.approx(flat(model.score(LINES[:1])))
    assert flat(whole[1:2]) != pytest.approx(flat(model.score(LINES[1:2])))

    monkeypatch.setattr("lit_seq.language_model.surprisal._TOKENS_AT_ONCE", 1)
    blocks = model.score_blocks([LINES[:1], [], LINES[1:5], LINES[5:]], stream=True)
    assert flat(score for block in blocks for score in block) == pytest.approx(flat(whole), rel=1e-9)


def test_greedy_text_repeats_what_was_learned(abc_model):
    assert abc_model.generate("", 7, temperature=0) == "a b c\na b c"
    assert abc_model.generate("a b c\na", 4, top_k=1) == "a b c\na b c\na"
    assert abc_model.generate("a ", 2, temperature=0) == "a b c"
    assert abc_model.generate("a", 0) == "a"


@pytest.mark.parametrize("kind", [lit_seq.Words, lit_seq.Characters, lit_seq.SentencePiece])
def test_the_prompt_stays_as_typed_and_a_seed_repeats_the_rest(kind):
    model, prompt = untrained(toys.text_data(tokenizer=kind(lowercase=True))), "Cafe\u0301  猫\nANT"
    first, again, other = (model.generate(prompt, 20, seed=seed) for seed in (1, 1, 2))
    assert first.startswith(prompt)
    assert first == again != other


def test_a_space_that_ends_the_prompt_is_the_start_of_the_next_subword():
    model = untrained(toys.text_data(tokenizer=lit_seq.SentencePiece(400)))
    tokens = model.vocabulary.target.tokens
    model.head.bias.data[tokens.index("e")] += 200
    model.head.bias.data[tokens.index("\u2581cat")] += 100
    assert model.generate("ant ", 2, temperature=0) == "ant cate"
    assert model.generate("ant", 2, temperature=0) == "antee"


def test_a_model_of_independent_lines_stops_at_the_end_of_one():
    model = untrained(lit_seq.LinesDataModule(toys.lines(20)))
    model.head.bias.data[EOS] += 1e4
    assert model.generate("ant") == "ant"


def test_an_unknown_token_that_no_text_holds_is_never_generated():
    model = untrained(toys.text_data(tokenizer=lit_seq.SentencePiece()))
    model.head.bias.data[UNK] += 1e4
    assert "⁇" not in model.generate("ant", 5, temperature=0)


def test_inference_ignores_dropout_and_restores_the_mode():
    model = untrained().train()
    assert model.score(LINES) == model.score(LINES)
    model.generate("ant", 2)
    next(model.score_blocks([LINES, LINES], stream=True))
    assert all(module.training for module in model.modules())
    assert torch.is_grad_enabled()


def test_mistakes_are_refused_with_the_cause():
    with pytest.raises(UserError, match="list of strings"):
        untrained().score("ant")
    with pytest.raises(UserError, match="must be a string"):
        untrained().generate(["ant"])


def test_a_long_prompt_or_line_is_read_in_parts_that_change_nothing(monkeypatch):
    model, lengths = lit_seq.LanguageModel(lit_seq.CausalTransformer(8, context=4, heads=2)), []
    model.set_vocabulary(toys.text_data().vocabulary)
    ids = torch.randint(8, (2, 30))
    whole = model.eval().read(ids, None).hidden
    monkeypatch.setattr("lit_seq.language_model.language_model._TOKENS_AT_ONCE", 7)
    model.network.register_forward_pre_hook(lambda _, inputs: lengths.append(inputs[0].shape[1]))
    torch.testing.assert_close(model.read(ids, None).hidden, whole)
    model.generate(" ".join(["ant"] * 50), 1)
    assert max(lengths) == 7


def test_training_carries_each_streams_own_state_and_starts_each_epoch_afresh():
    model, given, left = toys.language_model(), [], []

    def record(network, inputs, output):
        given.append(inputs[1])
        left.append(output.state)

    model.network.register_forward_hook(record)
    trainer = toys.trainer(max_epochs=2, accumulate_grad_batches=2, limit_train_batches=4, limit_val_batches=0)
    trainer.fit(model, toys.text_data())
    torch.testing.assert_close(given, [None, None, left[0], left[1], None, None, left[4], left[5]], rtol=0, atol=0)
