import itertools

import pytest
import torch

from lit_seq import BPTTDataModule, UserError, Words
from lit_seq.data.datamodule import Shard
from lit_seq.tokenization.tokenizers import EOS
from tests import toys

ALPHABET = [" ".join("abcdefghijklmnopqrstuvwxy")]  # 26 tokens: the ids 2 to 26, and the end of the line


def training_batches(data, epoch=0, **layout):
    length, lay_out = data.train_batches(Shard(**layout))
    return list(map(lay_out(epoch), range(length)))


def test_26_tokens_in_4_columns_give_20_targets():
    batches = training_batches(BPTTDataModule(ALPHABET, ALPHABET, batch_size=4, bptt=3))
    inputs, targets = (torch.cat([getattr(batch, name) for batch in batches], 1) for name in ("inputs", "targets"))
    assert (inputs - 2).tolist() == [list(range(start, start + 5)) for start in (0, 6, 12, 18)]
    assert torch.equal(targets, inputs + 1)
    assert [(batch.tokens, batch.continues) for batch in batches] == [(12, False), (8, True)]


@pytest.mark.parametrize(("columns", "offsets"), [(4, {0, 1, 2}), (2, {0})])
def test_a_random_offset_stays_within_the_spare_tokens(columns, offsets):
    data = BPTTDataModule(ALPHABET, ALPHABET, batch_size=columns, random_offset=True)
    assert {int(training_batches(data, epoch)[0].inputs[0, 0]) - 2 for epoch in range(30)} == offsets


def test_each_rank_and_accumulated_batch_has_columns_of_its_own():
    data = BPTTDataModule(ALPHABET, ALPHABET, batch_size=1, bptt=3)
    lanes = {}
    for rank in range(2):
        for batch in training_batches(data, rank=rank, ranks=2, accumulate=2):
            lanes.setdefault((rank, batch.stream), []).extend((batch.inputs[0] - 2).tolist())
    assert sorted(lanes.values()) == [list(range(start, start + 5)) for start in (0, 6, 12, 18)]


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("columns", [1, 2, 4, 7, 26, 100])
def test_evaluation_scores_every_token_once_after_the_one_before_it(monkeypatch, columns, ranks):
    monkeypatch.setattr("lit_seq.language_model.lm_datamodules._EVALUATED_AT_ONCE", 1)
    data = BPTTDataModule(ALPHABET, ALPHABET, valid_batch_size=columns, bptt=3)
    scored = []
    for rank in range(ranks):
        length, make = data.evaluation_batches("valid", Shard(rank, ranks))
        for batch in map(make, range(length)):
            assert batch.tokens == batch.mask.sum()
            scored += zip(batch.inputs[batch.mask].tolist(), batch.targets[batch.mask].tolist(), strict=True)
    stream = [EOS, *range(2, 27), EOS]
    assert sorted(scored) == sorted(itertools.pairwise(stream))


def test_every_line_blank_or_not_ends_in_one_token(tmp_path):
    (tmp_path / "text").write_text("a\n\n\n b \n")
    data = BPTTDataModule(tmp_path / "text", tmp_path / "text", tokenizer=Words())
    assert data.train_stores[0].ids.tolist() == [2, EOS, EOS, EOS, 3, EOS]


def test_the_held_out_part_is_one_run_of_lines_that_is_not_trained_on():
    data = BPTTDataModule([f"w{number}" for number in range(200)], tokenizer=Words())
    held = [int(line[1:]) for (line,) in data.examples("valid")]
    assert held == list(range(held[0], held[0] + 10))
    assert set(data.tokenizers[0].tokens[2:]) == {f"w{number}" for number in range(200) if number not in held}


def test_a_text_too_short_for_the_ranks_is_refused():
    with pytest.raises(UserError, match="too few to train on"):
        training_batches(toys.text_data(train=["a b"]), ranks=4)
