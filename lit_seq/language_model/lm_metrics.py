"""Language-model metrics beyond token perplexity: per character and word, outlier detection, and seen words."""

import math
from collections.abc import Sequence
from pathlib import Path

import regex
import torch
from torch import Tensor
from torchmetrics.functional.classification import binary_auroc, binary_average_precision, binary_roc

from lit_seq.batch import pad
from lit_seq.data.cache import cached
from lit_seq.data.datamodule import Split, TextDataModule
from lit_seq.errors import require
from lit_seq.language_model.surprisal import score_ids, unpadded_batch
from lit_seq.layers.interfaces import Output, inference, select_rows
from lit_seq.scoring.likelihood import perplexity_of
from lit_seq.tasks.next_token import NextTokenTask
from lit_seq.tokenization.tokenizers import EOS, UNK, Tokenizer, Words
from lit_seq.tokenization.vocabulary import fingerprint
from lit_seq.tokenization.word_boundaries import WORD_STARTS, space_ids

PER_CHARACTER_AND_WORD = ("bits_per_character", "word_perplexity")
_SEGMENT = 70  # contiguous text gets one anomaly score per this many tokens
_WORDS_AT_ONCE = 512
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}]|[\w--[\p{Han}\p{Hiragana}\p{Katakana}]]+", regex.V1)


def reads_words(tokenizer: Tokenizer) -> bool:
    """Whether a tokenizer is word-level, so that its unknown tokens would make per-character scores misleading."""
    return isinstance(tokenizer, Words) and not tokenizer.marker


def per_character_and_word(loss: float, split: Split, tokenizer: Tokenizer) -> dict[str, float]:
    """Convert a mean token loss to bits per character and word perplexity. EOS counts as a character and a word."""
    lines = [tokenizer.normalize(tokenizer.join_subwords(line)) for line, *_ in split.examples]
    total = loss * len(split.stores[0].ids)
    return {
        "bits_per_character": total / sum(len(line) + 1 for line in lines) / math.log(2),
        "word_perplexity": perplexity_of(total / sum(len(line.split()) + 1 for line in lines)),
    }


def outlier_detection(task: NextTokenTask, inliers: Split, outliers: Split) -> dict[str, float]:
    """Return AUROC, AUPR and FPR90 of each anomaly score, over lines, or over segments of contiguous text."""

    def anomalies(split: Split) -> list[dict[str, float]]:
        ids = torch.tensor(split.stores[0].ids.tolist())
        if task.data.contiguous:
            parts = ids[: max(_SEGMENT, len(ids) - len(ids) % _SEGMENT)].split(_SEGMENT)
        else:
            parts = ids.split(split.stores[0].lengths.tolist())
        lines = [part.tolist() for part in parts]
        return [line.anomaly() for line in score_ids(task, lines, lines, entropies=True)]

    sides = [anomalies(inliers), anomalies(outliers)]
    scores: dict[str, float] = {}
    for kind in ("nll", "uniformity"):
        values = (torch.tensor([anomaly[kind] for anomaly in side]) for side in sides)
        scores |= {f"{name}/{kind}": value for name, value in score_detection(*values).items()}
    return scores


def score_detection(inliers: Tensor, outliers: Tensor) -> dict[str, float]:
    """Return AUROC, AUPR and FPR90, out of 100, for scores that should be higher among `outliers`."""
    ranks = torch.cat([inliers, outliers]).cpu().unique(return_inverse=True)[1]
    scores = ranks / len(ranks)  # torchmetrics would squash anything outside [0, 1]
    labels = (torch.arange(len(scores)) >= len(inliers)).long()
    false_positives, true_positives, _ = binary_roc(scores, labels)
    return {
        "auroc": 100 * float(binary_auroc(scores, labels)),
        "aupr": 100 * float(binary_average_precision(scores, labels)),
        "fpr90": 100 * float(false_positives[true_positives >= 0.9 - 1e-7].min()),
    }


def lexicon_scores(task: NextTokenTask, lexicon: Sequence[str], lines: Sequence[str]) -> dict[str, float]:
    """Return word perplexity renormalised over a closed `lexicon`, and the number of words that the lexicon lacks."""
    tokenizer = task.vocabulary.target
    listed = [tokenizer.normalize(line).split()[0] for line in lexicon if line.strip()]
    spellings = dict(zip(listed, tokenizer.encode(listed), strict=True))
    spellings = {word: ids for word, ids in spellings.items() if not (tokenizer.has_unknown and UNK in ids)}
    require(spellings, "The model can spell no word of the lexicon.")
    rows = {word: row for row, word in enumerate(spellings)}
    all_ids, masks = (tensor.to(task.device).split(_WORDS_AT_ONCE) for tensor in pad(list(spellings.values())))
    # Include the probability of a word boundary after each word, or its prefixes would always be likelier.
    starts_word = [isinstance(tokenizer, Words) or token[0] in WORD_STARTS for token in tokenizer.tokens]
    closes_word = torch.tensor([True, *starts_word[1:]], device=task.device)

    def word_log_probs(context: Output) -> Tensor:
        first = task.head.log_probs(context.hidden[:, -1])[0]
        totals = []
        for ids, mask in zip(all_ids, masks, strict=True):
            hidden = task(unpadded_batch(ids, ids), select_rows(context.state, ids.new_zeros(len(ids)))).hidden
            log_probs = task.head.log_probs(hidden.flatten(0, 1)).unflatten(0, ids.shape)
            inner = (log_probs[:, :-1].gather(2, ids[:, 1:, None])[:, :, 0] * mask[:, 1:]).sum(1)
            closing = log_probs[torch.arange(len(ids)), mask.sum(1) - 1][:, closes_word].logsumexp(1)
            totals.append(first[ids[:, 0]] + inner + closing)
        return torch.cat(totals).log_softmax(0)

    texts = [tokenizer.normalize(tokenizer.join_subwords(line)).split() for line in lines]
    space = space_ids(tokenizer)
    losses = []
    with inference(task):
        for words in texts:
            state = None
            previous_ids = [[EOS], *(ids + space for ids in tokenizer.encode(words))]
            for word, before in zip(words, previous_ids, strict=False):
                inputs = torch.tensor([before], device=task.device)
                context = task(unpadded_batch(inputs, inputs), state)
                state = context.state
                if word in rows:
                    losses.append(-word_log_probs(context)[rows[word]].item())
    require(losses, "No word of the text is in the lexicon.")
    unlisted = sum(map(len, texts)) - len(losses)
    return {"lexicon_perplexity": perplexity_of(sum(losses) / len(losses)), "unlisted_words": unlisted}


def count_seen_words(text: str, data: TextDataModule) -> list[int]:
    """Return [words of `text` that occur in the training text, all words of `text`], ignoring case and punctuation."""
    training = data.training_text
    tokenizer = data.tokenizers[-1]

    def write(folder: Path) -> None:
        written = set[str]()
        for line in training.lines(0, 1, "Listing the words"):
            written.update(tokenizer.join_subwords(line).split())
        words = {word for token in written for word in _WORD.findall(tokenizer.normalize(token).casefold())}
        (folder / "words").write_text(f" {' '.join(words)} ", "utf-8")

    key = [training.key, fingerprint([tokenizer])]
    seen = (cached("word-list", key, write) / "words").read_bytes()
    words = _WORD.findall(text.casefold())
    return [sum(f" {word} ".encode() in seen for word in words), len(words)]
