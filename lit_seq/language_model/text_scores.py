"""A language model's scores on a whole split, beyond those per token."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torchmetrics.functional.classification import binary_auroc, binary_average_precision, binary_roc

from lit_seq.batch import pad
from lit_seq.data.module import Split
from lit_seq.errors import require
from lit_seq.language_model.line_scoring import read_apart
from lit_seq.networks.modes import inference
from lit_seq.networks.state import State, select_rows
from lit_seq.scoring.metrics import perplexity_of
from lit_seq.special_ids import EOS, UNK
from lit_seq.tokenization.tokenizers import Tokenizer, Words
from lit_seq.tokenization.words import WORD_STARTS, space_ids

if TYPE_CHECKING:
    from lit_seq.language_model.model import LanguageModel

PER_CHARACTER_AND_WORD = ("bits_per_character", "word_perplexity")
SEGMENT = 70
"""The tokens of running text that get one anomaly score."""
_WORDS_AT_ONCE = 512


def reads_words(tokenizer: Tokenizer) -> bool:
    """Whether tokens are whole words, some unknown, so that scores per character would mislead."""
    return isinstance(tokenizer, Words) and not tokenizer.marker


def per_character_and_word(loss: float, split: Split, tokenizer: Tokenizer) -> dict[str, float]:
    """Spread a mean loss per token over the characters, and over the words. An end of line is one of each."""
    if reads_words(tokenizer):
        return {}
    lines = [tokenizer.normalize(tokenizer.join_subwords(line)) for line, *_ in split.examples]
    total = loss * len(split.stores[0].ids)
    return {
        "bits_per_character": total / sum(len(line) + 1 for line in lines) / math.log(2),
        "word_perplexity": perplexity_of(total / sum(len(line.split()) + 1 for line in lines)),
    }


def detection(task: "LanguageModel", inliers: Split, outliers: Split) -> dict[str, float]:
    """Return how well each anomaly score tells the outliers' lines, or their segments of running text."""

    def anomalies(split: Split) -> list[dict[str, float]]:
        ids, lengths = torch.tensor(split.stores[0].ids.tolist()), split.stores[0].lengths.tolist()
        parts = (
            ids[: max(SEGMENT, len(ids) - len(ids) % SEGMENT)].split(SEGMENT)
            if task.data.running
            else ids.split(lengths)
        )
        return [reading.anomaly() for reading in read_apart(task, [part.tolist() for part in parts])]

    sides = anomalies(inliers), anomalies(outliers)
    return {
        f"{name}/{kind}": value
        for kind in sides[0][0]
        for name, value in score_detection(*(torch.tensor([each[kind] for each in side]) for side in sides)).items()
    }


def score_detection(inliers: Tensor, outliers: Tensor) -> dict[str, float]:
    """Return AUROC, AUPR and FPR90, out of 100, for scores that should be higher among `outliers`."""
    ranks = torch.cat([inliers, outliers]).cpu().unique(return_inverse=True)[1]
    scores = ranks / len(ranks)  # torchmetrics would squash anything outside [0, 1]
    labels = (torch.arange(len(scores)) >= len(inliers)).long()
    false, true, _ = binary_roc(scores, labels)
    return {
        "auroc": 100 * float(binary_auroc(scores, labels)),
        "aupr": 100 * float(binary_average_precision(scores, labels)),
        "fpr90": 100 * float(false[true >= 0.9 - 1e-7].min()),
    }


class Lexicon:
    """A closed list of words, among which a model of characters or subwords chooses."""

    def __init__(self, task: "LanguageModel", lines: Sequence[str]) -> None:
        self._task, tokenizer = task, task.bound.target
        words = dict.fromkeys(tokenizer.normalize(line).split()[0] for line in lines if line.strip())
        spellings = dict(zip(words, tokenizer.encode(list(words)), strict=True))
        known = (word for word in words if not (tokenizer.has_unknown and UNK in spellings[word]))
        self.words = {word: row for row, word in enumerate(known)}
        require(self.words, "The model can spell no word of the lexicon.")
        self._ids, self._mask = (each.to(task.device) for each in pad([spellings[word] for word in self.words]))
        starts = [isinstance(tokenizer, Words) or token[0] in WORD_STARTS for token in tokenizer.tokens]
        self._closers = torch.tensor([True, *starts[1:]], device=task.device)  # without one, a prefix would always win

    def log_probs(self, hidden: Tensor, state: State) -> Tensor:
        """Return each word's log-probability (W,), after the vector `hidden` (1, D) and its `state`."""
        head, totals = self._task.head, []
        first = head.log_probs(hidden)[0]
        for ids, mask in zip(self._ids.split(_WORDS_AT_ONCE), self._mask.split(_WORDS_AT_ONCE), strict=True):
            vectors = self._task.read(ids, select_rows(state, ids.new_zeros(len(ids)))).hidden
            log_probs = head.log_probs(vectors.flatten(0, 1)).unflatten(0, ids.shape)
            inner = (log_probs[:, :-1].gather(2, ids[:, 1:, None])[:, :, 0] * mask[:, 1:]).sum(1)
            closing = log_probs[torch.arange(len(ids)), mask.sum(1) - 1][:, self._closers].logsumexp(1)
            totals.append(first[ids[:, 0]] + inner + closing)
        return torch.cat(totals).log_softmax(0)

    def score(self, lines: Sequence[str]) -> dict[str, float]:
        """Return the perplexity of the words of `lines` that are listed, and the count of those that are not."""
        tokenizer, losses, unlisted = self._task.bound.target, [], 0
        space = space_ids(tokenizer)
        with inference(self._task):
            for line in lines:
                words, unread, state = tokenizer.normalize(tokenizer.join_subwords(line)).split(), [EOS], None
                for word, ids in zip(words, tokenizer.encode(words), strict=True):
                    output = self._task.read(self._ids.new_tensor([unread]), state)
                    unread, state, unlisted = ids + space, output.state, unlisted + (word not in self.words)
                    if word in self.words:
                        losses.append(-self.log_probs(output.hidden[:, -1], state)[self.words[word]].item())
        require(losses, "No word of the text is in the lexicon.")
        return {"lexicon_perplexity": perplexity_of(sum(losses) / len(losses)), "unlisted_words": unlisted}
