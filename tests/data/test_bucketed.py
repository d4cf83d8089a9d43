import random
import warnings

import pytest

import lit_seq
from lit_seq import Characters, LinesDataModule, SentencePiece, UserError, Words
from lit_seq.data.datamodule import Shard
from lit_seq.data.summary import summarize
from lit_seq.tokenization.tokenizers import EOS
from tests import toys

SPLIT = [("un@@ believ@@ able", "in@@ croy@@ able"), ("a cat", "un chat")] * 5


def words(count):
    return " ".join(["w"] * count)


def texts(batches, data):
    """The source and the target of each row."""
    return [
        tuple(
            tokenizer.decode(ids[row][mask[row]][:-1].tolist())
            for tokenizer, ids, mask in [
                (data.tokenizers[0], batch.source, batch.source_mask),
                (data.tokenizers[-1], batch.targets, batch.mask),
            ]
        )
        for batch in batches
        for row in range(len(batch.rows))
    ]


@pytest.mark.parametrize(("ranks", "accumulate"), [(1, 1), (3, 2)])
def test_an_epoch_holds_each_pair_once_and_no_side_exceeds_the_budget(ranks, accumulate):
    rng = random.Random(0)
    pairs = [(f"{number} {words(rng.randint(1, 30))}", words(rng.randint(1, 30))) for number in range(200)]
    data, batches = toys.pair_data(train=pairs, batch_tokens=100, batch_size=7), []
    for rank in range(ranks):
        length, lay_out = data.train_batches(Shard(rank, ranks, accumulate))
        batches += map(lay_out(0), range(length))
    assert sorted(texts(batches, data)) == sorted(pairs)
    assert max(max(batch.source.numel(), batch.targets.numel()) for batch in batches) <= 100
    assert max(len(batch.rows) for batch in batches) <= 7
    assert all(
        (batch.inputs[:, 0] == EOS).all() and batch.inputs[:, 1:].equal(batch.targets[:, :-1]) for batch in batches
    )


def test_filters_report_each_reason_and_never_touch_evaluation(summary):
    sizes = [(3, 3), (0, 3), (3, 0), (1, 2), (3, 13), (11, 11), (2, 7)]
    pairs = [(words(source), words(target)) for source, target in sizes]
    limits = {"min_length": 2, "max_length": 12, "batch_tokens": 10, "max_ratio": 3}
    data = toys.pair_data(train=pairs, valid=pairs, test=pairs, **limits)
    assert texts(data.train_dataloader(), data) == pairs[:1]
    assert sorted(texts(data.val_dataloader(), data)) == sorted(texts(data.test_dataloader(), data)) == sorted(pairs)
    assert (
        "1 pair (dropped: 2 empty, 1 shorter than min_length 2, 1 longer than max_length 12, "
        "1 too long for batch_tokens 10, 1 with sides more unequal than max_ratio 3)"
    ) in summary(data)


def test_a_filter_that_leaves_nothing_gives_the_count_and_the_setting():
    with pytest.raises(UserError, match=r"All 3 pairs .* 3 longer than max_length 2"):
        toys.pair_data(train=[(words(3), words(3))] * 3, max_length=2).check("fit")


def test_an_empty_column_is_refused_as_such():
    with pytest.raises(UserError, match=r"All 2 pairs .* empty side"):
        toys.pair_data(train=[("a", ""), ("b", "")], valid=None).check("fit")


def test_an_empty_line_drops_its_pair_and_shifts_no_other(tmp_path, summary):
    (tmp_path / "train.de").write_bytes(b"a\rb\n\nc\xe2\x80\xa8d")
    (tmp_path / "train.en").write_bytes(b"x\ny\nz\n")
    data = toys.pair_data(train=tmp_path / "train", source="de", target="en", tokenizer=Characters())
    assert sorted(texts(data.train_dataloader(), data)) == [("a\rb", "x"), ("c\u2028d", "z")]
    assert f"3 pairs from {tmp_path}/train.de + {tmp_path}/train.en" in summary(data)


def test_unequal_sides_are_refused_before_training(tmp_path):
    (tmp_path / "de").write_text("a\nb\nc\n")
    (tmp_path / "en").write_text("a\nb\nc\nd\n")
    with pytest.raises(UserError, match=r"de has 3 lines, .*en has 4 lines"):
        toys.pair_data(test=[tmp_path / "de", tmp_path / "en"]).check("fit")


def test_special_spellings_are_neither_an_end_nor_padding():
    line = "a <unk> </s> <pad> b"
    (batch,) = toys.pair_data(train=[(line, line), ("a", "b")]).train_dataloader()
    assert batch.tokens == 8
    assert (batch.targets[batch.mask] == EOS).sum() == (batch.source[batch.source_mask] == EOS).sum() == 2


def test_an_edited_corpus_is_read_afresh(tmp_path):
    for word in ("old", "new"):
        (tmp_path / "pairs").write_text(f"{word}\t{word}\n")
        data = toys.pair_data(train=tmp_path / "pairs")
        assert texts(data.train_dataloader(), data) == [(word, word)]


def test_the_held_out_part_shares_no_source_and_spans_a_file_sorted_by_length(summary):
    pairs = [(f"{number} {words(number // 50)}".strip(), target) for number in range(1000) for target in "ab"]
    data = toys.pair_data(train=pairs, valid=None)
    held, trained = data.examples("valid"), texts(data.train_dataloader(), data)
    assert sorted(held + trained) == sorted(pairs)
    assert not {source for source, _ in held} & {source for source, _ in trained}
    assert {int(source.split()[0]) // 250 for source, _ in held} == {0, 1, 2, 3}
    assert held == toys.pair_data(train=pairs, valid=None).examples("valid")
    assert held != toys.pair_data(train=pairs, valid=None, seed=1).examples("valid")
    assert "100 pairs held out" in summary(data)


def test_evaluation_carries_all_references_and_training_takes_the_first(summary):
    data = toys.pair_data(train=[("a", "b", "c")], valid=[("b", "a", "d", "e")])
    (batch,) = data.val_dataloader()
    assert batch.examples == [(0, "b", ("a", "d", "e"))]
    assert texts(data.train_dataloader(), data) == [("a", "b")]
    assert "1 pair with 3 references" in summary(data)


def test_each_side_may_have_a_tokenizer_of_its_own_kind():
    data = toys.pair_data(tokenizer=SentencePiece(300), target_tokenizer=Characters(lowercase=True))
    assert sorted(texts(data.train_dataloader(), data)) == sorted((line, line) for line in toys.lines(60))
    assert set(data.tokenizers[1].tokens[2:]) == set(" ".join(toys.WORDS))


def test_the_summary_gives_unknown_rates_and_warns_of_them_and_of_overlap(summary):
    said = summary(toys.pair_data(train=[("é", "b")], valid=[("e\u0301", "b"), ("x y z", "b")], test=[("é", "c")]))
    assert "'é' → 'b'" in said
    assert "50.0% → 0.0% unknown" in said
    assert "50% of the validation tokens are unknown" in said
    assert "1 of the 2 valid sentences also occur in training" in said
    assert "1 of the 1 test sentences" in said


def test_the_columns_are_named_on_every_run_although_the_data_is_cached(summary, tmp_path, monkeypatch):
    (file := tmp_path / "a.tsv").write_text("".join(f"{n}\t{target}\tnote\n" for n, (_, target) in enumerate(SPLIT)))
    settings = {"train": file, "source": 1, "target": 2}
    summary(toys.pair_data(**settings))
    monkeypatch.delattr("lit_seq.readers.corpus.read_pairs")
    said = summary(toys.pair_data(**settings))
    assert said.count("unused: 3 ('note'); no header") == 2
    assert "column 1 ('0') does not look like text" in said


def test_sound_data_gives_no_warning():
    with warnings.catch_warnings(action="error"):
        summarize(toys.pair_data(valid=None))


@pytest.mark.parametrize("kind", [Words, SentencePiece])
def test_text_split_into_subwords_is_recognised_and_joined(kind, summary):
    data = toys.pair_data(train=SPLIT, tokenizer=kind())
    assert ("unbelievable", "incroyable") in texts(data.train_dataloader(), data)
    assert "joining subwords at '@@ '" in summary(data)


def test_markers_are_recognised_side_by_side():
    data = toys.pair_data(train=[("@@ -1 +1 @@ diff", target) for _, target in SPLIT], target_tokenizer=Words())
    assert [tokenizer.marker for tokenizer in data.tokenizers] == [None, "@@"]


def test_an_empty_marker_keeps_the_text_as_it_is():
    data = toys.pair_data(train=SPLIT, tokenizer=Words(marker=""))
    assert sorted(texts(data.train_dataloader(), data)) == sorted(SPLIT)


def test_independent_lines_drop_blank_ones_only_in_training():
    data = LinesDataModule(["a b", "", "\u200b", "c"], ["a", " "], tokenizer=Words())
    assert sum(batch.tokens for batch in data.train_dataloader()) == 5
    assert sum(batch.tokens for batch in data.val_dataloader()) == 3


def test_the_training_batches_can_be_looked_at_after_a_fit():
    data = toys.pair_data()
    toys.trainer(max_epochs=1, limit_val_batches=0).fit(toys.translator(), data)
    assert sorted(texts(data.train_dataloader(), data)) == sorted(toys.pairs(60))


@pytest.mark.parametrize(
    "setting",
    [{"batch_tokens": 0}, {"min_length": 9, "max_length": 8}, {"max_ratio": 0.5}, {"tokenizer": lit_seq.LSTM(4)}],
)
def test_an_impossible_setting_is_refused_by_name(setting):
    with pytest.raises(UserError, match=next(iter(setting))):
        toys.pair_data(**setting)


@pytest.mark.parametrize(
    ("limit", "kept", "dropped"),
    [
        ({"min_length": 2}, (2, 3), (1, 3)),
        ({"max_length": 4}, (3, 4), (3, 5)),
        ({"batch_tokens": 5}, (3, 4), (3, 5)),  # the end of the line takes a place
        ({"max_ratio": 2}, (2, 4), (2, 5)),
    ],
)
def test_a_pair_at_a_limit_is_kept_and_one_past_it_on_either_side_is_dropped(limit, kept, dropped):
    pairs = [tuple(map(words, sizes)) for sizes in (kept, kept[::-1], dropped, dropped[::-1])]
    data = toys.pair_data(train=pairs, **limit)
    assert sorted(texts(data.train_dataloader(), data)) == pairs[:2]
