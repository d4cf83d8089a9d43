import itertools

import pytest
import torch

from lit_seq import Characters, SentencePiece
from lit_seq.batch import EOS, UNK
from lit_seq.decoding import beam
from lit_seq.decoding.beam import beam_search
from lit_seq.decoding.constraints import OneVisibleLine
from lit_seq.decoding.hypothesis import LengthPenalty


def next_log_probs(sentence, prefix, size):
    """A model with an arbitrary distribution after each prefix."""
    generator = torch.Generator().manual_seed(hash((sentence, *prefix)) % 2**32)
    return (2 * torch.randn(size, generator=generator, dtype=torch.float64)).log_softmax(0)


class RandomStepper:
    def __init__(self, sentences, size):
        self.rows, self.size = [(sentence,) for sentence in sentences], size

    def step(self, tokens, rows=None):
        self.rows = [(*row, token) for row, token in zip(self.rows, tokens.tolist(), strict=True)]
        asked = self.rows if rows is None else [self.rows[row] for row in rows.tolist()]
        return torch.stack([next_log_probs(sentence, prefix, self.size) for sentence, _, *prefix in asked])

    def join(self, other):
        self.rows += other.rows

    def select(self, rows):
        self.rows = [self.rows[row] for row in rows.flatten().tolist()]


def forced(sentence, ids, size):
    return sum(float(next_log_probs(sentence, ids[:at], size)[token]) for at, token in enumerate([*ids, EOS]))


def search(limits, size, *arguments, **settings):
    """Search for the sentences that are the keys of `limits`."""
    batch = RandomStepper(limits, size), torch.arange(len(limits))
    return beam_search([batch], torch.tensor([*limits.values()]), *arguments, **settings)


@pytest.mark.parametrize("nbest", [1, 5])
@pytest.mark.parametrize("penalty", [LengthPenalty(0), LengthPenalty(1), LengthPenalty(0.6, 5)])
def test_a_wide_beam_equals_exhaustive_search(penalty, nbest):
    limits = {0: 4, 1: 4, 2: 2, 3: 4, 4: 3, 5: 4}
    for (sentence, limit), found in zip(limits.items(), search(limits, 4, 121, nbest, penalty), strict=True):
        lines = [list(ids) for length in range(limit + 1) for ids in itertools.product([1, 2, 3], repeat=length)]
        ranked = sorted(
            (
                (
                    forced(sentence, ids, 4)
                    / ((penalty.offset + len(ids) + 1) / (penalty.offset + 1)) ** penalty.power,
                    ids,
                )
                for ids in lines
            ),
            reverse=True,
        )
        assert [(pytest.approx(each.score), each.ids) for each in found] == ranked[:nbest]


def test_a_beam_of_one_is_greedy():
    for sentence, (found,) in enumerate(search(dict.fromkeys(range(10), 6), 5, 1)):
        ids = []
        while len(ids) < 6 and (token := int(next_log_probs(sentence, ids, 5).argmax())) != EOS:
            ids.append(token)
        assert found.ids == ids


def test_hypotheses_have_their_forced_scores_and_do_not_depend_on_the_batch():
    limits = {sentence: 1 + sentence % 7 for sentence in range(12)}
    for (sentence, limit), found in zip(limits.items(), search(limits, 6, 3, 3), strict=True):
        assert [found] == search({sentence: limit}, 6, 3, 3)
        assert len({tuple(each.ids) for each in found}) == 3
        assert all(each.log_prob == pytest.approx(forced(sentence, each.ids, 6)) for each in found)


@pytest.mark.parametrize("beam", [1, 3])
def test_refilling_saves_steps_and_changes_no_result(monkeypatch, beam):
    limits, steps, step = torch.tensor([2, 2, 2, 9] * 6), [], RandomStepper.step
    monkeypatch.setattr(RandomStepper, "step", lambda *arguments: steps.append(1) or step(*arguments))

    def run(refill):
        steps.clear()
        batches = [(RandomStepper(rows.tolist(), 30), rows) for rows in torch.arange(24).split(4)]
        return beam_search(batches, limits, beam, beam, refill=refill), len(steps)

    (refilled, fewer), (plain, more) = run(True), run(False)
    assert refilled == plain and fewer < more


@pytest.mark.parametrize("size", [192, 193, 255, 700])
def test_searching_blocks_of_tokens_equals_plain_top_k(monkeypatch, size):
    def only_the_last_token_at_first(log_probs, history, sentences):
        if history.shape[2] == 0:
            log_probs[sentences % 2 == 0, :, :-1] = -torch.inf

    arguments = (dict.fromkeys(range(8), 4), size, 3, 3, LengthPenalty(), [only_the_last_token_at_first])
    monkeypatch.setattr(beam, "_BLOCK", 64)
    in_blocks = search(*arguments)
    monkeypatch.setattr(beam, "_BLOCK", size)
    assert in_blocks == search(*arguments)


def test_a_line_cannot_end_before_it_shows_anything():
    tokenizer = Characters()
    tokenizer.fit(["a \u200b"])
    history, log_probs = torch.tensor([tokenizer.encode([" \u200b", " a"])]), torch.zeros(1, 2, len(tokenizer))
    OneVisibleLine.of(tokenizer)(log_probs, history, torch.arange(1))
    assert log_probs.isinf().nonzero().tolist() == [[0, 0, EOS]]


def test_line_breaks_and_an_unknown_token_that_no_text_holds_are_banned():
    tokenizer = SentencePiece()
    tokenizer.fit(["a\u2028b"])
    banned = OneVisibleLine.of(tokenizer).banned.tolist()
    assert {UNK, *map(tokenizer.tokens.index, ["<0x0A>", "<0x0D>", "\u2028"])} <= set(banned)
    assert tokenizer.tokens.index("a") not in banned


def test_the_search_goes_on_for_a_line_that_wins_only_at_the_greatest_length():
    class LateWinner(RandomStepper):
        def step(self, tokens, rows):
            super().step(tokens)
            ending = [0.7, 0.0, 0.0, 1.0][len(self.rows[0]) - 2]
            return torch.tensor([[ending, 1 - ending]] * len(rows)).log()

    # The empty line scores log(0.7), which log(0.3) beats when it is divided by 4, and not by 3.
    [[found]] = beam_search([(LateWinner([0], 2), torch.arange(1))], torch.tensor([3]), beam=2)
    assert found.ids == [1, 1, 1]
