"""Sharing embedding updates between tokens that are spelled alike, so that rare word forms learn from common ones.

The idea is that of fastText's character n-grams (Bojanowski et al. 2017). Here the n-grams have no parameters: they
only spread each optimizer step. So the trained model has an ordinary embedding table, and exports as any other does.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from lit_seq.errors import require
from lit_seq.part import Fraction
from lit_seq.tasks.add_on import AddOn
from lit_seq.tasks.task import Task
from lit_seq.tokenization.sentence_piece import SPACE

_NGRAM_SIZES = (3, 4, 5)


class NGramSharing(AddOn):
    """After each optimizer step, moves each embedding by part of the updates of tokens that share character n-grams.

    With it, a small corpus can train a large subword vocabulary, above all in a language with many word forms.

    Args:
        strength: The factor on the updates that a token takes from others. 0 turns the sharing off.
    """

    def __init__(self, strength: Fraction = 0.7) -> None:
        super().__init__()
        self.strength = strength

    def build(self, task: Task) -> None:
        require(hasattr(task.embeddings, "target"), "NGramSharing cannot be used with a pretrained network.")

    def prepare(self, task: Task) -> None:
        if not self.strength:
            return
        sides = [(task.embeddings.source, task.vocabulary.source), (task.embeddings.target, task.vocabulary.target)]
        for table, tokenizer in sides:
            if table is not None and table.weight.requires_grad:
                similarity = SpellingSimilarity(tokenizer.tokens, table.weight)
                for optimizer in task.trainer.optimizers:
                    self._hook_into(optimizer, table.weight, similarity)

    def _hook_into(self, optimizer: torch.optim.Optimizer, table: Tensor, similarity: "SpellingSimilarity") -> None:
        before = torch.empty_like(table, requires_grad=False)

        @torch.no_grad()
        def remember(*_: Any) -> None:
            before.copy_(table)

        @torch.no_grad()
        def share(*_: Any) -> None:
            for group in optimizer.param_groups:
                if any(parameter is table for parameter in group["params"]):
                    kept = 1 - group["lr"] * group.get("weight_decay", 0)  # weight decay is not shared
                    updates = torch.sub(table, before, alpha=kept, out=before)
                    table.add_(similarity.times(updates), alpha=self.strength)

        optimizer.register_step_pre_hook(remember)
        optimizer.register_step_post_hook(share)


def ngrams_of(token: str) -> list[str]:
    """Return a token's lower-cased character n-grams, and its whole spelling. Numbers and special tokens have none."""
    if token.startswith("<") or any(map(str.isdigit, token)):
        return []
    token = token.lower()
    ngrams = [token[start : start + size] for size in _NGRAM_SIZES for start in range(len(token) - size + 1)]
    return list(dict.fromkeys([*ngrams, f"<{token.lstrip(SPACE)}>"]))


class SpellingSimilarity:
    """The matrix (V, V) of how alike two different tokens are spelled, stored as its sparse factors.

    It is `A D A^T` with a zero diagonal. A row of `A` marks a token's n-grams and has length 1. `D` weighs each
    n-gram by one over the square root of the number of tokens that have it.
    """

    def __init__(self, tokens: Sequence[str], like: Tensor) -> None:
        of_tokens = list(map(ngrams_of, tokens))
        counts = Counter(ngram for ngrams in of_tokens for ngram in ngrams)
        numbers = {ngram: number for number, ngram in enumerate(ngram for ngram in counts if counts[ngram] > 1)}
        cells = [(row, numbers[ngram]) for row, ngrams in enumerate(of_tokens) for ngram in ngrams if ngram in numbers]
        rows, columns = torch.tensor(cells, dtype=torch.long).view(-1, 2).T
        a = rows.bincount()[rows] ** -0.5
        d = columns.bincount()[columns] ** -0.5
        self._to_ngrams = _sparse_rows(columns, rows, (d * a).to(like), len(numbers))
        self._to_tokens = _sparse_rows(rows, columns, a.to(like), len(tokens))
        self._diagonal = torch.zeros(len(tokens)).index_add(0, rows, a * d * a).to(like)[:, None]

    def times(self, vectors: Tensor) -> Tensor:
        """Return the product of this matrix and `vectors` (V, D)."""
        of_ngrams = F.embedding_bag(weight=vectors, **self._to_ngrams)
        return F.embedding_bag(weight=of_ngrams, **self._to_tokens).addcmul_(self._diagonal, vectors, value=-1)


def _sparse_rows(rows: Tensor, columns: Tensor, values: Tensor, count: int) -> dict[str, Any]:
    """Return the arguments with which `embedding_bag` multiplies by a sparse matrix of `count` rows."""
    order = rows.argsort(stable=True)
    starts = torch.searchsorted(rows[order], torch.arange(count))
    indices = {"input": columns[order].to(values.device), "offsets": starts.to(values.device)}
    return indices | {"per_sample_weights": values[order], "mode": "sum"}
