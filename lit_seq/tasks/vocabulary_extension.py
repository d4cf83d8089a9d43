"""Vocabulary extension: adding tokens to a trained model for a new domain or language."""

import dataclasses
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from lit_seq.data.datamodule import TextDataModule
from lit_seq.errors import require, say
from lit_seq.layers.heads import Softmax
from lit_seq.seeds import own_randomness
from lit_seq.tasks.task import Task
from lit_seq.tokenization.extend import Spellings, extended
from lit_seq.tokenization.source_features import untagged
from lit_seq.tokenization.tokenizers import EOS, Tokenizer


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
    grown = [extended(untagged(tokenizer), text.lines(side, count)) for side, tokenizer in enumerate(old.tokenizers)]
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
    with own_randomness(), torch.no_grad():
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
