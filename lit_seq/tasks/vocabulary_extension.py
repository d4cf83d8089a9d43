"""Vocabulary extension: adding tokens to a trained model for a new domain or language. Old tokens keep their ids."""

import base64
import copy
import dataclasses
import io
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import regex
import sentencepiece
import torch
import torch.nn.functional as F
from sentencepiece.sentencepiece_model_pb2 import ModelProto, TrainerSpec  # type: ignore[attr-defined]
from torch import Tensor

from lit_seq.data.datamodule import TextDataModule
from lit_seq.errors import UserError, require, say
from lit_seq.layers.heads import Softmax
from lit_seq.seeds import forked_rng
from lit_seq.tasks.task import Task
from lit_seq.tokenization.sentence_piece import SentencePiece, even_sample
from lit_seq.tokenization.source_features import untagged
from lit_seq.tokenization.tokenizers import EOS, UNK, Characters, Tokenizer, Words

Spellings = list[list[int]]
"""For each new token, the ids into which the old tokenizer encodes its text."""

_MAX_MERGES = 4000
_MIN_COUNT = 6
_FIRST_SYMBOL = 0x20000  # from here on, every code point can stand for a piece
_LETTERS = regex.compile(r"▁?[\p{L}\p{M}]*")


def extend_vocabulary(model: Task, data: TextDataModule) -> None:
    """Extend a trained model's vocabulary for the training text of `data`, with a tag for each new language.

    A new token's embedding is the mean of those of the old tokens that made up its text. Fine-tune the model next.
    """
    old = model.vocabulary
    if extend := getattr(model.network, "extend_vocabulary", None):  # the network has its own embeddings
        extend(model, model.check_data(data))
        return
    require(
        model.head is None or isinstance(model.head, Softmax),
        f"The head {type(model.head).__name__} cannot take more tokens. Fine-tune without extending the vocabulary.",
    )
    require(
        not old.source.columns,
        "A model that reads several columns cannot take more tokens. Fine-tune without extending the vocabulary.",
    )
    text = model.check_data(data).training_text
    count = len(old.tokenizers)
    grown = [
        extended_tokenizer(untagged(tokenizer), text.lines(side, count))
        for side, tokenizer in enumerate(old.tokenizers)
    ]
    tokenizers = data.with_tags([tokenizer for tokenizer, _ in grown], old)
    sides = list(map(_spellings, old.tokenizers, tokenizers, [added for _, added in grown]))
    stores = text.encode(tokenizers)

    def widened(counts: Sequence[int]) -> list[int]:
        return [counts[ids[0]] if is_old else 0 for ids, is_old in zip(*sides[-1], strict=True)]

    languages = {name: dict(facts) for name, facts in (old.languages or {}).items()}
    for facts in languages.values():
        if "counts" in facts:
            facts["counts"] = widened(facts["counts"])
    new = dataclasses.replace(
        old,
        tokenizers=tokenizers,
        counts=(stores[-1].counts + widened(old.counts)).tolist(),
        length_ratio=len(stores[-1].ids) / len(stores[0].ids),
        languages=languages or None,
    )

    weights = dict(model.named_parameters())
    with forked_rng(), torch.no_grad():
        model.set_vocabulary(new)
        for name, weight in model.named_parameters():
            spellings, is_old = sides[0 if name.startswith("embeddings.source") else -1]
            if weight.shape == weights[name].shape:
                weight.copy_(weights[name])
            elif weight.ndim == 2:
                weight.copy_(_means(weights[name], spellings))
            else:  # the output bias, which the head has just initialised from the token frequencies
                weight[is_old] = weights[name]
    sizes = (f"{len(before):,} → {len(after):,}" for before, after in zip(old.tokenizers, tokenizers, strict=True))
    say(f"Extended    the vocabulary: {' and '.join(sizes)} tokens")


def _spellings(old: Tokenizer, new: Tokenizer, added: Spellings) -> tuple[Spellings, list[bool]]:
    """Return, for each id of `new`, the ids with which `old` encodes it, and whether it is itself a token of `old`."""
    plain = len(untagged(old))
    spellings = [[index] for index in range(len(old))]
    spellings[plain:plain] = added  # before any tags
    is_old = [not plain <= index < plain + len(added) for index in range(len(spellings))]
    new_tags = len(new) - len(spellings)
    return spellings + [[EOS]] * new_tags, is_old + [False] * new_tags


def _means(table: Tensor, spellings: Sequence[list[int]]) -> Tensor:
    ids = torch.tensor([index for spelling in spellings for index in spelling], device=table.device)
    starts = torch.tensor([0, *map(len, spellings[:-1])], device=table.device).cumsum(0)
    return F.embedding_bag(ids, table, starts)


def extended_tokenizer(tokenizer: Tokenizer, lines: Iterable[str]) -> tuple[Tokenizer, Spellings]:
    """Return a copy of `tokenizer` with new tokens learned from `lines`, and each new token's encoding in old ids."""
    if isinstance(tokenizer, SentencePiece):
        return _with_new_pieces(tokenizer, lines)
    if not isinstance(tokenizer, Words | Characters):
        raise UserError(f"A vocabulary of {type(tokenizer).__name__} cannot be extended. Fine-tune it as it is.")
    known = set(tokenizer.tokens[2:])
    fresh = copy.copy(tokenizer)
    fresh.file = None
    fresh.fit(lines)
    added = [token for token in fresh.tokens[2:] if token not in known]
    return _loaded(tokenizer, {"units": [*tokenizer.tokens[2:], *added]}), [[UNK] for _ in added]


def _with_new_pieces(tokenizer: SentencePiece, lines: Iterable[str]) -> tuple[Tokenizer, Spellings]:
    """Add the missing characters, and continue byte-pair encoding from the old pieces, so every new piece is used."""
    model: Any = ModelProto.FromString(base64.b64decode(tokenizer.state_dict()["model"]))
    sample = [tokenizer.prepare(line) for line in even_sample(lines, max_characters=2_000_000)]
    ids = {token: index for index, token in enumerate(tokenizer.tokens)}
    lowest = min(piece.score for piece in model.pieces)
    spellings = [[index] for index in range(len(tokenizer))]
    text = "".join(sample)

    def add(piece: str, count: int, spelling: list[int]) -> None:
        is_ranked = model.trainer_spec.model_type == TrainerSpec.BPE  # BPE scores are ranks, unigram ones log-probs
        model.pieces.add(piece=piece, score=lowest - len(spellings) if is_ranked else math.log(count / len(text)))
        spellings.append(spelling)

    def current() -> Tokenizer:
        return _loaded(tokenizer, {"model": base64.b64encode(model.SerializeToString()).decode()})

    for character, count in Counter(text).most_common():
        if character not in ids and character.isprintable() and character != " ":
            add(character, count, [ids.get(f"<0x{byte:02X}>", UNK) for byte in character.encode()])
    with_characters = current()
    tokens = with_characters.tokens
    known = {piece.piece for piece in model.pieces}
    for parts, count in _merges([word for line in with_characters.encode(sample) for word in _words(line, tokens)]):
        if (piece := "".join(tokens[part] for part in parts)) not in known:
            known.add(piece)
            add(piece, count, [index for part in parts for index in spellings[part]])
    return current(), spellings[len(tokenizer) :]


def _words(ids: Sequence[int], tokens: Sequence[str]) -> Iterator[str]:
    """Yield the words that take several pieces, as strings with one code point for each piece."""
    starts = itertools.accumulate(tokens[index].startswith("▁") for index in ids)
    keys = [(start, bool(_LETTERS.fullmatch(tokens[index]))) for start, index in zip(starts, ids, strict=True)]
    for (_, is_letters), run in itertools.groupby(zip(keys, ids, strict=True), lambda pair: pair[0]):
        if is_letters and len(word := "".join(chr(_FIRST_SYMBOL + index) for _, index in run)) > 1:
            yield word


def _merges(words: list[str]) -> Iterator[tuple[list[int], int]]:
    """Train BPE over the pieces. Yield each merge in order, as the ids that it joins, with its frequency."""
    if not words:
        return
    model = io.BytesIO()
    text = " ".join(words)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(words),
        model_writer=model,
        model_type="bpe",
        vocab_size=len(set(text)) + _MAX_MERGES,
        hard_vocab_limit=False,
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        split_by_unicode_script=False,
        character_coverage=1.0,
        minloglevel=2,
    )
    for piece in ModelProto.FromString(model.getvalue()).pieces:
        if len(piece.piece) > 1 and (count := text.count(piece.piece)) >= _MIN_COUNT:
            yield [ord(symbol) - _FIRST_SYMBOL for symbol in piece.piece], count


def _loaded(tokenizer: Tokenizer, state: dict[str, Any]) -> Tokenizer:
    tokenizer = copy.copy(tokenizer)
    tokenizer.load_state_dict(state)
    return tokenizer
