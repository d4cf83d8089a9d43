import itertools

import pytest
import torch

from lit_seq import Characters, Search, SentencePiece
from lit_seq.decoding.beam import Constraints, beam_search
from lit_seq.decoding.options import PATIENCE, Request
from lit_seq.tokenization.tokenizers import EOS, UNK
from lit_seq.translation.ctranslate2_engine import token_rules


def next_log_probs(sentence, prefix, size):
    """A model with an arbitrary distribution after each prefix."""
    generator = torch.Generator().manual_seed(hash((sentence, *prefix)) % 2**32)
    return (2 * torch.randn(size, generator=generator, dtype=torch.float64)).log_softmax(0)


class RandomStepper:
    def __init__(self, sentences, size):
        self.rows, self.size = [(sentence,) for sentence in sentences], size

    def step(self, tokens):
        self.rows = [(*row, token) for row, token in zip(self.rows, tokens.tolist(), strict=True)]
        return torch.stack([next_log_probs(sentence, prefix, self.size) for sentence, _, *prefix in self.rows])

    def select(self, rows):
        self.rows = [self.rows[row] for row in rows.flatten().tolist()]


def forced(sentence, ids, size):
    return sum(float(next_log_probs(sentence, ids[:at], size)[token]) for at, token in enumerate([*ids, EOS]))


def constraints(limits, size):
    requests = [Request([], 0, limit, []) for limit in limits]
    return Constraints(requests, torch.arange(0), torch.ones(size, dtype=torch.bool), None)


def search(limits, size, beam, **options):
    """Search for the sentences that are the keys of `limits`."""
    return beam_search(RandomStepper(limits, size), constraints(limits.values(), size), Search(beam, **options))


@pytest.mark.parametrize(("power", "offset"), [(0, 0), (1, 0), (0.6, 5)])
def test_a_wide_beam_equals_exhaustive_search(power, offset):
    limits = {0: 4, 1: 4, 2: 2, 3: 3}
    found = search(limits, 4, 121, length_penalty=power, length_offset=offset)
    for (sentence, limit), hypotheses in zip(limits.items(), found, strict=True):
        lines = [list(ids) for length in range(1, limit + 1) for ids in itertools.product([1, 2, 3], repeat=length)]
        scores = [forced(sentence, ids, 4) / ((offset + len(ids) + 1) / (offset + 1)) ** power for ids in lines]
        assert [ids for ids, _ in hypotheses] == [
            ids for _, ids in sorted(zip(scores, lines, strict=True), reverse=True)
        ]


def test_a_beam_of_one_is_greedy():
    for sentence, (found,) in enumerate(search(dict.fromkeys(range(10), 6), 5, 1)):
        ids = [1 + int(next_log_probs(sentence, [], 5)[1:].argmax())]  # no line is empty
        while len(ids) < 6 and (token := int(next_log_probs(sentence, ids, 5).argmax())) != EOS:
            ids.append(token)
        assert found.ids == ids


def test_hypotheses_have_their_forced_scores_and_do_not_depend_on_the_batch():
    limits = {sentence: 1 + sentence % 7 for sentence in range(12)}
    for (sentence, limit), found in zip(limits.items(), search(limits, 6, 3), strict=True):
        assert [found] == search({sentence: limit}, 6, 3)
        assert len({tuple(each.ids) for each in found}) == len(found) >= 3
        assert all(each.log_prob == pytest.approx(forced(sentence, each.ids, 6)) for each in found)


def test_the_search_stops_in_the_step_in_which_enough_hypotheses_have_finished():
    for found in search(dict.fromkeys(range(8), 100), 4, 3):
        lengths = sorted(len(ids) for ids, _ in found)
        assert lengths[PATIENCE * 3 - 1] == lengths[-1] < 100


def test_a_line_cannot_end_before_it_shows_anything():
    tokenizer = Characters()
    tokenizer.fit(["a \u200b"])
    history, log_probs = torch.tensor([tokenizer.encode([" \u200b", " a"])]), torch.zeros(1, 2, len(tokenizer))
    rules = map(torch.from_numpy, token_rules(tokenizer))
    Constraints([Request([], 0, 9, [])], *rules, None).apply(log_probs, history, torch.arange(1))
    assert log_probs.isinf().nonzero().tolist() == [[0, 0, EOS]]


def test_line_breaks_and_an_unknown_token_that_no_text_holds_are_banned():
    tokenizer = SentencePiece()
    tokenizer.fit(["a\u2028b"])
    banned = token_rules(tokenizer)[0].tolist()
    assert {UNK, *map(tokenizer.tokens.index, ["<0x0A>", "<0x0D>", "\u2028"])} <= set(banned)
    assert tokenizer.tokens.index("a") not in banned
