import random
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import lit_seq
from lit_seq import Buckets, Competence, UserError, Windows
from lit_seq.data.datamodule import Shard
from lit_seq.data.samplers import BatchLimits, batch_by_length
from lit_seq.tokenization.tokenizers import EOS
from tests import toys

RNG = random.Random(0)
PAIRS = [tuple(" ".join(RNG.choices(toys.WORDS, k=RNG.randint(1, 20))) for _ in "st") for _ in range(150)]


def epoch(data, number=0, ranks=1):
    """All ranks' batches in the order of their steps."""
    of_ranks = [data.train_batches(Shard(rank, ranks)) for rank in range(ranks)]
    makers = [lay_out(number) for _, lay_out in of_ranks]
    return [make(step) for step in range(of_ranks[0][0]) for make in makers]


def rows(batches):
    return [row for batch in batches for row in batch.rows]


def lines(batch, tokenizer):
    return [tokenizer.decode(ids[mask][:-1].tolist()) for ids, mask in zip(batch.targets, batch.mask, strict=True)]


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(
    "settings",
    [
        {"batching": Buckets()},
        {"batching": Buckets(0), "batch_size": 4},
        {"batching": Windows(3)},
        {"shuffle": False},
        {"subword_dropout": 0.3, "tokenizer": lit_seq.SentencePiece(300)},
    ],
)
def test_every_epoch_holds_each_pair_once_within_the_budget(settings, ranks):
    data = toys.pair_data(train=PAIRS, batch_tokens=120, **settings)
    for number in range(4):
        batches = epoch(data, number, ranks)
        assert sorted(rows(batches)) == list(range(len(PAIRS)))
        assert max(max(batch.source.numel(), batch.targets.numel()) for batch in batches) <= 120
        assert max(len(batch.rows) for batch in batches) <= settings.get("batch_size", 120)


def test_without_shuffling_the_order_is_the_files():
    assert rows(epoch(toys.pair_data(train=PAIRS, shuffle=False), 1, ranks=2)) == list(range(len(PAIRS)))


def test_the_bounds_of_mantissa_buckets():
    bounds = [8, 10, 12, 14, 16, 20, 24, 28, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224]
    assert np.unique(Buckets(2).round_down(np.arange(8, 256))).tolist() == bounds


def test_sorting_within_two_batches():
    lengths = np.array([5, 1, 4, 2, 3, 9, 7])
    batches = Windows(2).cut(lengths[:, None], BatchLimits(100, 2), None)
    assert [lengths[batch].tolist() for batch in batches] == [[1, 2], [4, 5], [3, 7], [9]]


def test_a_short_last_batch_is_kept_dropped_or_refused():
    def sizes(count, last_batch):
        return sorted(len(batch.rows) for batch in epoch(toys.pair_data(count, batch_size=2, last_batch=last_batch)))

    assert (sizes(5, "keep"), sizes(5, "drop"), sizes(6, "refuse")) == ([1, 2, 2], [2, 2], [2, 2, 2])
    with pytest.raises(UserError, match="last step of 1"):
        sizes(5, "refuse")


def test_long_lines_are_cut_in_the_place_of_being_dropped():
    data = toys.pair_data(train=[("a b c d e", "A B C D E"), ("a", "A")], max_length=3, truncate=True)
    (batch,) = epoch(data)
    assert sorted(lines(batch, data.tokenizers[0])) == ["A", "A B C"]
    assert batch.source.shape == (2, 4) and (batch.source[:, -1] == EOS).all()


def test_subwords_are_drawn_afresh_and_spell_the_same_text():
    settings = {"train": PAIRS, "tokenizer": lit_seq.SentencePiece(300), "batch_tokens": 200}
    data = toys.pair_data(subword_dropout=0.3, **settings)
    counts = [
        sum(batch.tokens for batch in each) for each in (epoch(toys.pair_data(**settings)), epoch(data), epoch(data, 1))
    ]
    assert counts[0] < counts[1] != counts[2]
    for batch in epoch(data, 2):
        assert lines(batch, data.tokenizers[0]) == [PAIRS[row][1] for row in batch.rows]


def test_corpus_weights_say_how_often_each_pair_is_seen(tmp_path):
    for name, part in (("real", PAIRS[:50]), ("generated", PAIRS[50:])):
        (tmp_path / f"{name}.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in part))
    corpora = [tmp_path / "real.tsv", tmp_path / "generated.tsv"]
    first, second = (Counter(rows(epoch(toys.pair_data(train=corpora, weights=[2, 0.5]), n))) for n in (0, 1))
    assert [first[row] for row in range(50)] == [2] * 50
    assert len(first) == len(second) == 100 and first != second
    with pytest.raises(UserError, match="one number for each corpus"):
        toys.pair_data(train=corpora, weights=[1]).check("fit")


def test_the_competence_of_the_worked_example():
    assert [Competence(steps=1000).share(step) for step in (0, 250, 1000)] == pytest.approx([0.01, 0.500075, 1])


@pytest.mark.parametrize("difficulty", ["length", "rarity"])
def test_a_curriculum_draws_only_within_its_competence_and_then_is_plain(difficulty):
    curriculum = Competence(difficulty, steps=100)
    data, plain = (toys.pair_data(train=PAIRS, curriculum=each) for each in (curriculum, None))
    hardness = curriculum.difficulties(data.train_stores[0])
    batches = epoch(data) + epoch(data, 1)
    for step, batch in enumerate(batches):
        assert hardness[batch.rows].max() <= np.quantile(hardness, curriculum.share(step), method="higher")
    assert len(batches) == 2 * len(epoch(plain)) and len(set(rows(batches))) > 100
    assert rows(epoch(data, 9)) == rows(epoch(plain, 9))


@pytest.mark.parametrize("batching", [Windows(1), Windows(3), Buckets()])
def test_each_epoch_groups_the_pairs_anew(batching):
    data = toys.pair_data(train=[("a b", "c d")] * 60, batch_size=5, batching=batching)
    first, second = ({frozenset(batch.rows) for batch in epoch(data, number)} for number in (0, 1))
    assert not first & second


def test_no_pair_is_dropped_from_every_epoch():
    data = toys.pair_data(5, batch_size=2, last_batch="drop")
    assert {row for number in range(5) for row in rows(epoch(data, number))} == set(range(5))


def test_a_sources_rarity_is_the_sum_of_its_tokens_negative_log_frequencies():
    (store, _) = toys.pair_data(train=[("a a", "x"), ("a", "x"), ("b", "x"), ("a", "x")]).train_stores
    usual, rare = -np.log([4 / 9, 1 / 9])  # `a` is as frequent as the end of a line
    assert Competence("rarity").difficulties(store) == pytest.approx([3 * usual, 2 * usual, rare + usual, 2 * usual])


@given(st.lists(st.integers(1, 300), min_size=1), st.integers(1, 600), st.integers(1, 6), st.none() | st.integers(1, 5))
def test_every_example_is_in_one_batch_within_the_limits(lengths, budget, multiple, most_rows):
    lengths = np.array(lengths)
    plans = [batch_by_length(lengths, budget, most_rows, multiple, rng) for rng in (None, np.random.default_rng(0))]
    for batches in plans:
        assert len(batches) == len(plans[0]) and len(batches) % multiple == 0
        assert sorted(np.concatenate(batches)) == list(range(len(lengths)))
        for rows in batches:
            assert len(rows) <= 1 or len(rows) * lengths[rows].max() <= budget
            assert len(rows) <= (most_rows or len(lengths))


def test_a_seed_decides_both_the_order_and_the_company_of_examples():
    lengths = np.repeat([3, 5, 9], 40)
    first, again, other = (
        [set(rows) for rows in batch_by_length(lengths, 30, random=np.random.default_rng(seed))] for seed in (0, 0, 1)
    )
    assert first == again
    assert list(map(len, first)) != list(map(len, other))
    assert any(rows not in other for rows in first)
