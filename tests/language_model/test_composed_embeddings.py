import json

import pytest
import torch

import lit_seq
from lit_seq import ComposedEmbeddings, LanguageModel
from tests import toys
from tests.runs import harness

LINES = [f"{stem}s {stem}ed un{stem}" for stem in toys.WORDS[:-1]] * 4


@pytest.mark.parametrize("settings", [{"shortest": 2}, {"compose": "cnn", "shortest": 1}, {"morphemes": "list"}])
def test_an_unseen_word_has_a_vector_and_a_run_resumes_and_loads_without_the_list(settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "list").write_text(
        "".join(f"{stem}s\t{stem} s\n{stem}ed\t{stem} ed\nun{stem}\tun {stem}\n" for stem in toys.WORDS)
    )

    def make():
        return LanguageModel(lit_seq.LSTM(16), embeddings=ComposedEmbeddings(**settings)), toys.text_data(
            train=LINES, valid=LINES[:2]
        )

    model = harness.fit(tmp_path / "whole", make, max_steps=4)
    harness.stop_at(2, tmp_path / "broken", make, max_steps=4)
    harness.fit(tmp_path / "broken", make, max_steps=4)
    harness.assert_same_runs(tmp_path / "whole", tmp_path / "broken")
    (tmp_path / "list").unlink()
    loaded, words = lit_seq.load(tmp_path / "whole" / "last.ckpt"), ["hens", "uncats", "ants", "<unk>"]
    vectors = loaded.embeddings.of_words(words)
    torch.testing.assert_close(vectors, model.eval().embeddings.of_words(words))
    torch.testing.assert_close(
        vectors[2], loaded.embeddings.of_target(torch.tensor(loaded.vocabulary.target.encode(["ants"])))[0, 0]
    )
    assert torch.pdist(vectors).min() > 0
    for stream in (False, True):
        first, second = (loaded.score([f"{word} ants"], stream)[0]["token_log_probs"] for word in words[:2])
        assert first[0] == second[0] and first[1] != second[1]  # each is predicted as unknown, and read by its parts


def test_the_sum_is_the_words_own_vector_and_its_parts_over_the_root_of_their_number():
    model = LanguageModel(lit_seq.LSTM(8), embeddings=(embeddings := ComposedEmbeddings(longest=3)))
    toys.trainer(max_steps=1).fit(model, toys.text_data(train=["cat cats", "cats cat"] * 20, valid=["cat"]))
    (index,) = model.vocabulary.target.encode(["cats"])[0]
    assert list(embeddings._part_ids) == [" ca", "cat"]
    expected = embeddings.target.weight[index] + embeddings.parts.weight[1:].sum(0) / 2**0.5
    torch.testing.assert_close(embeddings.of_words(["cats"])[0], expected)


def test_a_translator_can_compose_both_sides():
    model = lit_seq.Translator(toys.transformer(), embeddings=ComposedEmbeddings(shortest=1))
    toys.trainer(max_steps=2).fit(model, toys.pair_data(target_tokenizer=lit_seq.Words()))
    (found,) = model.search(["ant bee"], max_length=3)
    assert found["log_prob"] == pytest.approx(model.score(["ant bee"], [found["text"]])[0]["log_prob"], abs=1e-4)


@pytest.mark.parametrize("kind", [lit_seq.LSTM, lit_seq.GRU, lit_seq.Elman, lit_seq.AWDLSTM])
def test_each_gate_can_start_orthogonal(kind):
    for gate in kind(8, 1, init="orthogonal").layers[0].weight_hh_l0.split(8):
        torch.testing.assert_close(gate @ gate.T, torch.eye(8))


def test_a_sample_starts_from_its_prompt_and_counts_the_words_that_training_has(tmp_path):
    model = LanguageModel(lit_seq.LSTM(32), sample_prompt="Zebra cat ")
    data = toys.text_data(400, tokenizer=lit_seq.Characters(), batch_size=8)
    toys.trainer(max_steps=60, val_check_interval=60, callbacks=[lit_seq.RunFolder(tmp_path)]).fit(model, data)
    (sample,) = json.loads((tmp_path / "samples.json").read_text())["samples"]
    written = sample["text"].removeprefix("Zebra cat ").split()
    assert sample["text"].startswith("Zebra cat ")
    assert sample["seen_words"] == [sum(word in toys.WORDS for word in written), len(written)] != [0, len(written)]
