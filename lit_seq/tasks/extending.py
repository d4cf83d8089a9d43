"""Giving a trained model tokens for a text that it spells badly."""

import dataclasses
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from lit_seq.data.module import TextDataModule
from lit_seq.errors import require
from lit_seq.layers.heads import Softmax
from lit_seq.messages import say
from lit_seq.seeds import own_randomness
from lit_seq.special_ids import EOS
from lit_seq.tasks.task import Task
from lit_seq.tokenization.extending import Spellings, extended
from lit_seq.tokenization.tagged import Tagged, untagged
from lit_seq.tokenization.tokenizers import Tokenizer


def extend_vocabulary(model: Task, data: TextDataModule) -> None:
    """Add tokens for the training text of `data` to a trained model, and tags for any new languages. Then fine-tune it.

    Each new token starts from the mean vector of its old spelling.
    """
    old = model.bound
    if extend := getattr(model.network, "extend_vocabulary", None):  # it has its own tables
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
    text, count = model.check_data(data).training_text, len(old.tokenizers)
    found = [extended(untagged(each), text.lines(side, count)) for side, each in enumerate(old.tokenizers)]
    tokenizers = data.with_tags([tokenizer for tokenizer, _ in found], old)
    spellings = list(map(_spellings, old.tokenizers, tokenizers, [added for _, added in found]))
    stores = text.encode(tokenizers)
    new = dataclasses.replace(
        old,
        tokenizers=tokenizers,
        counts=(stores[-1].counts + _widened(old.counts, *spellings[-1])).tolist(),
        length_ratio=len(stores[-1].ids) / len(stores[0].ids),
        languages=old.languages
        and {
            name: facts | {"counts": _widened(facts["counts"], *spellings[-1])} if "counts" in facts else facts
            for name, facts in old.languages.items()
        },
    )

    weights = dict(model.named_parameters())
    with own_randomness(), torch.no_grad():
        model.bind(new)
        for name, weight in model.named_parameters():
            ids, is_old = spellings[0 if name.startswith("embeddings.source") else -1]
            if weight.shape == weights[name].shape:
                weight.copy_(weights[name])
            elif weight.ndim == 2:
                weight.copy_(_means(weights[name], ids))
            else:  # a bias, which the head has just started at the tokens' frequencies
                weight[is_old] = weights[name]
    sizes = (f"{len(before):,} → {len(after):,}" for before, after in zip(old.tokenizers, tokenizers, strict=True))
    say(f"Extended    the vocabulary: {' and '.join(sizes)} tokens")


def _spellings(old: Tokenizer, new: Tokenizer, added: Spellings) -> tuple[Spellings, list[bool]]:
    """Return how each id of `new` is written in those of `old`, and whether it is one of those."""
    kept = [[index] for index in range(len(untagged(old)))]
    old_tags = [[index] for index in range(len(kept), len(old))]
    new_tags = [[EOS]] * (len(new) - len(old) - len(added)) if isinstance(new, Tagged) else []
    groups = ((kept, True), (added, False), (old_tags, True), (new_tags, False))
    return [ids for group, _ in groups for ids in group], [is_old for group, is_old in groups for _ in group]


def _widened(counts: Sequence[int], spellings: Spellings, is_old: list[bool]) -> list[int]:
    return [counts[ids[0]] * old for ids, old in zip(spellings, is_old, strict=True)]


def _means(table: Tensor, spellings: Sequence[list[int]]) -> Tensor:
    ids = torch.tensor([index for each in spellings for index in each], device=table.device)
    starts = torch.tensor([0, *map(len, spellings[:-1])], device=table.device).cumsum(0)
    return F.embedding_bag(ids, table, starts)
