import numpy as np
import pytest
import torch
from lightning import Callback

import lit_seq
from lit_seq import Averaging, BiLSTM, CharacterNGrams, SentenceEmbedder, UserError, Words
from lit_seq.cli.main import run
from lit_seq.embedding import embedder
from lit_seq.embedding.embedder import (
    NO_NEGATIVE,
    correlations,
    cosine_gaps,
    hardest_negatives,
    margin_losses,
    text_ids,
)
from tests import languages, toys


def data(count=80, **settings):
    usual = {"train": languages.pairs(count), "valid": languages.pairs(30, seed=1), "tokenizer": Words()}
    return lit_seq.ParallelDataModule(**usual | {"batch_size": 4} | settings)


def trained(network=None, steps=1, given=None, **settings):
    model = SentenceEmbedder(network or Averaging(16), **settings)
    toys.trainer(max_steps=steps, limit_val_batches=0).fit(model, given or data())
    return model


class Watch(Callback):
    """Records `look(task)` just after each batch."""

    def __init__(self, look):
        self.look, self.seen = look, []

    def on_train_batch_end(self, trainer, task, *_):
        self.seen.append(self.look(task))


def watched(look, model, given=None, **settings):
    watch = Watch(look)
    toys.trainer(callbacks=[watch], enable_checkpointing=False, limit_val_batches=0, **settings).fit(
        model, given or data()
    )
    return watch.seen


@pytest.fixture(scope="module")
def model():
    return trained()


def test_the_defaults_learn_and_equal_the_recipe(tmp_path):
    (table := tmp_path / "pairs.tsv").write_text("".join(f"{s}\t{t}\n" for s, t in languages.pairs(1500)))
    model, trainer = SentenceEmbedder(), toys.trainer(max_epochs=3)
    trainer.fit(model, lit_seq.ParallelDataModule(train=table))
    assert trainer.callback_metrics["val_retrieval"] > 95

    run(
        [
            "fit",
            "-c",
            "embedding/average",
            f"--data.train={table}",
            "--trainer.max_steps=1",
            f"--out={tmp_path / 'run'}",
        ]
    )
    of_recipe = lit_seq.load(tmp_path / "run")
    assert of_recipe.describe() == model.describe()
    assert of_recipe.vocabulary.fingerprint == model.vocabulary.fingerprint


@pytest.mark.parametrize(
    ("network", "settings"),
    [
        (lambda: BiLSTM(32, "max", dropout=0.0), {}),
        (lambda: Averaging(32, "max"), {"target_tokenizer": Words()}),
        (lambda: Averaging(32), {"tokenizer": CharacterNGrams()}),
    ],
)
def test_other_encoders_and_tokens_learn(network, settings):
    model = SentenceEmbedder(network(), mega_batch=1, optimizer=lit_seq.AdamW(0.02))
    trainer = toys.trainer(max_steps=80, val_check_interval=80)
    trainer.fit(model, data(800, batch_size=32, **settings))
    assert trainer.callback_metrics["val_retrieval"] > 40  # chance is 3


def test_each_line_gets_its_own_row_of_length_one(model):
    lines = ["", *languages.sentences("one", 5), " \t", "未知", "\x00\u2028\ud800"]
    vectors = model.embed(lines)
    assert (vectors.shape, vectors.dtype) == ((9, 16), np.float32)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, rtol=1e-5)
    np.testing.assert_allclose(vectors, np.concatenate([model.embed([line]) for line in lines]), atol=1e-6)
    assert model.embed([]).shape == (0, 16)


def test_averaging_ignores_order_and_unknown_tokens(model):
    line = languages.sentences("one", 1)[0]
    lines = [line, " ".join(reversed(line.split())), f"{line} unknown"]
    np.testing.assert_allclose(model.embed(lines), model.embed([line] * 3), atol=1e-6)
    keeping = trained(skip_unknown=False).embed(lines)
    assert not np.allclose(keeping[0], keeping[2], atol=1e-3)


def test_sides_differ_only_with_a_table_each(model):
    apart, lines = trained(embeddings=lit_seq.Embeddings(shared=False)), languages.sentences("one", 2)
    assert np.array_equal(model.embed(lines), model.embed(lines, "target"))
    assert not np.allclose(apart.embed(lines), apart.embed(lines, "target"))


def mega_batch_sizes(left):
    """Turn the number of mined batches that are left after each step into the mega-batches' sizes."""
    return [now + 1 for before, now in zip([0, *left], left, strict=False) if before == 0]


@pytest.mark.parametrize(
    ("pairs", "anneal", "sizes"),
    [
        (80, 3, [1, 1, 1, 2, 2, 3, 4, 4, 2]),
        (80, 0, [4] * 5),
        (20, 6, [1, 1, 1, 1, 1, 1, 2, 2, 2, 3, 3, 2]),  # it grows though an epoch has fewer batches than `anneal`
    ],
)
def test_the_mega_batch_anneals(pairs, anneal, sizes):
    model = SentenceEmbedder(Averaging(8), mega_batch=4, anneal=anneal)
    assert mega_batch_sizes(watched(lambda task: len(task._mined), model, data(pairs), max_steps=20)) == sizes


def test_negatives_are_the_hardest_of_the_whole_mega_batch_without_dropout():
    still = lit_seq.SGD(lr=1e-12)
    model = SentenceEmbedder(Averaging(16, dropout=0.5), mega_batch=20, anneal=0, optimizer=still)
    (rows,) = watched(lambda task: torch.cat(list(task._mined)), model, max_steps=1)
    sources, targets = (model.embed(side) for side in zip(*languages.pairs(80), strict=True))
    cosines = sources @ targets.T - 9 * np.eye(80)
    pairs, wrong_sources, wrong_targets = rows.numpy().T
    assert len(pairs) == 76
    assert np.array_equal(wrong_sources, cosines.argmax(0)[pairs])
    assert np.array_equal(wrong_targets, cosines.argmax(1)[pairs])


@pytest.mark.parametrize("given", [lambda: data(3, batch_size=1), lambda: data(train=[("a", "x"), ("a", "y")] * 6)])
def test_pairs_without_a_negative_are_skipped(given):
    model = SentenceEmbedder(BiLSTM(8), mega_batch=1)
    first, _, last = watched(lambda task: task.embeddings.target.weight.clone(), model, given(), max_steps=3)
    assert torch.equal(first, last) and model.tokens_seen == 0


def test_clipping_takes_effect():
    model = SentenceEmbedder(Averaging(8), optimizer=lit_seq.AdamW(clip=1e-3))
    (norm,) = watched(lambda task: task.embeddings.target.weight.grad.norm(), model, max_steps=1)
    assert norm == pytest.approx(1e-3, rel=1e-3)


@pytest.mark.parametrize(("tokenizer", "scrambles"), [(Words(), True), (CharacterNGrams(), False)])
def test_scrambling_is_drawn_anew_and_spares_ngrams(tokenizer, scrambles):
    def twice(task):
        return [task._tokens(task.data.train_stores[0], np.arange(9), "source") for _ in range(2)]

    model = SentenceEmbedder(BiLSTM(8), scramble=0.5)
    [[(ids, lengths), (other_ids, _)]] = watched(twice, model, data(tokenizer=tokenizer), max_steps=1)
    assert torch.equal(ids, other_ids) != scrambles
    for one, other in zip(ids.split(lengths.tolist()), other_ids.split(lengths.tolist()), strict=True):
        assert sorted(one) == sorted(other)


def test_a_run_resumes_exactly_from_within_a_mega_batch(tmp_path):
    class Save(Callback):
        def on_train_batch_start(self, trainer, task, *_):
            if trainer.global_step == 7:
                assert task._mined
                trainer.save_checkpoint(tmp_path / "7.ckpt")

    def fit(callbacks, **start):
        model = SentenceEmbedder(BiLSTM(8), mega_batch=5, anneal=0, scramble=0.3, optimizer=lit_seq.AdamW(0.05))
        toys.trainer(max_steps=12, callbacks=callbacks, enable_checkpointing=False).fit(model, data(), **start)
        return model.state_dict()

    torch.testing.assert_close(fit([Save()]), fit([], ckpt_path=tmp_path / "7.ckpt"), rtol=0, atol=0)


def test_scores_are_those_of_the_vectors(tmp_path):
    pairs, gold = languages.pairs(40, seed=2), np.arange(40) % 6
    files = [tmp_path / "up.tsv", tmp_path / "down.tsv"]
    for file, sign in zip(files, (1, -1), strict=True):
        file.write_text("".join(f"{s}\t{t}\t{sign * score}\n" for (s, t), score in zip(pairs, gold, strict=True)))
    model = trained(steps=60, valid_similarity=files[0], test_similarity=files, optimizer=lit_seq.AdamW(0.03))
    sources, targets = (model.embed(side) for side in zip(*pairs, strict=True))
    cosines = sources @ targets.T
    retrieval = 50 * sum(np.mean(cosines.argmax(axis) == np.arange(40)) for axis in (0, 1))
    pearson = 100 * np.corrcoef(cosines.diagonal(), gold)[0, 1]

    (valid,) = toys.trainer().validate(model, data(valid=pairs), verbose=False)
    assert 0 < retrieval < 100
    assert (valid["val_retrieval"], valid["val_pearson"]) == pytest.approx((retrieval, pearson), abs=1e-3)
    (test,) = toys.trainer().test(model, data(test=pairs), verbose=False)
    assert (test["test_pearson"], test[f"test_pearson/{files[1]}"]) == pytest.approx((0, -pearson), abs=1e-3)


def test_spearman_gives_ties_their_mean_rank():
    found = correlations(np.array([0.1, 0.2, 0.3, 9.0]), np.array([1.0, 2, 2, 3]))
    assert found["spearman"] == pytest.approx(100 * np.corrcoef([1, 2, 3, 4], [1, 2.5, 2.5, 4])[0, 1])


def test_a_missing_similarity_file_stops_the_run_before_it_trains(tmp_path):
    with pytest.raises(UserError, match="not found"):
        trained(valid_similarity=tmp_path / "absent.tsv")


def test_the_training_loss_of_one_batch_is_its_validation_loss():
    model = SentenceEmbedder(Averaging(16, dropout=0.0), optimizer=lit_seq.SGD(lr=1e-12))
    trainer = toys.trainer(max_steps=1)
    trainer.fit(model, data(30, valid=languages.pairs(30), batch_size=30))
    torch.testing.assert_close(trainer.callback_metrics["train_loss"], trainer.callback_metrics["val_loss"])


def at_angles(*degrees):
    radians = torch.tensor(degrees).deg2rad()
    return torch.stack([radians.cos(), radians.sin()], dim=1)


def test_worked_example():
    sources, targets = at_angles(0.0, 40, 90), at_angles(10.0, 60, 100)
    wrong_sources, wrong_targets = hardest_negatives(sources, targets, text_ids("abc", "xyz")).T
    assert (wrong_targets.tolist(), wrong_sources.tolist()) == ([1, 0, 1], [1, 2, 1])
    gaps = cosine_gaps(sources, targets, sources[wrong_sources], targets[wrong_targets])
    assert margin_losses(gaps, 0.4).mean() == pytest.approx(0.405034, abs=1e-6)


@pytest.mark.parametrize(("sources", "targets"), [("aac", "xyz"), ("abc", "xxz"), ("abc", "byz"), ("abc", "xaz")])
def test_pairs_with_a_text_in_common_are_not_negatives(sources, targets):
    vectors = at_angles(0.0, 1, 90)
    assert hardest_negatives(vectors, vectors, text_ids(sources, targets))[:2].tolist() == [[2, 2], [2, 2]]


@pytest.mark.parametrize(("sources", "targets"), [("a", "x"), ("aa", "xy")])
def test_a_pair_alone_has_no_negative(sources, targets):
    vectors = torch.eye(len(sources))
    assert (hardest_negatives(vectors, vectors, text_ids(sources, targets)) == NO_NEGATIVE).all()


def test_blocks_give_what_a_plain_search_does(monkeypatch):
    monkeypatch.setattr(embedder, "_COSINES_AT_ONCE", 300)
    sources, targets = torch.randn(2, 40, 5)
    texts = np.random.default_rng(0).integers(50, size=(40, 2))
    related = torch.tensor([[bool({*one} & {*other}) for other in texts] for one in texts])
    cosines = (sources @ targets.T).masked_fill(related, -torch.inf)
    assert torch.equal(
        hardest_negatives(sources, targets, texts), torch.stack([cosines.argmax(0), cosines.argmax(1)], 1)
    )
