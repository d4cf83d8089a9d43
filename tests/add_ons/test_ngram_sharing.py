import pytest
import torch

import lit_seq
from lit_seq.add_ons.ngram_sharing import SpellingSimilarity, ngrams_of
from tests import toys
from tests.runs import harness

TOKENS = ["</s>", "<0x41>", "<0x42>", "▁Haus", "▁Hauses", "haus", "▁Maus", "▁ja", "Ja", "▁2008", "▁2009", "▁xyz"]


def matrix(tokens):
    return SpellingSimilarity(tokens, torch.zeros(())).times(torch.eye(len(tokens)))


def test_the_sparse_product_equals_the_formula():
    ngrams = sorted({ngram for token in TOKENS for ngram in ngrams_of(token)})
    a = torch.tensor([[float(ngram in ngrams_of(token)) for ngram in ngrams] for token in TOKENS])
    a = a[:, a.sum(0) > 1]
    d = a.sum(0) ** -0.5
    a = torch.nn.functional.normalize(a)
    torch.testing.assert_close(matrix(TOKENS), (a * d @ a.T).fill_diagonal_(0))


def test_words_are_alike_by_spelling_and_numbers_and_special_tokens_are_like_nothing():
    similarity = {token: dict(zip(TOKENS, row, strict=True)) for token, row in zip(TOKENS, matrix(TOKENS), strict=True)}
    assert similarity["▁Haus"]["▁Hauses"] > similarity["▁Haus"]["▁Maus"] > 0
    assert similarity["▁ja"]["Ja"] > 0
    for token in ["</s>", "<0x41>", "▁2008", "▁xyz"]:
        assert not any(similarity[token].values())


def test_a_vocabulary_without_common_ngrams_shares_nothing():
    assert not matrix(["</s>", "a", "b"]).any()


@pytest.mark.parametrize("shared", [True, False])
def test_a_step_is_the_plain_step_plus_the_shared_updates(shared):
    pairs = [("walk walked", "geht gehen"), ("walking talk", "gehend sagt")]

    def tables(add_ons, steps):
        torch.manual_seed(0)
        optimizer = lit_seq.AdamW(lr=0.1, weight_decay=0.5)
        embeddings = lit_seq.Embeddings(shared)
        model = lit_seq.Translator(toys.transformer(), embeddings=embeddings, add_ons=add_ons, optimizer=optimizer)
        model.vocabulary = (data := toys.pair_data(train=pairs, augment=0)).vocabulary
        if steps:
            toys.trainer(max_steps=steps, limit_val_batches=0).fit(model, data)
        return model, [table.weight.detach() for table in (model.embeddings.source, model.embeddings.target) if table]

    _, starts = tables([], 0)
    model, plain = tables([], 1)
    _, spread = tables([lit_seq.NGramSharing(0.5)], 1)
    kept = 1 - 0.5 * 0.1 * model.schedule.factor(0.5, 1)
    for start, without, with_sharing in zip(starts, plain, spread, strict=True):
        added = 0.5 * matrix(model.vocabulary.target.tokens) @ (without - kept * start)
        assert added.abs().max() > 1e-3
        torch.testing.assert_close(with_sharing, without + added)


def test_it_resumes_exactly_on_two_ranks(tmp_path):
    def make():
        return lit_seq.Translator(toys.transformer(), add_ons=[lit_seq.NGramSharing()]), toys.pair_data(40)

    def runs():
        harness.fit(tmp_path / "whole", make, max_steps=4, val_check_interval=4)
        harness.stop_at(2, tmp_path / "broken", make, max_steps=4, val_check_interval=4)
        model = harness.fit(tmp_path / "broken", make, max_steps=4, val_check_interval=4)
        assert matrix(model.vocabulary.target.tokens).any()
        return model.embeddings.target.weight.tolist()

    first, second = harness.on_ranks(2, runs)
    assert first == second
    harness.assert_same_runs(tmp_path / "whole", tmp_path / "broken")
