"""The rule of `translation/auto`: a pure function from a corpus's size, a budget and a machine's speed to settings.

The vocabulary and the settings for words follow `scripts/benchmarks/sweep.csv`. The dropout and the weight decay
follow the recipe `translation/low-resource`, and the sweep checks them on one corpus. The thresholds in tokens and
epochs are estimates.
"""

import math
from typing import Any, NamedTuple


class CorpusFacts(NamedTuple):
    """What the rule knows of the training pairs.

    Attributes:
        pairs: Their number.
        tokens: An estimate of their target tokens.
        alphabet: The number of distinct characters.
        is_word_list: Whether they are words, and not sentences.
        spaced: Whether the sources, and whether the targets, are symbols with spaces between them, as phonemes are.
        is_monotonic: Whether each letter of a source word stands for the next few symbols of its target.
        has_subwords: Whether the tokenizer of sentences is SentencePiece, as it is unless the user gives another.
        both_ways: Whether the reversed pairs are trained on too, if other settings decide that.
    """

    pairs: int
    tokens: int
    alphabet: int = 100
    is_word_list: bool = False
    spaced: tuple[bool, bool] = (False, False)
    is_monotonic: bool = False
    has_subwords: bool = True
    both_ways: bool | None = None


class Limits(NamedTuple):
    """The machine's speed, in units of one Zen 3 core, the run's budget if it has one, and any given batch size."""

    speed: float
    seconds: float | None = None
    batches: int | None = None
    epochs: int | None = None
    batch_tokens: int | None = None


class Choice(NamedTuple):
    """A group of settings, keyed by flag name, and the reason for choosing them.

    As on the command line, a name that ends in `+`, such as `model.add_ons+`, appends its value to a list.
    """

    settings: dict[str, Any]
    reason: str


class Size(NamedTuple):
    """A Transformer, how it is trained, and what it needs in order to beat the next smaller one."""

    dim: int
    encoder_layers: int
    decoder_layers: int
    feed_forward: int
    lr: float
    batch_tokens: int
    tokens_per_second: int  # at a speed of 1
    min_corpus: int  # target tokens
    min_trained: int  # target tokens, over all epochs


_SENTENCE_SIZES = (
    Size(128, 3, 2, 320, 0.012, 2048, 4800, 0, 0),
    Size(192, 3, 2, 512, 0.008, 3072, 2100, 400_000, 6_000_000),
    Size(256, 4, 3, 704, 0.006, 4096, 1200, 1_000_000, 25_000_000),
    Size(512, 6, 6, 1408, 0.002, 8192, 200, 20_000_000, 300_000_000),
)
_WORD_SIZES = (
    Size(64, 2, 2, 128, 0.015, 512, 10_000, 0, 0),
    Size(128, 2, 2, 256, 0.006, 1024, 7000, 30_000, 1_000_000),
    Size(256, 3, 3, 704, 0.004, 2048, 1500, 500_000, 25_000_000),
)
_VOCABULARIES = {2000: 0, 4000: 15_000, 8000: 80_000, 16_000: 450_000, 32_000: 1_000_000}  # from so many target tokens
_MINUTES = (1, 2, 5, 10, 20, 30, 60, 120)  # the budgets that are chosen from
_SEVERAL_EPOCHS = 4
_REPEATED_EPOCHS = 15
_MANY_EPOCHS = 40
_MAX_EPOCHS = 100
_MEMORIZED_TOKENS = 130_000  # a corpus that the smallest network learns by heart, unless it has the full dropout
_EPOCHS_OF_DECAY = 4  # in which weight decay alone would shrink a weight to 1/e, at the peak learning rate
_MAX_SPLICED_PAIRS = 5000


def choose(corpus: CorpusFacts, limits: Limits) -> list[Choice]:
    """Return the settings of a `Translator`, its `ParallelDataModule` and its run."""
    all_sizes = _WORD_SIZES if corpus.is_word_list else _SENTENCE_SIZES
    sizes = [size for size in all_sizes if corpus.tokens >= size.min_corpus]
    choices = []
    if not (limits.seconds or limits.batches or limits.epochs):
        useful_epochs = _MANY_EPOCHS * (3 if corpus.is_word_list else 1)
        needed = useful_epochs * corpus.tokens / (sizes[-1].tokens_per_second * limits.speed) / 60
        minutes = next((minutes for minutes in _MINUTES if minutes >= needed), _MINUTES[-1])
        limits = limits._replace(seconds=60 * minutes)
        choices.append(Choice({"trainer.max_time": f"{minutes}m"}, "no budget was given, and this suits the corpus"))

    size = [size for size in sizes if _trained_tokens(corpus, limits, size) >= size.min_trained][-1]
    epochs = min(_trained_tokens(corpus, limits, size) / corpus.tokens, _MAX_EPOCHS)
    shape = {name: getattr(size, name) for name in ("dim", "encoder_layers", "decoder_layers", "feed_forward")}
    reason = f"the largest network that about {corpus.tokens:,} target tokens and the budget can train"
    choices.append(Choice({f"model.network.{name}": value for name, value in shape.items()}, reason))
    rates = {"data.batch_tokens": size.batch_tokens, "model.optimizer.lr": size.lr}
    choices.append(Choice(rates, "these suit that network"))
    return choices + (_for_words(corpus) if corpus.is_word_list else _for_sentences(corpus, size, epochs))


def _trained_tokens(corpus: CorpusFacts, limits: Limits, size: Size) -> float:
    """Return the target tokens that a network trains on before the budget ends."""
    return min(
        (limits.seconds or math.inf) * limits.speed * size.tokens_per_second,
        (limits.batches or math.inf) * (limits.batch_tokens or size.batch_tokens),
        (limits.epochs or math.inf) * corpus.tokens,
    )


def _for_sentences(corpus: CorpusFacts, size: Size, epochs: float) -> list[Choice]:
    pieces = max(pieces for pieces, min_corpus in _VOCABULARIES.items() if corpus.tokens >= min_corpus)
    pieces += max(0, corpus.alphabet - 500)  # a script such as Chinese needs a piece for each character
    reason = "the larger the corpus, the more subwords"
    choices = [Choice({"data.tokenizer.size": pieces}, reason)] if corpus.has_subwords else []
    if corpus.has_subwords and epochs >= _SEVERAL_EPOCHS:
        share = 0.1 if epochs >= _REPEATED_EPOCHS else 0.05
        choices.append(Choice({"data.subword_dropout": share}, "pairs are seen again, so their subwords are varied"))

    both_ways = corpus.both_ways
    if both_ways is None:
        both_ways = epochs >= _MANY_EPOCHS
        reason = f"reversed pairs are for runs of {_MANY_EPOCHS} epochs or more, and this has about {math.ceil(epochs)}"
        choices.append(Choice({"data.both_ways": both_ways}, reason))

    tokens = corpus.tokens * (2 if both_ways else 1)
    dropout = 0.3 * math.sqrt(_MEMORIZED_TOKENS / tokens) * size.dim / 128
    weight_decay = size.batch_tokens / (tokens * size.lr * _EPOCHS_OF_DECAY)
    regularization = {
        "model.network.dropout": round(_clip(dropout, 0.1, 0.3), 2),
        "model.network.dropout_warmup": round(_clip(tokens / 40_000, 3, 20)),
        "model.optimizer.weight_decay": round(_clip(weight_decay, 0.01, 0.3), 2),
        "model.schedule.passes": _MAX_EPOCHS,
    }
    choices.append(Choice(regularization, "the smaller the corpus is beside the network, the more it is regularised"))
    choices.append(Choice({"monitor": "val_chrf"}, "chrF is steadier than BLEU, above all where BLEU is low"))
    tuning = {
        "class_path": "lit_seq.SearchTuning",
        "init_args": {"mbr": 16, "no_repeat": 4 if corpus.has_subwords else None},
    }
    choices.append(Choice({"model.add_ons+": tuning}, "the validation data chooses the search"))
    if corpus.has_subwords:
        sharing = {"class_path": "lit_seq.NGramSharing"}
        choices.append(Choice({"model.add_ons+": sharing}, "rare subwords learn from those that are spelled alike"))
    return choices


def _clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


def _for_words(corpus: CorpusFacts) -> list[Choice]:
    source, target = ({"class_path": f"lit_seq.{'Words' if spaced else 'Characters'}"} for spaced in corpus.spaced)
    tokenizers = {"data.tokenizer": source}
    if source != target and not corpus.both_ways:
        tokenizers["data.target_tokenizer"] = target
    as_written = {"model.sentences": "keep", "model.case": "keep", "data.augment": 0.0}
    regularization = {
        "model.network.dropout": 0.1,
        "model.optimizer.weight_decay": 0.1,
        "model.schedule.passes": 4 * _MAX_EPOCHS,
    }
    choices = [
        Choice(tokenizers | as_written, "the pairs are words, which are read symbol by symbol"),
        Choice(regularization, "these suit a word list"),
        Choice({"monitor": "val_cer"}, "the character error rate suits single words"),
    ]
    if corpus.is_monotonic and corpus.pairs <= _MAX_SPLICED_PAIRS:
        choices.append(Choice({"data.splice": 0.7}, "the list is short, and its sides align letter by letter"))
    return choices
