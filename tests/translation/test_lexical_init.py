import random

import numpy as np
import pytest
import torch

import lit_seq
from lit_seq.data.dataset import TokenStore
from lit_seq.translation.lexical_init import neighbour_vectors, translation_table
from tests import toys


def started(model, **data):
    """Return the model as it is when training begins."""
    model.optimizer.lr = 1e-20
    toys.trainer(max_steps=1, limit_val_batches=0).fit(model, toys.pair_data(300, **data))
    return model


def is_silent(model):
    return bool(model.network.decoder.blocks[0].feed_forward.output.weight.abs().max() < 1e-12)


def test_the_table_finds_translations_whatever_their_order():
    rng = random.Random(0)
    lines = [rng.sample(range(2, 10), 4) for _ in range(300)]
    sources, targets = (TokenStore.of(side, 20) for side in (lines, [[n + 10 for n in line[::-1]] for line in lines]))
    table = translation_table(sources, targets, np.arange(300)).to_dense()
    assert table[2:10].argmax(1).tolist() == list(range(12, 20))
    assert not table[10:].any() and table.sum(1).max() < 1


def test_tokens_with_the_same_neighbours_get_the_same_vector():
    lines = [[first, middle, first + 1] for first, middles in ((2, (6, 7)), (4, (8, 9))) for middle in middles]
    vectors = neighbour_vectors(TokenStore.of(lines * 5, 12), np.arange(20), 4)
    assert (vectors[6] - vectors[7]).norm() < 1e-4 and (vectors[6] - vectors[8]).norm() > 0.5
    assert not vectors[10:].any()


@pytest.mark.parametrize("data", [{}, {"target_tokenizer": lit_seq.Words()}], ids=["one vocabulary", "two"])
def test_a_new_model_already_favours_the_translation_of_its_source(data):
    models = [started(toys.translator(dim=128), **data) for _ in range(3)]  # one random start may confuse two words
    sources = [f"{word} {word} {word}" for word in toys.WORDS]
    for word in toys.WORDS:
        scores = [
            [score["token_log_probs"][0] for score in model.score(sources, [word.upper()] * 8)] for model in models
        ]
        assert toys.WORDS[np.sum(scores, 0).argmax()] == word


def test_a_new_model_looks_at_the_source_word_after_the_one_that_it_has_translated():
    model, words = started(toys.translator(dim=128)), toys.WORDS
    for order in (words[:6], words[:1:-1]):
        attention = model.attention(" ".join(order), " ".join(order).upper())
        assert attention.weights.mean((0, 1)).argmax(1)[2:6].tolist() == [2, 3, 4, 5]


def test_weights_that_the_user_has_chosen_are_kept():
    loaded, frozen = toys.transformer(), toys.transformer()
    loaded.load_state_dict(toys.transformer().state_dict())
    frozen.encoder.requires_grad_(False)
    post_norm = toys.transformer(norms=lit_seq.Norms(before="absent", after="learned", end="absent"))
    for network in (loaded, frozen, post_norm, toys.transformer(init="normal")):
        assert not is_silent(started(lit_seq.Translator(network)))
    assert not is_silent(started(lit_seq.Translator(toys.transformer(), head_start=False)))
    assert is_silent(started(toys.translator()))


def test_the_cache_changes_nothing_and_holds_each_corpus_apart(monkeypatch, tmp_path):
    def vectors(**data):
        torch.manual_seed(1)
        return started(toys.translator(), **data).embeddings.target.weight

    monkeypatch.setenv("LIT_SEQ_CACHE", str(tmp_path))
    assert vectors().equal(vectors())
    vectors(train=toys.pairs(300, seed=2))
    assert len([entry for entry in tmp_path.glob("head-start-*") if entry.is_dir()]) == 2


def test_the_table_of_long_lines_finds_translations_near_the_diagonal():
    rng = random.Random(0)
    lines = [rng.choices(range(2, 50), k=90) for _ in range(60)]
    shortened = [[token + 50 for token in line[::2]] for line in lines]
    table = translation_table(TokenStore.of(lines, 100), TokenStore.of(shortened, 100), np.arange(60)).to_dense()
    assert table[2:50].argmax(1).tolist() == list(range(52, 100))


def test_the_start_follows_from_the_seed():
    def vectors(seed):
        torch.manual_seed(seed)
        return started(toys.translator()).embeddings.target.weight

    assert vectors(1).equal(vectors(1)) and not vectors(1).allclose(vectors(2))
